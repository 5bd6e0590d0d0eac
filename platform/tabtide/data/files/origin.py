"""Where a table came from, and the errors that point there.

The facts are kept in the DataFrame's `attrs`, which follow it through slicing. They are plain
values, because pandas writes `attrs` into Parquet files.
"""

from typing import Any

import numpy as np
import pandas as pd

from tabtide.errors import TabtideError

FILE = "tabtide.file"
ROW_OFFSETS = "tabtide.row_offsets"
"""Pairs `index:offset`. From that index on, a row's number in the file is its index + offset."""
DECIMAL = "tabtide.decimal"
"""The file's decimal mark, or "?" if a point may just as well group thousands."""
DATES = "tabtide.dates"
"""The order of day and month, if the user gave it."""
UNNAMED_COLUMNS = "tabtide.unnamed_columns"
"""The number of columns of a matrix, or of a file that has no header."""

MAX_QUOTED_CHARACTERS = 60


class CellError(TabtideError):
    """Cells of one column cannot be read. The message names the first of them."""

    column: Any
    failed: np.ndarray
    """For each row of the table, whether its cell is among them."""
    problem: str


def refusal(cells: pd.Series, failed: np.ndarray, problem: str) -> CellError:
    """Make the error for the failed cells, with the file, column and row of the first."""
    position, more = int(failed.argmax()), int(failed.sum()) - 1
    where = f"column {quote(cells.name)}, row {_row_number(cells.index[position], cells.attrs)}"
    others = f" and {more:,} more" if more else ""
    cell = cells.iloc[position : position + 1].tolist()[0]
    error = CellError(f"In {name_of(cells)}, {where}{others}: {quote(cell)} {problem}")
    error.column, error.failed, error.problem = cells.name, failed, problem
    return error


def quote(value: Any) -> str:
    """Quote a cell or a header for a message, and cut a long one short."""
    text = repr(value)
    return text if len(text) <= MAX_QUOTED_CHARACTERS else f"{text[:MAX_QUOTED_CHARACTERS]}..."


def name_of(table: pd.DataFrame | pd.Series) -> str:
    """Return what a message calls the table."""
    return table.attrs.get(FILE, "the table")


def option(key: str, value: str | bool) -> str:
    """Tell how to give one of the reader's options."""
    return f"--read {key}={value} (in Python, tabtide.read_table(path, {key}={value!r}))"


def row_offsets(index: pd.Index, row_numbers: np.ndarray) -> str:
    """Return the value of `ROW_OFFSETS` for rows that have these numbers in their file."""
    offsets = row_numbers - index.to_numpy()
    changes = np.flatnonzero(np.diff(offsets, prepend=-1))
    return " ".join(f"{index[i]}:{offsets[i]}" for i in changes)


def _row_number(label: Any, attrs: dict[Any, Any]) -> Any:
    """Return a row's number as a spreadsheet shows it, or its label if it is not from a file."""
    if isinstance(label, int | np.integer):
        for pair in reversed(attrs.get(ROW_OFFSETS, "").split()):
            first, offset = map(int, pair.split(":"))
            if label >= first:
                return label + offset
    return label
