"""Write a table in the format that its file name asks for."""

import gzip
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tabtide.data.numbers import as_text, has
from tabtide.errors import TabtideError
from tabtide.storage import atomic

DELIMITERS = {".csv": ",", ".tsv": "\t"}
MAX_SHEET_ROWS = 1_048_575
MAX_SHEET_CHARACTERS = 32_767

FORMULA = r"^(\s*[=+\-@]|[\t\r])"
"""A spreadsheet runs a cell that starts like this."""
HARMLESS = r"^([+-][\d.,() /-]*([eE][+-]?\d+)?|[+\-@][\pL\pN_-]*)$"
"""Signed numbers, phone numbers and ids such as -Kx3f call no function, and are left unchanged."""


def write_table(frame: pd.DataFrame, path: str | Path) -> None:
    """Write `frame` as CSV, TSV, Parquet or xlsx, whole or not at all."""
    write_pieces([frame], Path(path))


def write_pieces(pieces: Iterable[pd.DataFrame], path: Path, overwrite: bool = True) -> None:
    """Write a table that comes in one or more pieces with the same columns, whole or not at all.

    Only xlsx holds more than one piece in memory. Without `overwrite`, a file that is at `path`
    by the end raises `FileExistsError`.
    """
    suffix = table_suffix(path)
    with atomic(path, overwrite) as draft:
        if suffix == ".parquet":
            _write_parquet(iter(pieces), draft)
        elif suffix == ".xlsx":
            draft.write_bytes(_workbook(pieces))
        else:
            opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
            with opener(draft, "wb") as file:
                for number, piece in enumerate(pieces):
                    if number == 0:
                        header = pd.DataFrame([[str(name) for name in piece.columns]])
                        file.write(_delimited(header, DELIMITERS[suffix]))
                    file.write(_delimited(piece, DELIMITERS[suffix]))


def table_suffix(path: Path) -> str:
    """Return the format that `path` asks for, so that a bad name is refused before any work."""
    name = path.name.lower()
    for suffix in (".csv", ".tsv", ".parquet", ".xlsx", ".csv.gz", ".tsv.gz"):
        if name.endswith(suffix):
            return suffix.removesuffix(".gz")
    raise TabtideError(
        f"Cannot write {path.name}: end it in .csv, .tsv, .csv.gz, .tsv.gz, .parquet or .xlsx."
    )


def escape_formulas(text: pa.Array) -> pa.Array:
    """Put an apostrophe before each cell that a spreadsheet would run."""
    coded = text.dictionary_encode()
    values = coded.dictionary
    is_harmless = pc.match_substring_regex(values, HARMLESS)
    is_formula = pc.and_not(pc.match_substring_regex(values, FORMULA), is_harmless)
    escaped = pc.binary_replace_slice(values, 0, 0, "'")
    return pc.if_else(is_formula, escaped, values).take(coded.indices)


def _delimited(frame: pd.DataFrame, delimiter: str) -> pa.Buffer:
    """Return the rows as text. Cells are quoted only if some cell needs it."""
    columns, needs_quotes = [], False
    for _, cells in frame.items():
        if cells.dtype.kind in "fiu":
            columns.append(pa.array(cells))
            continue
        text = pa.chunked_array(pa.array(as_text(cells))).combine_chunks()
        columns.append(escape_formulas(text))
        # A spreadsheet may split at another delimiter than the file's own.
        needs_quotes = needs_quotes or has(pc.unique(text), r'[,;\t"\r\n]')
    options = pyarrow.csv.WriteOptions(
        include_header=False,
        delimiter=delimiter,
        quoting_style="needed" if needs_quotes else "none",
    )
    content = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns, names=[""] * len(columns)), content, options)
    return content.getvalue()


def _write_parquet(pieces: Iterator[pd.DataFrame], path: Path) -> None:
    first = pa.Table.from_pandas(next(pieces), preserve_index=False)
    # A column that is empty in the first piece is taken for text.
    fields = [f.with_type(pa.string()) if pa.types.is_null(f.type) else f for f in first.schema]
    schema = pa.schema(fields, first.schema.metadata)
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        writer.write_table(first.cast(schema))
        for piece in pieces:
            writer.write_table(pa.Table.from_pandas(piece, preserve_index=False).cast(schema))


def _workbook(pieces: Iterable[pd.DataFrame]) -> bytes:
    """Build an xlsx file in memory, so that a full disk raises an ordinary `OSError` afterwards."""
    held, rows = [], 0
    for piece in pieces:
        held.append(piece)
        rows += len(piece)
        if rows > MAX_SHEET_ROWS:
            raise TabtideError(f"A sheet holds {MAX_SHEET_ROWS:,} rows. Write .csv or .parquet.")
    frame = pd.concat(held)
    for position, (name, cells) in enumerate(frame.items()):
        if cells.dtype.kind in "OU" and (as_text(cells).str.len() > MAX_SHEET_CHARACTERS).any():
            raise TabtideError(f"A cell of {name!r} is too long for a sheet. Write .csv.")
        # A sheet has no time zones, and its numbers have 15 digits.
        is_long = cells.dtype.kind in "iu" and (cells.astype(float).abs() >= 1e15).any()
        if is_long or isinstance(cells.dtype, pd.DatetimeTZDtype):
            frame.isetitem(position, as_text(cells))
    options = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    content = io.BytesIO()
    frame.to_excel(content, index=False, engine="xlsxwriter", engine_kwargs={"options": options})
    return content.getvalue()
