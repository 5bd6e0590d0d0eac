"""The command that predicts a user's table, and adapts to it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tabtide.cli import options
from tabtide.cli.console import say
from tabtide.errors import TabtideError, listing

if TYPE_CHECKING:
    import pandas as pd

    from tabtide.adapter import Adapter


def predict(
    model_dir: options.ModelDir,
    table: options.Table,
    *,
    out: Annotated[Path, Option(help="The file for the predictions: CSV, TSV, Parquet or xlsx.")],
    method: Annotated[
        str | None, Option(help="A name from `tabtide list`.", show_default="auto")
    ] = None,
    objective: options.Objective = None,
    state: Annotated[
        Path | None, Option(help="A folder that carries the adapter from file to file.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Copy these columns to the output.")
    ] = None,
    read: options.Read = None,
    imputer: options.Imputer = None,
    rename: options.Rename = None,
    absent: options.Absent = None,
    settings: options.Settings = None,
    batch_size: options.BatchSize = 512,
    force: options.Force = False,
) -> None:
    """Predict a table in its own order, and adapt to it on the way."""
    from tabtide.data.files.writing import table_suffix, write_pieces
    from tabtide.deployment.state_folder import Daily, turn
    from tabtide.methods import DEFAULT_METHOD

    table_suffix(out)
    if out.exists() and table.exists() and out.samefile(table):
        raise TabtideError(f"--out would replace the input {table}. Choose another name.")
    if table.is_dir() and out.resolve().is_relative_to(table.resolve()):
        raise TabtideError(f"--out would become a shard of {table}. Choose another folder.")
    if out.exists() and not force:
        raise options.refuse_overwrite(out)
    model = options.open_model(model_dir)
    verbatim = [*model.schema.worded, *(keep or ()), *options.names(keep)]
    chosen = {"name": method or DEFAULT_METHOD, **options.settings(settings)}
    asked: dict[str, Any] = {
        "method": chosen if method or settings else None,
        "objective": objective,
        "imputer": imputer and options.value(imputer),
    }
    with options.open_pieces(table, read, verbatim, batch_size) as pieces, turn(state):
        daily = Daily.resume(state, model, {key: value for key, value in asked.items() if value})
        daily.adapter.declare(
            rename=options.pairs(rename) if rename else None,
            absent=options.names(absent, model.schema.names) if absent else None,
        )
        new = not state or daily.admit(pieces())
        before = daily.adapter.rows_seen
        write_pieces((_predict(daily.adapter, each, keep, batch_size) for each in pieces()), out)
        if state and new:
            daily.save(state)
    say(f"Wrote {daily.adapter.rows_seen - before:,} predictions to {out}")
    if not new:
        say("This table was seen before, so the state is unchanged.")
    _tell(daily.adapter)


def _predict(
    adapter: "Adapter", frame: "pd.DataFrame", keep: list[str] | None, batch_size: int
) -> "pd.DataFrame":
    from tabtide.data.headers import find_header

    names = options.names(keep, frame.columns)
    kept = frame[list(dict.fromkeys(find_header(frame, name, "column to keep") for name in names))]
    predictions = adapter.step(frame, batch_size)
    if clash := kept.columns.intersection(predictions.columns).tolist():
        raise TabtideError(f"--keep cannot copy {listing(clash)}: the output has that column.")
    return kept.join(predictions)


def _tell(adapter: "Adapter") -> None:
    from tabtide.methods.method import describe_insights

    mix, moved = describe_insights(adapter.insights())
    if mix:
        say(f"Estimated class mix: {mix}")
    if moved:
        say(f"Columns that moved most: {moved}")
