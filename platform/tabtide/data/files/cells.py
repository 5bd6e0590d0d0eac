"""Turn a text file or a workbook into a grid: columns of text, with all the rows of the file."""

import csv
import io
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, time
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from tabtide.errors import TabtideError

MAX_COLUMNS = 25_000
DELIMITERS = ("\t", ";", "|", ",")  # on a tie the first wins, since cells often hold commas
_SNIFFED_ROWS = 200
_CHUNK_ROWS = 256


class Grid(NamedTuple):
    """Cells as text. Null is a cell that its row does not reach. A sheet has no delimiter."""

    columns: list[pa.Array]
    delimiter: str = ""
    undecoded: bool = False
    """Whether U+FFFD stands for bytes that are not in the file's encoding."""


def text_grid(content: bytes, encoding: str | None = None) -> Grid:
    """Split delimited text, which is in UTF-8, -16 or -32 unless `encoding` says otherwise."""
    text = content.decode(encoding or json.detect_encoding(content), errors="replace")
    undecoded = "\ufffd" in text and "\ufffd".encode() not in content
    text = text.removeprefix("\ufeff").rstrip("\x1a")
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 30))
    # The sniffers of csv and DuckDB take a title or decimal commas for the table's shape.
    regular = {delimiter: _regular_rows(text[: 1 << 20], delimiter) for delimiter in DELIMITERS}
    delimiter = max(regular, key=regular.__getitem__) if any(regular.values()) else ","
    return Grid(_columns(_rows(text, delimiter)), delimiter, undecoded)


def sheet_grids(content: bytes) -> dict[str, Grid]:
    """Read each visible sheet of a workbook."""
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    grids = {}
    for sheet in workbook.sheets_metadata:
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible:
            cells = workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
            rows = cells.to_python(skip_empty_area=False)
            grids[sheet.name] = Grid(_columns([_as_text(cell) for cell in row] for row in rows))
    return grids


def check_width(columns: int) -> None:
    """Refuse a table that is too wide to be meant, such as one that lies on its side."""
    if columns > MAX_COLUMNS:
        raise TabtideError(f"{columns:,} columns are too many: the limit is {MAX_COLUMNS:,}.")


def _rows(text: str, delimiter: str) -> Iterator[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
    padded = f'{delimiter} "' in text
    number = 0
    try:
        for row in csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=padded):
            number += 1
            yield row
    except csv.Error:
        raise TabtideError(
            f'row {number + 1}: a cell opens with a quote (") and does not end with one.'
        ) from None


def _regular_rows(text: str, delimiter: str) -> int:
    """Count the first rows that have the commonest number of cells, if that is two or more."""
    widths: Counter[int] = Counter()
    with suppress(TabtideError):
        widths.update(len(row) for row in islice(_rows(text, delimiter), _SNIFFED_ROWS))
    return max((rows for width, rows in widths.items() if width > 1), default=0)


def _columns(rows: Iterable[Sequence[str]]) -> list[pa.Array]:
    """Turn rows into columns, a few at a time, since Python's strings take much memory."""
    chunks, rows = [], iter(rows)
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        check_width(width := max(map(len, chunk)))
        lists, places = pa.array(chunk, pa.list_(pa.string())), np.arange(width)[:, None]
        short = places >= lists.value_lengths().to_numpy()
        order = pa.array((places + lists.offsets.to_numpy()[:-1]).ravel(), mask=short.ravel())
        chunks.append((len(chunk), lists.values.take(order)))
    width = max((len(cells) // size for size, cells in chunks), default=0)
    return [
        pa.concat_arrays(
            [cells[i * n : (i + 1) * n] or pa.nulls(n, pa.string()) for n, cells in chunks]
        )
        for i in range(width)
    ]


def _as_text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(cell)
