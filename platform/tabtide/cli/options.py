"""Arguments that several commands share, and their parsing."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tabtide.errors import TabtideError

if TYPE_CHECKING:
    import pandas as pd

    from tabtide.data.files.reading import Dialect
    from tabtide.models.model import Model

Table = Annotated[Path, Argument(help="CSV, xlsx, Parquet and others, or a folder of shards.")]
ModelDir = Annotated[Path, Argument(help="A folder that `tabtide train` wrote.")]
Force = Annotated[bool, Option("--force", help="Replace what is at --out.")]
BatchSize = Annotated[int, Option(min=1, help="Rows that the method meets at a time.")]
Objective = Annotated[
    str | None,
    Option(
        help="macro_f1, balanced_accuracy, accuracy, or one with a value, "
        "such as 'budget: 0.05' or 'cost: {yes: 5}'.",
        show_default="macro_f1 under auto",
    ),
]
Imputer = Annotated[
    str | None,
    Option(help="Fills absent columns: a name, or '{name: llm, ...}'.", show_default="native"),
]
Rename = Annotated[
    list[str] | None,
    Option(metavar="HEADER=COLUMN", help="This header holds that column of the model."),
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting; may be repeated.")
]
Read = Annotated[
    list[str] | None,
    Option(
        metavar="KEY=VALUE",
        help="For an ambiguous file: encoding, sheet, header, decimal or dates.",
    ),
]
Estimator = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="The file of a wrapped model. A pickle runs code: name only one that you trust.",
    ),
]
Repair = Annotated[
    bool | None,
    Option(
        "--repair/--no-repair",
        help="Repair broken columns, or only report them.",
        show_default="repair under auto",
    ),
]
Confirm = Annotated[
    list[str] | None,
    Option(metavar="COLUMNS", help="Repair these under any method, and never fail on them."),
]
Forbid = Annotated[
    list[str] | None,
    Option(metavar="COLUMNS", help="Take these columns' values as real, and never repair them."),
]
FailOnAlert = Annotated[
    bool, Option("--fail-on-alert", help="Stop with an error if a column is broken.")
]
Coverage = Annotated[
    float | None, Option(help="Add intervals or sets that hold this share of the labels, as 0.9.")
]
Device = Annotated[
    str | None, Option(help="cpu, cuda or cuda:N.", show_default="a GPU if one works")
]
Absent = Annotated[list[str] | None, Option(metavar="COLUMNS", help="These columns are gone.")]


def names(given: Iterable[str] | None, whole: Iterable[str] = ()) -> list[str]:
    """Names from an option that is repeated or has commas. Those in `whole` are never split."""
    whole = set(whole)
    split = ([text] if text in whole else map(str.strip, text.split(",")) for text in given or ())
    return [name for parts in split for name in parts if name]


def pairs(given: Iterable[str] | None) -> dict[str, str]:
    """A mapping from a repeated KEY=VALUE option."""
    texts = list(filter(None, given or ()))
    for text in texts:
        if "=" not in text:
            raise TabtideError(f"{text!r} is not of the form KEY=VALUE.")
    return dict(text.split("=", 1) for text in texts)


def settings(given: Iterable[str] | None) -> dict[str, Any]:
    """Settings from a repeated KEY=VALUE option."""
    return {key: value(text) for key, text in pairs(given).items()}


def value(text: str) -> Any:
    """An option's text, read as YAML."""
    from tabtide.storage import parse_yaml

    return parse_yaml(text, repr(text))


def open_table(path: Path, read: list[str] | None, text: Iterable[str] = ()) -> "pd.DataFrame":
    """Read a table as the --read options say, with the columns in `text` verbatim."""
    from tabtide.data.files.reading import read_table

    return read_table(path, text=list(text), **dialect(read).model_dump())


def dialect(read: list[str] | None) -> "Dialect":
    """What the --read options say."""
    from tabtide.data.files.reading import Dialect

    return Dialect.parse(pairs(read), "--read")


def open_estimator(path: Path | None) -> Any:
    """The user's own model in the file that --estimator names, if it names one."""
    if path is None:
        return None
    from tabtide.models.wrapped.model_files import read_estimator

    return read_estimator(path)


def open_model(folder: Path, estimator: Path | None = None, device: str | None = None) -> "Model":
    """Load a model, and refuse an adapter, whose state would go unused."""
    import tabtide

    model = tabtide.load(folder, estimator=open_estimator(estimator), device=device)
    if isinstance(model, tabtide.Adapter):
        raise TabtideError(f"{folder} holds an adapter. Name its model, and give this as --state.")
    return model


def refuse_overwrite(path: Path) -> TabtideError:
    """The error for an output that is already there."""
    return TabtideError(f"{path} already exists. Choose another name, or add --force.")
