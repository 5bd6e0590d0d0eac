"""Read the tables that people have: files of many formats, and other libraries' frames."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Collection
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import field_validator

from tabtide.arguments import Strict
from tabtide.data.dates import Order
from tabtide.data.files import origin
from tabtide.data.files.cells import sheet_grids, text_grid
from tabtide.data.files.header_row import find_sheet, find_table, typed_frame
from tabtide.data.headers import squeeze
from tabtide.data.numbers import Mark
from tabtide.errors import TabtideError, listing

DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
    ".zst": lambda content: pa.input_stream(pa.py_buffer(content), compression="zstd").read(),
}
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")


class Dialect(Strict):
    """What a file may leave open, and its user can say."""

    encoding: str | None = None
    sheet: str | None = None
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
    """Read CSV, TSV, Parquet or xlsx, compressed or not, or a folder of Parquet shards.

    Args:
        path: The file. Its columns of numbers come typed, and its dates stay as written.
        text: Columns to take verbatim, such as ids.
        **dialect: Where the file is ambiguous: `encoding`, `sheet`, `decimal` ("." or ","),
            and `dates` ("day-first" or "month-first").
    """
    path = Path(path).expanduser()
    given = Dialect.parse(dialect, "the reader's options")
    if not path.exists():
        raise TabtideError(f"{path} does not exist.")
    try:
        frame = _read(path, {squeeze(name) for name in text}, given)
    except TabtideError as error:
        raise TabtideError(f"In {path.name}, {error}") from error
    except MemoryError:
        raise
    except Exception as error:  # each format's library has its own errors for a damaged file
        raise TabtideError(f"{path.name} cannot be read: {error}") from error
    told = {origin.FILE: path.name, origin.DECIMAL: given.decimal, origin.DATES: given.dates}
    frame.attrs.update({key: value for key, value in told.items() if value})
    return frame


def read_like(first: pd.DataFrame, path: str | Path, dialect: Dialect) -> pd.DataFrame:
    """Read more rows of a table, and keep as text what was text in the first ones."""
    text = [str(name) for name, cells in first.items() if pd.api.types.is_string_dtype(cells.dtype)]
    return read_table(path, text=text, **dialect.model_dump())


def as_frame(table: Any, text: Collection[str] = ()) -> pd.DataFrame:
    """Take a pandas, Polars or Arrow table, a matrix, records or a path as a DataFrame."""
    if isinstance(table, pd.DataFrame):
        if table.columns.nlevels > 1:
            raise TabtideError(
                "The table has several levels of headers. Give each column one name."
            )
        return table
    if isinstance(table, dict) and all(map(pd.api.types.is_scalar, table.values())):
        return pd.DataFrame([table])
    if isinstance(table, str | Path):
        return read_table(table, text=text)
    if isinstance(table, dict | list) or (isinstance(table, np.ndarray) and table.dtype.names):
        return pd.DataFrame(table)
    if isinstance(table, np.ndarray) and table.ndim == 2:
        frame = pd.DataFrame(table).infer_objects()
        frame.attrs[origin.UNNAMED_COLUMNS] = table.shape[1]
        return frame
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "columns"):
        return pa.table(table).to_pandas(date_as_object=False)
    shape = f" of shape {table.shape}" if hasattr(table, "shape") else ""
    raise TabtideError(
        "Expected a table with rows and columns (pandas, Polars, Arrow or a 2-D array), "
        f"and got a {type(table).__name__}{shape}."
    )


def _read(path: Path, text: set[str], dialect: Dialect) -> pd.DataFrame:
    if path.is_dir():
        from tabtide.data.files.parquet_folders import open_shards

        return parquet_frame(open_shards(path).to_table(), text)
    if path.suffix.lower() in PARQUET:
        return _read_parquet(path, text)
    name, content = _unpack(PurePath(path.name.lower()), path.read_bytes())
    if name.suffix in PARQUET:
        return _read_parquet(pa.BufferReader(content), text)
    if name.suffix in WORKBOOKS:
        grid = find_sheet(sheet_grids(content), dialect.sheet)
    else:
        grid = text_grid(content, dialect.encoding)
    return typed_frame(find_table(grid), text, dialect.decimal)


def _unpack(name: PurePath, content: bytes) -> tuple[PurePath, bytes]:
    if name.suffix in DECOMPRESSORS:
        return PurePath(name.stem), DECOMPRESSORS[name.suffix](content)
    if name.suffix != ".zip":
        return name, content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        files = [file.filename for file in archive.infolist() if not file.is_dir()]
        files = [file for file in files if not PurePath(file).name.startswith(".")]
        if len(files) != 1:
            raise TabtideError(f"it holds {len(files)} files ({listing(files)}). Unpack the table.")
        return PurePath(files[0].lower()), archive.read(files[0])


def _read_parquet(source: Any, text: set[str]) -> pd.DataFrame:
    import pyarrow.parquet as pq

    return parquet_frame(pq.read_table(source), text)


def parquet_frame(table: pa.Table, text: Collection[str] = ()) -> pd.DataFrame:
    """Rows from Parquet as a DataFrame. The columns in `text` keep their type despite gaps."""
    text = {squeeze(name) for name in text}
    if not table.num_columns:
        raise TabtideError("it holds no Parquet table.")
    frame = table.to_pandas(date_as_object=False)
    frame = frame.reset_index(drop=not any(frame.index.names))
    for name in table.column_names:
        kind = table[name].type
        if squeeze(name) in text and (pa.types.is_integer(kind) or pa.types.is_decimal(kind)):
            frame[name] = pd.arrays.ArrowExtensionArray(table[name])
    frame.attrs = {origin.SKIPPED: ""}
    return frame
