"""The command that trains a model on a user's table."""

import os
import tempfile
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
        Columns,
        Option(metavar="COLUMNS", help="Use these although they look like ids or identify people."),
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
    missing_code: Annotated[
        Columns,
        Option(
            metavar="COLUMN=NUMBER",
            help="This number stands for an empty cell. COLUMN=none says that no number does.",
            show_default="detected",
        ),
    ] = None,
    no_missing_codes: Annotated[
        bool, Option("--no-missing-codes", help="Take no number for an empty cell.")
    ] = False,
    read: options.Read = None,
    settings: options.Settings = None,
    seed: Annotated[int, Option(min=0, help="Fixes the validation rows and the training.")] = 0,
    workers: Annotated[
        int | None, Option(min=1, help="Train under Ray Train with this many workers.")
    ] = None,
    device: options.Device = None,
    force: options.Force = False,
) -> None:
    """Train a model on a table."""
    _check_output(out, force)

    import tabtide
    from tabtide.data.files.parquet_folders import open_shards, parquet_frame
    from tabtide.data.splits import validation_choice
    from tabtide.models import DEFAULT_BACKBONE

    if table.is_dir():  # Only its columns are needed here, since a network streams its rows.
        shards = open_shards(table)
        frame, rows = parquet_frame(shards.head(0)), shards.count_rows()
    else:
        frame = options.open_table(table, read)
        rows = len(frame)
    headers = list(map(str, frame.columns))
    choices: dict[str, Any] = {
        "task": task,
        "types": options.pairs(types),
        "validation": validation_choice(validation, frame, options.dialect(read)),
    }
    if no_missing_codes and missing_code:
        raise TabtideError("Give either --missing-code or --no-missing-codes, and not both.")
    if no_missing_codes or missing_code:
        choices["missing_codes"] = _missing_codes(missing_code) if missing_code else False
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
        device=device,
        **choices,
    )
    _check_output(out, force)  # Another command may have saved there meanwhile.
    model.save(out)
    say(f"Trained {model!r} on {rows:,} rows, and saved it in {out}")
    constant = [name for name, why in model.schema.left_out.items() if why == "constant"]
    if constant:
        say(f"Left out as constant: {listing(constant)}.")


def _check_output(out: Path, force: bool) -> None:
    """Refuse a folder in which the model could not be saved, and leave nothing behind."""
    from tabtide import storage

    existing = next(path for path in (out, *out.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise TabtideError(f"{existing} is a file, and a model needs a folder.")
    if (out / storage.MANIFEST).exists():
        if not force:
            raise options.refuse_overwrite(out)
        kind = storage.read_json(out / storage.MANIFEST).get("kind")
        if kind != "model":
            raise TabtideError(f"{out} holds a saved {kind}; save the model elsewhere.")
    try:
        with tempfile.TemporaryDirectory(dir=existing) as trial:
            Path(trial, out.resolve().name).write_bytes(b"0")
    except OSError as error:
        raise TabtideError(f"The model cannot be saved in {out}: {error.strerror}.") from None


def _missing_codes(given: list[str]) -> dict[str, list[float]]:
    """Collect the codes of each column from the repeated option."""
    codes: dict[str, list[float]] = {}
    for text in given:
        column, _, code = text.rpartition("=")
        try:
            numbers = [] if code.lower() == "none" else [float(code)]
        except ValueError:
            column = ""
        if not column:
            raise TabtideError(f"--missing-code takes COLUMN=NUMBER or COLUMN=none, not {text!r}.")
        codes.setdefault(column, []).extend(numbers)
    return codes
