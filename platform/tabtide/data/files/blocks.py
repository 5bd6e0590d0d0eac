"""Rows of text, and the blocks in which they are read.

A block is an Arrow table with one column of text for each column of the file, in which an empty
cell is null. Two more columns follow: each row's number in the file, and its number of cells.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tabtide.data.files import origin
from tabtide.errors import TabtideError

_CELLS_PER_BLOCK = 1 << 18


class Row(NamedTuple):
    """A row that is not empty, and its number as a spreadsheet shows it."""

    number: int
    cells: list[str]


def make_block(columns: list[pa.Array], numbers: Iterable[int], widths: Iterable[int]) -> pa.Table:
    """Put columns of text together with the numbers and widths of their rows."""
    names = [*map(str, range(len(columns))), "number", "width"]
    return pa.table([*columns, np.asarray(numbers, np.int64), np.asarray(widths, np.int64)], names)


def rows_to_blocks(rows: Iterator[Row], names: list[str]) -> Iterator[pa.Table]:
    """Turn rows into blocks with a column for each name. Any further cells must be empty."""
    width = len(names)
    while chunk := list(islice(rows, _CELLS_PER_BLOCK // width)):
        padded = []
        for number, cells in chunk:
            if "".join(cells[width:]).strip():
                raise wrong_width(number, len(cells), width)
            check_decoded(Row(number, cells), names)
            padded.append([cell or None for cell in cells[:width]] + [None] * (width - len(cells)))
        columns = [pa.array(column, pa.string()) for column in zip(*padded, strict=True)]
        yield make_block(columns, [row.number for row in chunk], [len(row.cells) for row in chunk])


def check_decoded(row: Row, names: list[str]) -> None:
    """Refuse bytes that are not in the file's encoding, which Python decodes as surrogates."""
    try:
        "".join(row.cells).encode()
    except UnicodeEncodeError as error:
        ends = np.cumsum([len(cell) for cell in row.cells])
        name = names[int(ends.searchsorted(error.start, side="right"))]
        raise TabtideError(
            f"column {origin.quote(name)}, row {row.number}: the text is in an unknown encoding. "
            "Save the file as UTF-8, or name its encoding, as in "
            f"{origin.option('encoding', 'cp1252')}."
        ) from None


def wrong_width(number: int, cells: int, width: int) -> TabtideError:
    """Make the error for a row whose cells may have slipped to other columns."""
    return TabtideError(
        f"row {number} has {cells} cells, and the header has {width}. "
        "Look for a missing cell, or a delimiter outside quotes."
    )
