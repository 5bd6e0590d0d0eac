"""Read the tables that people have: files of many formats, and other libraries' frames."""

import codecs
import io
import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import field_validator

from tabtide.arguments import Strict
from tabtide.data.dates import Order
from tabtide.data.files import limits, origin
from tabtide.data.files.column_types import typed_frames
from tabtide.data.files.compression import unpacked
from tabtide.data.files.data_rows import data_blocks
from tabtide.data.files.delimited import DelimitedText
from tabtide.data.files.header_row import read_header
from tabtide.data.files.parquet_folders import arrow_frame, parquet_frame, parquet_tables
from tabtide.data.files.workbooks import Sheet, open_sheet
from tabtide.data.headers import squeeze
from tabtide.data.numbers import Mark
from tabtide.errors import TabtideError

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
FEATHER = (".feather", ".arrow", ".ipc")
JSON = (".jsonl", ".ndjson", ".json")
STATISTICAL: dict[str, Callable[[Path], pd.DataFrame]] = {
    ".dta": pd.read_stata,
    ".sav": pd.read_spss,
    ".sas7bdat": lambda path: pd.read_sas(path, encoding="infer"),
    # pandas reads a zero in this format as the smallest number that the format has.
    ".xpt": lambda path: pd.read_sas(path, encoding="latin-1").replace(2.0**-260, 0.0),
}
OTHER_TEXT_FORMATS = (".arff", ".xml", ".html", ".htm", ".yaml", ".yml", ".md", ".pdf", ".sql")
_OTHER_FORMAT = (
    "the format is not one that tabtide reads. It reads CSV, TSV, xlsx, xls, ods, Parquet, "
    "Feather, JSON Lines, Stata, SAS and SPSS."
)


class Dialect(Strict):
    """What a file may leave open, and its user can say."""

    encoding: str | None = None
    sheet: str | None = None
    header: bool | None = None
    decimal: Mark | None = None
    dates: Order | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name
        except LookupError:
            raise TabtideError(f"{name!r} is not an encoding. Try cp1252 or shift_jis.") from None


def read_table(path: str | Path, *, text: Collection[str] = (), **dialect: Any) -> pd.DataFrame:
    """Read a table from a file, compressed or not, or from a folder of Parquet shards.

    Args:
        path: CSV, TSV, a workbook, Parquet, Feather, JSON Lines, Stata, SAS or SPSS. Columns of
            numbers come typed, and dates in text stay as they were written.
        text: Columns to take verbatim, such as ids.
        **dialect: Where the file is ambiguous: `encoding`, `sheet`, `header` (True or False),
            `decimal` ("." or ","), and `dates` ("day-first" or "month-first").
    """
    (frame,) = read_pieces(path, None, text=text, **dialect)
    return frame


def read_pieces(
    path: str | Path, rows: int | None = 65_536, *, text: Collection[str] = (), **dialect: Any
) -> Iterator[pd.DataFrame]:
    """Read a table as `read_table` does, in one or more pieces whose indexes run on.

    Each piece but the last has exactly `rows` rows. For text files and Parquet, the memory that
    this takes does not grow with the file.
    """
    path = Path(path).expanduser()
    given = Dialect.parse(dialect, "the reader's options")
    if not path.exists():
        raise TabtideError(f"{path} does not exist.")
    try:
        with unpacked(path) as file:
            if rows is None:
                limits.check_limit(file.stat().st_size, limits.MAX_WHOLE_FILE_BYTES, "bytes")
            for frame in _read(file, rows, {squeeze(str(name)) for name in text}, given):
                frame.attrs[origin.FILE] = path.name
                if given.decimal:
                    frame.attrs[origin.DECIMAL] = given.decimal
                if given.dates:
                    frame.attrs[origin.DATES] = given.dates
                yield frame
    except TabtideError as error:
        raise TabtideError(f"In {path.name}, {error}") from error
    except MemoryError:
        raise
    except Exception as error:  # Each format's library has its own errors for a damaged file.
        raise TabtideError(f"{path.name} cannot be read: {str(error)[:300]}") from error


def read_like(first: pd.DataFrame, path: str | Path, dialect: Dialect) -> pd.DataFrame:
    """Read more rows of a table, and keep as text what was text in the first ones."""
    text = [str(name) for name, cells in first.items() if pd.api.types.is_string_dtype(cells.dtype)]
    return read_table(path, text=text, **dialect.model_dump())


def as_frame(table: Any, text: Collection[str] = ()) -> pd.DataFrame:
    """Convert a pandas, Polars or Arrow table, a matrix, records or a path to a DataFrame."""
    if isinstance(table, pd.DataFrame):
        if table.columns.nlevels > 1:
            raise TabtideError("The table has several levels of headers. Give each column one.")
        return table
    if isinstance(table, str | Path):
        return read_table(table, text=text)
    if isinstance(table, pd.Series):
        return table.to_frame().T.infer_objects()
    if isinstance(table, dict) and all(map(pd.api.types.is_scalar, table.values())):
        return pd.DataFrame([table])
    if isinstance(table, dict | list) or (isinstance(table, np.ndarray) and table.dtype.names):
        return pd.DataFrame(table)
    if hasattr(table, "toarray"):  # one of SciPy's sparse matrices
        table = table.toarray()
    if isinstance(table, np.ndarray) and table.ndim == 2:
        frame = pd.DataFrame(table).infer_objects()
        frame.attrs[origin.UNNAMED_COLUMNS] = table.shape[1]
        return frame
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "columns"):
        return arrow_frame(pa.table(table))
    shape = f" of shape {table.shape}" if hasattr(table, "shape") else ""
    raise TabtideError(
        "Expected a table with rows and columns (pandas, Polars, Arrow or a 2-D array), "
        f"and got a {type(table).__name__}{shape}."
    )


def _read(path: Path, rows: int | None, text: set[str], dialect: Dialect) -> Iterator[pd.DataFrame]:
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in PARQUET:
        tables = _regroup(parquet_tables(path, is_whole=rows is None), rows)
        yield from _numbered(parquet_frame(table, text) for table in tables)
    elif suffix in (*FEATHER, *JSON, *STATISTICAL):
        frame = _read_whole(path, text)
        step = rows or max(len(frame), 1)
        yield from _numbered(frame[i : i + step] for i in range(0, max(len(frame), 1), step))
    elif suffix in WORKBOOKS:
        sheet = open_sheet(path, dialect.sheet, dialect.decimal)
        yield from _read_cells(sheet, rows, text, dialect)
    else:
        with path.open("rb") as file:
            start = file.peek(1024)[:1024]
            encoding = dialect.encoding or json.detect_encoding(start)
            if suffix in OTHER_TEXT_FORMATS or start.decode(encoding, "ignore").count("\0") > 4:
                raise TabtideError(_OTHER_FORMAT)
            lines = DelimitedText(io.TextIOWrapper(file, encoding, "surrogateescape", newline=""))
            yield from _read_cells(lines, rows, text, dialect)


def _read_whole(path: Path, text: set[str]) -> pd.DataFrame:
    """Read one of the formats that are not read in pieces."""
    suffix = path.suffix.lower()
    if suffix in STATISTICAL:
        return STATISTICAL[suffix](path)
    if suffix in FEATHER:
        return parquet_frame(pa.ipc.open_file(path).read_all(), text)
    content = path.read_bytes().decode("utf-8-sig").strip()
    if content.startswith("["):
        records = json.loads(content)
    else:
        records = [json.loads(line) for line in content.split("\n") if line.strip()]
    if not all(isinstance(record, dict) for record in records):
        raise TabtideError("each row must be a JSON object.")
    frame = pd.DataFrame(records)
    for name in frame.columns:
        if squeeze(name) in text:  # A gap would turn long ids into rounded floats.
            frame[name] = pd.Series([record.get(name) for record in records], dtype=object)
    return frame


def _read_cells(
    source: DelimitedText | Sheet, rows: int | None, text: set[str], dialect: Dialect
) -> Iterator[pd.DataFrame]:
    header = read_header(source.head, dialect.header)
    blocks = _regroup(data_blocks(header, source.blocks(header.names)), rows)
    decimal = dialect.decimal or source.decimal
    return typed_frames(blocks, header.names, text, decimal, source.delimiter)


def _regroup(tables: Iterable[pa.Table], rows: int | None) -> Iterator[pa.Table]:
    """Cut and join tables into pieces of `rows` rows, or into one."""
    held: list[pa.Table] = []
    count = 0
    for table in tables:
        held.append(table)
        count += len(table)
        while count > (rows or math.inf):
            joined = pa.concat_tables(held)
            yield joined[:rows]
            held = [joined[rows:]]
            count = len(held[0])
    yield pa.concat_tables(held)


def _numbered(frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Give pieces indexes that run on from one to the next."""
    start = 0
    for frame in frames:
        limits.check_limit(frame.shape[1], limits.MAX_COLUMNS, "columns")
        frame.index = pd.RangeIndex(start, start + len(frame))
        frame.attrs = {origin.ROW_OFFSETS: "0:1"}
        start += len(frame)
        yield frame
