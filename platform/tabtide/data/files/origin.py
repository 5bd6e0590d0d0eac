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
UNNAMED_COLUMNS = "tabtide.unnamed_columns"
"""The number of columns of a matrix, or of a file that has no header."""


MAX_QUOTED = 60


class CellError(TabtideError):
    """Cells of one column cannot be read. The message names the first of them."""

    column: Any
    failed: np.ndarray
    """For each row of the table, whether its cell is among them."""
    problem: str


def refusal(cells: pd.Series, failed: np.ndarray, problem: str) -> CellError:
    """Make the error for the failed cells, with the file, column and row of the first."""
    position, more = int(failed.argmax()), int(failed.sum()) - 1
    where = f"column {quote(cells.name)}, row {_row(cells.index[position], cells.attrs)}"
    others = f" and {more:,} more" if more else ""
    cell = cells.iloc[position : position + 1].tolist()[0]
    error = CellError(f"In {name_of(cells)}, {where}{others}: {quote(cell)} {problem}")
    error.column, error.failed, error.problem = cells.name, failed, problem
    return error


def quote(value: Any) -> str:
    """Quote a cell or a header for a message, and cut a long one short."""
    text = repr(value)
    return text if len(text) <= MAX_QUOTED else f"{text[:MAX_QUOTED]}..."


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
