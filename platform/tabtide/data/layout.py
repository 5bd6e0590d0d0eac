"""Find the table in a grid of cells: its header, under any title, and its rows."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabtide.data.grids import Grid
from tabtide.data.notation import misfits
from tabtide.errors import TabtideError

TITLE_ROWS = 50


class Layout(NamedTuple):
    """A table's columns of text, and the positions that its rows have in the grid."""

    columns: dict[str, pa.Array]
    rows: np.ndarray


def find_table(grid: Grid) -> Layout:
    """Set aside the title, empty rows, repeats of the header and columns with nothing in them."""
    trimmed = [pc.utf8_trim_whitespace(column) for column in grid.columns]
    full = _flags([pc.not_equal(column, "") for column in trimmed])
    if not full.any():
        raise TabtideError("the file is empty.")
    top = _header_row(trimmed, full)
    names = [column[top].as_py() or "" for column in trimmed]
    same = [pc.equal(column, name) for column, name in zip(trimmed, names, strict=True) if name]
    is_row = full.any(axis=1) & (np.arange(len(full)) > top)
    if len(same) > 1:  # daily files that were joined end to end
        is_row &= ~_flags(same).all(axis=1)
    rows = np.flatnonzero(is_row)
    _check_widths(_flags([column.is_valid() for column in trimmed]), full, top, rows)
    used = np.flatnonzero(full[top] | full[rows].any(axis=0))
    headers = [names[position] or f"Unnamed: {position}" for position in used]
    check_headers(headers, f"row {top + 1}")
    columns = [grid.columns[position].take(rows) for position in used]
    return Layout(dict(zip(headers, columns, strict=True)), rows)


def check_headers(headers: list[str], where: str = "the header") -> None:
    """Refuse a name that stands twice."""
    for name, count in Counter(headers).items():
        if count > 1:
            raise TabtideError(f"{where} has {count} columns named {name!r}. Rename or remove one.")


def _flags(columns: list[pa.Array]) -> np.ndarray:
    return np.array([c.fill_null(False).to_numpy(zero_copy_only=False) for c in columns], bool).T


def _header_row(columns: list[pa.Array], full: np.ndarray) -> int:
    """The first row that is more than half as full as the fullest one near the top."""
    candidates = np.flatnonzero(full.any(axis=1))[:TITLE_ROWS]
    counts = full[candidates].sum(axis=1)
    wide = candidates[2 * counts > counts.max()]

    def has_numbers(row: int) -> bool:
        cells = pa.array([column[row].as_py() or None for column in columns], pa.string())
        return pc.sum(_texts(cells)).as_py() < full[row].sum()

    if has_numbers(wide[0]) and wide[0] > candidates[0] and not full[candidates[0], 0]:
        return int(candidates[0])  # one column and an index with no name, as pandas writes them
    # A title of several cells, or a row that groups the columns, leaves gaps above the header.
    for row, below in zip(wide, wide[1:], strict=False):
        if not (full[below] & ~full[row])[1:].any() or has_numbers(below):
            return int(row)
    return int(wide[0])


def _texts(cells: pa.Array) -> pa.Array:
    return pc.and_(misfits(cells, "."), misfits(cells, ","))


def _check_widths(reached: np.ndarray, full: np.ndarray, top: int, rows: np.ndarray) -> None:
    """Refuse a row that is longer or shorter than the header: its cells may have slipped."""
    named = np.flatnonzero(full[top])[-1] + 1
    wrong = full[rows][:, ~reached[top]].any(axis=1) | ~reached[rows, named - 1]
    if wrong.any():
        row = rows[wrong.argmax()]
        raise TabtideError(
            f"row {row + 1} has {reached[row].sum()} cells, and the header in row {top + 1} has "
            f"{reached[top].sum()}. Look for a missing cell, or a delimiter outside quotes."
        )
