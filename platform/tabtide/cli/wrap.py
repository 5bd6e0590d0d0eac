"""The command that wraps a model which was fitted elsewhere."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tabtide.cli import options
from tabtide.cli.console import say
from tabtide.errors import TabtideError

Names = list[str] | None


def wrap(
    table: Annotated[Path, Argument(help="Labelled rows that the model was not fitted on.")],
    *,
    target: Annotated[str, Option(help="The column that the model predicts.")],
    out: Annotated[Path, Option(help="The folder for the wrapped model.")],
    scores: Annotated[
        Names,
        Option(metavar="[CLASS=]COLUMN", help="The model's scores: one column, or one a class."),
    ] = None,
    estimator: options.Estimator = None,
    columns: Annotated[
        Names, Option(metavar="NAMES", help="The columns that the model reads, in its order.")
    ] = None,
    classes: Annotated[
        Names, Option(metavar="NAMES", help="The classes, in the order of the model's outputs.")
    ] = None,
    task: Annotated[
        str | None, Option(help="classification or regression.", show_default="inferred")
    ] = None,
    check: Annotated[bool, Option(help="Check the model's answers on the table.")] = True,
    read: options.Read = None,
    force: options.Force = False,
) -> None:
    """Wrap your own model, from a column of its scores or from its file."""
    import tabtide
    from tabtide import storage
    from tabtide.data.columns import fold
    from tabtide.data.headers import find_header
    from tabtide.models.wrapped.vocabularies import numerals_known_as_text

    if bool(scores) == bool(estimator):
        raise TabtideError("Name the model with exactly one of --scores and --estimator.")
    if out.is_file():
        raise TabtideError(f"{out} is a file, and a model needs a folder.")
    if (out / storage.MANIFEST).exists() and not force:
        raise options.refuse_overwrite(out)
    frame = options.open_table(table, read)
    fitted = options.open_estimator(estimator)
    text_columns = [name for name in numerals_known_as_text(fitted, frame) if name != target]
    if text_columns:
        frame = options.open_table(table, read, text_columns)
    labels = frame.pop(find_header(frame, target, "target column"))
    headers = list(map(str, frame.columns))
    class_names: list[Any] = options.names(classes)
    if labels.dtype.kind in "fiub":
        class_names = [fold(name) for name in class_names]
    model = tabtide.wrap(
        fitted if estimator else _score_columns(scores, headers),
        validation=(frame, labels),
        columns=options.names(columns, headers) or None,
        classes=class_names or None,
        task=task,  # type: ignore[arg-type]
        check=check,
    )
    model.save(out)
    say(f"Wrapped {model!r} on {len(frame):,} rows, and saved it in {out}")
    if estimator:
        say(f"The folder does not hold the estimator. Add --estimator {estimator} to open it.")


def _score_columns(scores: Names, headers: list[str]) -> list[str] | dict[str, str]:
    names = options.names(scores, headers)
    if any("=" in name and name not in headers for name in names):
        return options.pairs(names)
    return names
