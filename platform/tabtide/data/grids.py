"""Turn a text file or a workbook into a grid: columns of text, with a row for each of the file's."""

import io
import json
import re
import tempfile
from datetime import datetime, time
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from tabtide.errors import TabtideError

DELIMITERS = ("\t", ";", "|", ",")  # on a tie the first wins, since cells often hold commas
SNIFFED_ROWS = 200
# Stands in for blank lines, which DuckDB would skip. As its null, it also leaves null to mean
# "the row ended before this cell", apart from an empty cell.
_BLANK = "\x1e"
_DIALECT = f"""header=false, skip=0, quote='"', escape='"', comment='', nullstr='{_BLANK}',
    null_padding=true, parallel=false, all_varchar=true"""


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
    text = text.removeprefix("\ufeff")
    text = io.StringIO(text, newline=None).read().rstrip("\n\x1a")
    if not text.strip():
        return Grid([])
    marked = re.sub(r"(?m)^\n", _BLANK + "\n", text) if "\n\n" in "\n" + text else text
    settings: dict[str, Any] = {"threads": 1, "autoinstall_known_extensions": False}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=settings) as database:
        path = Path(folder, "table.csv")
        path.write_bytes(marked.encode() + b"\n")
        present = [delimiter for delimiter in DELIMITERS if delimiter in text[:1_000_000]] or [","]
        samples = {delimiter: _sample(database, path, delimiter) for delimiter in present}
        delimiter = max(samples, key=lambda each: _regular_rows(samples[each]))
        table = _read(database, path, delimiter, samples[delimiter].num_columns)
    columns = [column.combine_chunks() for column in table.columns]
    if marked != text:
        columns = [pc.replace_substring(column, _BLANK, "") for column in columns]
    return Grid(columns, delimiter, undecoded)


def _sample(database: duckdb.DuckDBPyConnection, path: Path, delimiter: str) -> pa.Table:
    """Let DuckDB sniff the first rows under one delimiter.

    Left to choose among them all, it takes a title or decimal commas for the table's shape.
    """
    options = f"delim=?, sample_size={SNIFFED_ROWS}, ignore_errors=true, {_DIALECT}"
    try:
        query = f"FROM read_csv(?, {options}) LIMIT {SNIFFED_ROWS}"
        return pa.table(database.execute(query, [str(path), delimiter]).arrow())
    except duckdb.Error:
        return pa.table({})


def _regular_rows(sample: pa.Table) -> int:
    """Count the rows that have the commonest number of cells, if that is two or more."""
    if not sample.num_rows:
        return -1
    widths = np.sum([column.is_valid().to_numpy() for column in sample.columns], axis=0)
    return int(np.bincount(widths)[2:].max(initial=0))


def _read(database: duckdb.DuckDBPyConnection, path: Path, delimiter: str, width: int) -> pa.Table:
    if not width:
        raise TabtideError('a cell opens with a quote (") and does not end with one.')
    # One column to spare, so that a row with a cell too many is seen and named.
    columns = ", ".join(f"c{position}: 'VARCHAR'" for position in range(width + 1))
    query = f"FROM read_csv(?, delim=?, auto_detect=false, columns={{{columns}}}, {_DIALECT})"
    try:
        return pa.table(database.execute(query, [str(path), delimiter]).arrow())
    except duckdb.Error as error:
        cause = str(error).partition("Error: ")[2].partition("Possible")[0]
        raise TabtideError(" ".join(cause.split())[:400]) from error


def sheet_grids(content: bytes) -> dict[str, Grid]:
    """Read each visible sheet of a workbook."""
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    grids = {}
    for sheet in workbook.sheets_metadata:
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible:
            rows = workbook.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
            columns = zip(*rows, strict=True)
            grids[sheet.name] = Grid([pa.array(map(_as_text, cells)) for cells in columns])
    return grids


def _as_text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(cell)
