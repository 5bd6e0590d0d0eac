"""Tell the rows of data in a text file or a sheet from the other rows below its header."""

import logging
import re
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabtide.data.files.blocks import make_block, rows_to_blocks, wrong_width
from tabtide.data.files.header_row import Header, cell_kind
from tabtide.data.numbers import parse_numbers

log = logging.getLogger(__name__)

FOOTER_ROWS = 20
_HELD_BYTES = 1 << 20
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|totaal):?", re.IGNORECASE)


def data_blocks(header: Header, blocks: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Leave out empty rows, repeats of the header, and the notes and totals at the end."""
    names, width = header.names, len(header.names)
    named = max((i + 1 for i, name in enumerate(names) if name), default=width)
    # The latest rows are held back until it is known whether they end the file.
    held = make_block([pa.array([], pa.string())] * width, [], [])
    is_whole = True
    for block in chain(rows_to_blocks(iter(header.rows), names), blocks):
        block = _without(block, [""] * width)
        if named > 1:  # Daily files are often joined end to end.
            block = _without(block, names)
        if len(block) > FOOTER_ROWS and held.nbytes > _HELD_BYTES:
            yield _check_widths(held, named)
            held, is_whole = held[:0], False
        held = pa.concat_tables([held, block])
        _check_widths(held[: max(len(held) - FOOTER_ROWS, 0)], named)
    if named > 2:
        held = _without_notes(held)
    if named > 1 and len(held) > 1 and _ends_in_totals(held, is_whole):
        log.warning("Left out row %s, which holds totals.", held["number"][-1])
        held = held[:-1]
    yield _check_widths(held, named)


def _without(block: pa.Table, cells: list[str]) -> pa.Table:
    """Leave out the rows that consist of these cells."""
    found = np.arange(len(block))
    for position, cell in enumerate(cells):
        column = block[position].take(found) if position else block[0]
        text = pc.utf8_trim_whitespace(column).fill_null("")
        found = found[pc.equal(text, cell).to_numpy()]
        if not len(found):
            return block
    return block.take(np.delete(np.arange(len(block)), found))


def _check_widths(block: pa.Table, width: int) -> pa.Table:
    widths = block["width"].to_numpy()
    if (widths < width).any():
        row = int((widths < width).argmax())
        raise wrong_width(block["number"][row].as_py(), widths[row], width)
    return block


def _filled_cells(block: pa.Table, row: int) -> dict[int, str]:
    cells = [(column[row].as_py() or "").strip() for column in block.columns[:-2]]
    return {position: cell for position, cell in enumerate(cells) if cell}


def _without_notes(block: pa.Table) -> pa.Table:
    """Leave out lone cells of several words at the end, if an empty row sets them apart."""
    numbers, end = block["number"].to_numpy(), len(block)
    for row in range(len(block) - 1, max(len(block) - FOOTER_ROWS, 0), -1):
        (position, text), *others = _filled_cells(block, row).items()
        if others or " " not in text or cell_kind(text) != "text":
            break
        if pc.index(block[position][:row], text).as_py() >= 0:  # It is one of the column's values.
            break
        if numbers[row] > numbers[row - 1] + 1:
            end = row
    if end < len(block):
        log.warning("Left out the notes from row %d on.", numbers[end])
    return block[:end]


def _ends_in_totals(block: pa.Table, is_whole: bool) -> bool:
    """Return whether the last row is a word such as Total, and the sums of the columns.

    If the block is not the whole table, a sum has only to be larger than the block's.
    """
    (position, label), *others = _filled_cells(block, -1).items()
    if not _TOTAL.fullmatch(label) or any(cell_kind(cell) == "text" for _, cell in others):
        return False
    above = block[position][:-1].drop_null()[-FOOTER_ROWS:].to_pylist()
    if above and all(cell_kind(cell) != "text" for cell in above):
        return True  # The word cannot be a value of a column of numbers or dates.
    agreements = []
    for position, _ in others:
        numbers = parse_numbers(block[position].combine_chunks(), usual_mark=".")
        values = np.zeros(1) if numbers is None else numbers.to_numpy(zero_copy_only=False)
        total, expected = values[-1], np.nansum(values[:-1])
        is_larger = not is_whole and abs(total) > abs(expected)
        agreements.append(abs(total) > 0 and (np.isclose(total, expected, rtol=1e-3) or is_larger))
    return any(agreements) and 2 * sum(agreements) >= len(agreements)
