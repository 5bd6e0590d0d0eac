"""Find a table's header among the first rows of a file, or find that it has none."""

import logging
import re
from collections import Counter
from itertools import pairwise, zip_longest
from typing import NamedTuple

import numpy as np

from tabtide.data.files import origin
from tabtide.data.files.blocks import Row, check_decoded
from tabtide.data.files.limits import MAX_COLUMNS, check_limit
from tabtide.data.headers import check_headers
from tabtide.data.numbers import EMPTY_SPELLINGS
from tabtide.errors import TabtideError

log = logging.getLogger(__name__)

HEAD_ROWS = 64
_MAX_UNNAMED_AT_END = 50
_NUMBER = re.compile(r"[-+−(]?[$€£]?[.,]?\d[\d.,]*([eE][+-]?\d+)?\)? ?[%€]?")
_DATE = re.compile(r"\d+[-/.]\w+[-/.]\d+([ T]\d.*)?")


class Header(NamedTuple):
    """The names of the columns, all empty if there is no header, and the first rows of data."""

    names: list[str]
    rows: list[Row]


def read_header(head: list[Row], has_header: bool | None) -> Header:
    """Divide the first rows of a file into a title, the header and data."""
    if not head:
        raise TabtideError("the file is empty.")
    top = find_header_row(head)
    filled_width = max(_filled(head[top])) + 1
    check_limit(filled_width, MAX_COLUMNS, "columns")
    width = min(len(head[top].cells), filled_width + _MAX_UNNAMED_AT_END)
    names, rows = [cell.strip() for cell in head[top].cells[:width]], head[top + 1 :]
    if has_header is None:
        has_header = _is_header(names, rows)
        if not has_header:
            log.info("The file has no header, so its columns are numbered from 0.")
    if not has_header:
        sparse_rows = [row for row in head[:top] if len(row.cells) >= width and _has_values(row)]
        return Header([""] * width, sparse_rows + head[top:])
    check_decoded(head[top], names)
    check_headers(filter(None, names), f"row {head[top].number}")
    # A database's export has a line of dashes below the header. A single dash is an empty cell.
    below = " ".join(rows[0].cells) if rows else ""
    is_rule = not below.strip("-= ") and ("---" in below or "===" in below)
    return Header(names, rows[1:] if is_rule else rows)


def find_header_row(head: list[Row]) -> int:
    """Return the position of the first row below any title."""
    filled = [_filled(row) for row in head]
    counts = [len(positions) for positions in filled]
    wide = [i for i, count in enumerate(counts) if 2 * count > max(counts)]
    # The details of an export may be as wide as the table, but an empty row sets them apart.
    for i, below in pairwise(wide):
        is_apart = i > 0 and head[i].number > head[i - 1].number + 1
        is_widest = counts[i] == max(counts) and (i == 1 or counts[i] not in counts[:i])
        if is_apart and is_widest and not _has_values(head[i]) and _has_values(head[below]):
            return i
    # pandas writes an index without a name, which leaves the header of one column half empty.
    if wide[0] > 0 and 0 not in filled[0] and _has_values(head[wide[0]]):
        return 0
    # A title of several cells, or a row that groups the columns, has gaps above the header.
    for i, below in pairwise(wide):
        if filled[below] - {0} <= filled[i] or _has_values(head[below]):
            return i
    return wide[0]


def _is_header(names: list[str], rows: list[Row]) -> bool:
    """Return whether the first row names the columns, or is like the rows below it."""
    body = [row.cells[: len(names)] for row in rows if row.cells != names]
    numbers, recurring = [], 0
    for name, *cells in zip_longest(names, *body, fillvalue=""):
        kinds = Counter(kind for kind in map(cell_kind, cells) if kind != "empty")
        usual = max(kinds, key=kinds.__getitem__, default="empty")
        if usual in ("number", "date") and cell_kind(name) not in (usual, "empty"):
            return True
        if cell_kind(name) in ("number", "date"):
            numbers.append(name)
        elif cell_kind(name) == "text":
            levels = {cell.strip() for cell in cells} - {""}
            recurring += name in levels and len(levels) > 1
    if not numbers:
        return 2 * recurring <= len(names)
    if recurring or not all(re.fullmatch(r"\d+(\.\d+)?", number) for number in numbers):
        return False
    # Positions, years and wavelengths are numbers that name columns, and they come in order.
    values = np.array(numbers, dtype=float)
    steps = np.diff(values)
    if not ((steps > 0).all() or (steps == -1).all()):
        return False
    is_position_or_year = values[0] == 0 or 1900 <= values[0] <= 2100 or len(values) > 4
    if len(steps) and (np.abs(steps) == 1).all() and is_position_or_year:
        return True
    raise TabtideError(
        "the first row holds numbers, and may be the header or a row of data. "
        f"Say whether there is a header, as in {origin.option('header', False)}."
    )


def _filled(row: Row) -> set[int]:
    return {position for position, cell in enumerate(row.cells) if cell and not cell.isspace()}


def _has_values(row: Row) -> bool:
    return any(cell_kind(cell) == "number" for cell in row.cells if cell)


def cell_kind(cell: str) -> str:
    """Return whether a cell looks like a "number", a "date" or "text", or is "empty"."""
    cell = cell.strip()
    if cell.lower() in EMPTY_SPELLINGS:
        return "empty"
    if _DATE.fullmatch(cell):
        return "date"
    return "number" if _NUMBER.fullmatch(cell) else "text"
