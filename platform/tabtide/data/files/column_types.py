"""Make DataFrames of blocks of text, with numbers in the columns that hold nothing else."""

import re
from collections.abc import Collection, Iterable, Iterator

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabtide.data.files import origin
from tabtide.data.headers import squeeze
from tabtide.data.numbers import (
    CODE,
    EMPTY_SPELLINGS,
    has,
    parse_numbers,
    parse_plain_numbers,
    shown_marks,
)

_SAMPLE_ROWS = 5000
_NULLS = pa.array(["NA", "N/A", "NULL", "null", "?", "\\N"])
_WORD = re.compile(r"(?!inf)[^\W\d]|\d+[-/:]\d")
"""The start of a word, a date or a time, which spares the attempt to parse a column as numbers."""


def typed_frames(
    blocks: Iterable[pa.Table],
    names: list[str],
    verbatim: Collection[str],
    decimal: str | None,
    delimiter: str,
) -> Iterator[pd.DataFrame]:
    """Convert each block. The first one settles the decimal mark, unless `decimal` gives it."""
    has_header = any(names)
    start = 0
    for block in blocks:
        if decimal is None:
            decimal = _usual_mark(block[:_SAMPLE_ROWS], delimiter)
        columns = {}
        for position, cells in enumerate(block.columns[:-2]):
            if has_header and not names[position] and not has(cells, r"\S"):
                continue
            name = names[position] or (f"Unnamed: {position}" if has_header else str(position))
            columns[name] = cells if squeeze(name) in verbatim else _typed(cells, decimal)
        frame = pa.table(columns).to_pandas()
        frame.index += start
        start += len(frame)
        offsets = origin.row_offsets(frame.index, block["number"].to_numpy())
        frame.attrs = {origin.ROW_OFFSETS: offsets, origin.DECIMAL: decimal}
        if not has_header:
            frame.columns = pd.RangeIndex(len(names))
            frame.attrs[origin.UNNAMED_COLUMNS] = len(names)
        yield frame


def _usual_mark(block: pa.Table, delimiter: str) -> str:
    """Return the mark by which 1,234 and 1.234 are read: the one that the other numbers show."""
    columns = block.columns[:-2]
    cells = pa.chunked_array([chunk for c in columns for chunk in c[:500].chunks], pa.string())
    if delimiter != ";" and not pc.any(pc.match_substring(cells, ",")).as_py():
        return ""
    shown = shown_marks([column.combine_chunks() for column in columns])
    if len(shown) == 1:
        return shown.pop()
    return "?" if delimiter == ";" else ""


def _typed(cells: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray | pa.Array:
    """Return the column as numbers if it holds nothing else, and otherwise as trimmed text."""
    first_cells = [cell.strip().lower() for cell in cells[:20].drop_null().to_pylist()]
    has_words = any(_WORD.match(cell) and cell not in EMPTY_SPELLINGS for cell in first_cells)
    numbers = None if has_words else _as_numbers(cells, decimal)
    if numbers is not None:
        return numbers
    text = pc.utf8_trim_whitespace(cells)
    has_blanks = pc.min(pc.binary_length(text)).as_py() == 0
    return pc.if_else(pc.equal(text, ""), None, text) if has_blanks else text


def _as_numbers(cells: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray | pa.Array | None:
    allow_point = decimal in ("", ".")
    plain = parse_plain_numbers(cells, allow_point)
    if plain is None:  # Many programs write NA or NULL for an empty cell.
        plain = parse_plain_numbers(pc.if_else(pc.is_in(cells, _NULLS), None, cells), allow_point)
    if plain is not None and plain.null_count < len(plain):
        return plain
    coded = cells.combine_chunks().dictionary_encode()
    numbers = parse_numbers(coded.dictionary, decimal)
    if numbers is None or numbers.null_count == len(numbers):
        return None
    is_code = has(pc.utf8_trim_whitespace(coded.dictionary), CODE)
    return None if is_code else numbers.take(coded.indices)
