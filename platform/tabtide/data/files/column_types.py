"""Make DataFrames of blocks of text, with numbers in the columns that hold nothing else."""

from collections.abc import Collection, Iterable, Iterator

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabtide.data.files import origin
from tabtide.data.headers import squeeze
from tabtide.data.numbers import CODE, has, parse_numbers, parse_plain_numbers, shown_marks

_SAMPLE_ROWS = 5000


def typed_frames(
    blocks: Iterable[pa.Table],
    names: list[str],
    verbatim: Collection[str],
    decimal: str | None,
    delimiter: str,
) -> Iterator[pd.DataFrame]:
    """Convert each block. The first one settles the decimal mark, unless `decimal` gives it."""
    start = 0
    for block in blocks:
        if decimal is None:
            decimal = _usual_mark(block[:_SAMPLE_ROWS], delimiter)
        columns = {}
        for position, name in enumerate(names):
            cells = block[position]
            if name or not any(names) or has(cells, r"\S"):
                name = name or f"Unnamed: {position}"
                is_verbatim = squeeze(name if any(names) else str(position)) in verbatim
                columns[name] = cells if is_verbatim else _typed(cells, decimal)
        frame = pa.table(columns).to_pandas()
        frame.index += start
        start += len(frame)
        frame.attrs[origin.ROW_OFFSETS] = origin.row_offsets(
            frame.index, block["number"].to_numpy()
        )
        frame.attrs[origin.DECIMAL] = decimal
        if not any(names):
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
    plain = parse_plain_numbers(cells, allow_point=decimal in ("", "."))
    if plain is not None:
        return plain
    if parse_numbers(cells[:20].combine_chunks(), decimal or ".") is not None or decimal == "?":
        coded = cells.combine_chunks().dictionary_encode()
        numbers = parse_numbers(coded.dictionary, decimal)
        is_code = has(pc.utf8_trim_whitespace(coded.dictionary), CODE)
        if numbers is not None and numbers.null_count < len(numbers) and not is_code:
            return numbers.take(coded.indices)
    text = pc.utf8_trim_whitespace(cells)
    is_blank = pc.equal(text, "")
    return pc.if_else(is_blank, None, text) if pc.any(is_blank).as_py() else text
