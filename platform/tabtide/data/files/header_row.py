"""Find the table in a grid of cells: its header, under any title, and its rows."""

import logging
import re
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabtide.data.files import origin
from tabtide.data.files.cells import Grid
from tabtide.data.headers import check_headers, squeeze
from tabtide.data.numbers import CODE, Mark, Numerals, has, matches, plain_decimals
from tabtide.errors import TabtideError, listing, unknown

log = logging.getLogger(__name__)

TITLE_ROWS = 50
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|totaal):?", re.IGNORECASE)


class Layout(NamedTuple):
    """A table's columns of text, and the positions that its rows have in the grid."""

    columns: dict[str, pa.Array]
    rows: np.ndarray
    delimiter: str


def find_sheet(grids: dict[str, Grid], name: str | None) -> Grid:
    """Take the named sheet, or else the largest, unless another has the same header."""
    if name is not None:
        if name not in grids:
            raise unknown("sheet", name, grids)
        return grids[name]
    largest = max(grids, key=lambda sheet: sum(map(len, grids[sheet].columns)))
    headers = {}
    for sheet, grid in grids.items() if len(grids) > 1 else ():
        with suppress(TabtideError):
            headers[sheet] = set(find_table(grid).columns)
    if len(alike := [sheet for sheet in headers if headers[sheet] == headers.get(largest)]) > 1:
        raise TabtideError(
            f"the sheets {listing(alike)} have the same columns. "
            f"Choose one, as in {origin.option('sheet', alike[0])}."
        )
    return grids[largest]


def find_table(grid: Grid) -> Layout:
    """Set aside a title, totals, notes, repeats of the header, and empty rows and columns."""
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
    if len(same) > 2:
        rows = _without_notes(trimmed, full, rows)
    if len(rows) > 1 and len(same) > 1:
        rows = rows[_is_rule(trimmed, rows[0]) : len(rows) - _is_total(trimmed, rows[-1])]
    _check_widths(_flags([column.is_valid() for column in trimmed]), full, top, rows)
    used = np.flatnonzero(full[top] | full[rows].any(axis=0))
    headers = [names[position] or f"Unnamed: {position}" for position in used]
    check_headers(headers, f"row {top + 1}")
    columns = {name: grid.columns[i].take(rows) for name, i in zip(headers, used, strict=True)}
    if grid.undecoded:
        _refuse_undecoded(columns, top, rows)
    return Layout(columns, rows, grid.delimiter)


def typed_frame(table: Layout, text: set[str], decimal: Mark | None) -> pd.DataFrame:
    """Trim the cells, and make numbers of the columns that hold nothing else, but for `text`."""
    columns, numeric, shown = {}, {}, set[Mark]()
    for name, cells in table.columns.items():
        verbatim = squeeze(name) in text
        cells = cells if verbatim else pc.utf8_trim_whitespace(cells)
        columns[name] = cells = pc.if_else(pc.equal(cells, ""), None, cells)
        if verbatim:
            continue
        if plain_decimals(cells):  # rarely alike, and so the slowest to try spelling by spelling
            columns[name] = cells.cast(pa.float64())
            shown.add(".")
        elif (numerals := Numerals.of((coded := cells.dictionary_encode()).dictionary)).marks:
            numeric[name] = numerals, coded.indices
    # 1,234 and 1.234 are read by the mark that the file's other numbers use.
    shown |= {each.marks[0] for each, _ in numeric.values() if len(each.marks) == 1}
    usual = decimal or (shown.pop() if len(shown) == 1 else "?" if table.delimiter == ";" else None)
    if usual == "," and not decimal and not table.delimiter:
        usual = None  # a sheet's own numbers have points, whatever was typed into it as text
    for name, (numerals, positions) in numeric.items():
        if (
            (mark := numerals.mark(usual))
            and has(numerals.text, ".")
            and not has(numerals.text, CODE)
        ):
            columns[name] = numerals.values(mark).take(positions)
    frame = pa.table(columns).to_pandas()
    skipped = np.setdiff1d(np.arange(table.rows.max(initial=0)), table.rows, assume_unique=True)
    frame.attrs = {origin.SKIPPED: " ".join(map(str, skipped)), origin.DECIMAL: usual or ""}
    return frame


def _refuse_undecoded(columns: dict[str, pa.Array], top: int, rows: np.ndarray) -> None:
    for name, cells in columns.items():
        if "\ufffd" in name or has(cells, "\ufffd"):
            row = top if "\ufffd" in name else rows[matches(cells, "\ufffd").argmax()]
            raise TabtideError(
                f"column {name!r}, row {row + 1}: the text is in an unknown encoding. Save the "
                f"file as UTF-8, or name its encoding, as in {origin.option('encoding', 'cp1252')}."
            )


def _flags(columns: list[pa.Array]) -> np.ndarray:
    return np.array([c.fill_null(False).to_numpy(zero_copy_only=False) for c in columns], bool).T


def _cells(columns: list[pa.Array], row: int) -> list[str]:
    return [cell for column in columns if (cell := column[row].as_py())]


def _numbers_in(cells: list[str]) -> int:
    misfits = Numerals.of(pa.array(cells, pa.string())).misfits
    return len(cells) - int(np.logical_and(*misfits.values()).sum())


def _without_notes(columns: list[pa.Array], full: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The rows without lone lines of words at the end, which an empty row sets apart."""
    end = len(rows)
    while end > 1 and full[row := rows[end - 1]].sum() == 1 and " " in _cells(columns, row)[0]:
        end -= 1
    if end == len(rows) or rows[end] == rows[end - 1] + 1:
        return rows
    log.warning("Left out the notes from row %d on.", rows[end] + 1)
    return rows[:end]


def _is_rule(columns: list[pa.Array], row: int) -> bool:
    """Whether a row holds only dashes, as under the header of a database's export."""
    return not "".join(_cells(columns, row)).strip("-=")


def _is_total(columns: list[pa.Array], row: int) -> bool:
    """Whether a row holds only numbers, after a word such as Total that no other row has."""
    label, *rest = _cells(columns, row)
    if not _TOTAL.fullmatch(label) or _numbers_in(rest) < len(rest):
        return False
    if sum(pc.sum(pc.equal(column, label)).as_py() or 0 for column in columns) > 1:
        return False
    log.warning("Left out row %d, which holds totals.", row + 1)
    return True


def _header_row(columns: list[pa.Array], full: np.ndarray) -> int:
    """The first row that is more than half as full as the fullest one near the top."""
    candidates = np.flatnonzero(full.any(axis=1))[:TITLE_ROWS]
    counts = full[candidates].sum(axis=1)
    wide = candidates[2 * counts > counts.max()]

    def has_numbers(row: int) -> bool:
        return _numbers_in(_cells(columns, row)) > 0

    # Details of an export may be as wide as the table, but an empty row sets them apart.
    for row, below in pairwise(wide):
        above, width = counts[candidates < row], full[row].sum()
        apart = len(above) and not full[row - 1].any() and (len(above) == 1 or above.max() < width)
        if apart and width == counts.max() and not has_numbers(row) and has_numbers(below):
            return int(row)
    if has_numbers(wide[0]) and wide[0] > candidates[0] and not full[candidates[0], 0]:
        return int(candidates[0])  # one column and an index with no name, as pandas writes them
    # A title of several cells, or a row that groups the columns, leaves gaps above the header.
    for row, below in pairwise(wide):
        if not (full[below] & ~full[row])[1:].any() or has_numbers(below):
            return int(row)
    return int(wide[0])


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
