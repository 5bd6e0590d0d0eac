"""Where a table came from, for its parsers and their messages. A DataFrame's `attrs` hold it.

Every value there is text, because pandas copies `attrs` deeply and writes them into Parquet.
"""

from typing import Any

import numpy as np
import pandas as pd

from tabtide.errors import TabtideError

FILE = "tabtide.file"
SKIPPED = "tabtide.skipped"
"""The rows of the file, counted from zero, that are not rows of the table."""
DECIMAL = "tabtide.decimal"
"""The file's decimal mark, or "?" if a point may just as well group thousands."""
DATES = "tabtide.dates"
"""The order of day and month, if the user gave it."""


def refusal(cells: pd.Series, failed: np.ndarray, problem: str) -> TabtideError:
    """Word the error for the first of the failed cells, with its file, column and row."""
    position, more = int(failed.argmax()), int(failed.sum()) - 1
    where = f"column {cells.name!r}, row {_row(cells.index[position], cells.attrs)}"
    others = f" and {more:,} more" if more else ""
    cell = cells.iloc[position : position + 1].tolist()[0]
    return TabtideError(f"In {name_of(cells)}, {where}{others}: {cell!r} {problem}")


def name_of(table: pd.DataFrame | pd.Series) -> str:
    """What a message calls the table."""
    return table.attrs.get(FILE, "the table")


def option(key: str, value: str) -> str:
    """Tell how to give one of the reader's options."""
    return f"--read {key}={value} (in Python, tabtide.read_table(path, {key}={value!r}))"


def _row(label: Any, attrs: dict[Any, Any]) -> Any:
    """A row's number as a spreadsheet shows it, or its label if it is not from a file."""
    if SKIPPED not in attrs or not isinstance(label, int | np.integer):
        return label
    for skipped in map(int, attrs[SKIPPED].split()):
        label += skipped <= label
    return label + 1
