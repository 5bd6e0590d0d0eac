"""The command that trains a model on a user's table."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tabtide.cli import options
from tabtide.cli.console import say
from tabtide.errors import TabtideError, listing

Columns = list[str] | None


def train(
    table: options.Table,
    *,
    target: Annotated[str, Option(help="The column to predict.")],
    out: Annotated[Path, Option(help="The folder for the model.")],
    backbone: Annotated[str | None, Option(help="A name from `tabtide list`.")] = None,
    task: Annotated[
        str | None, Option(help="classification or regression.", show_default="inferred")
    ] = None,
    drop: Annotated[Columns, Option(metavar="COLUMNS", help="Leave these out.")] = None,
    keep: Annotated[
        Columns, Option(metavar="COLUMNS", help="Use these although they look like ids.")
    ] = None,
    categorical: Annotated[
        Columns, Option(metavar="COLUMNS", help="These numbers are codes.")
    ] = None,
    types: Annotated[
        Columns, Option("--type", metavar="COLUMN=KIND", help="number, category or date.")
    ] = None,
    validation: Annotated[
        str | None,
        Option(help="A time or group column to split by, or a file.", show_default="random rows"),
    ] = None,
    prepare: Annotated[
        Columns, Option(metavar="METHODS", help="Also support these costly methods.")
    ] = None,
    read: options.Read = None,
    settings: options.Settings = None,
    seed: Annotated[int, Option(min=0, help="Fixes the validation rows and the training.")] = 0,
    workers: Annotated[
        int | None, Option(min=1, help="Train under Ray Train with this many workers.")
    ] = None,
    force: options.Force = False,
) -> None:
    """Train a model on a table."""
    import tabtide
    from tabtide import storage
    from tabtide.data.files.parquet_folders import open_shards
    from tabtide.data.files.reading import parquet_frame
    from tabtide.data.splits import validation_choice
    from tabtide.models import DEFAULT_BACKBONE

    if out.is_file():
        raise TabtideError(f"{out} is a file, and a model needs a folder.")
    if (out / storage.MANIFEST).exists() and not force:
        raise options.refuse_overwrite(out)
    if table.is_dir():  # only its columns are needed here, since a network streams its rows
        frame, rows = parquet_frame((shards := open_shards(table)).head(0)), shards.count_rows()
    else:
        rows = len(frame := options.open_table(table, read))
    headers = list(map(str, frame.columns))
    held_out = validation_choice(validation, frame, options.dialect(read))
    choices: dict[str, Any] = {"task": task, "types": options.pairs(types), "validation": held_out}
    model = tabtide.train(
        table if table.is_dir() else frame,
        target,
        {"name": backbone or DEFAULT_BACKBONE, **options.settings(settings)},
        seed,
        drop=options.names(drop, headers),
        keep=options.names(keep, headers),
        categorical=options.names(categorical, headers),
        prepare=options.names(prepare),
        workers=workers,
        **choices,
    )
    model.save(out)
    say(f"Trained {model!r} on {rows:,} rows, and saved it in {out}")
    if constant := [name for name, why in model.schema.left_out.items() if why == "constant"]:
        say(f"Left out as constant: {listing(constant)}.")
