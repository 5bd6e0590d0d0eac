"""Read the tables that people have: files of many formats, and other libraries' frames."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Collection
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabtide.data.notation import Mark, Spelling, has, spelling
from tabtide.errors import TabtideError, listing

DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
    ".zst": lambda content: pa.input_stream(pa.py_buffer(content), compression="zstd").read(),
}
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
# Zeros in front, or more digits than a float holds: a code, which a number would not give back.
CODE = r"^0\d+$|^\d{16,}$"


def read_table(path: str | Path, *, text: Collection[str] = ()) -> pd.DataFrame:
    """Read CSV, TSV, Parquet or xlsx, compressed or not, or a folder of Parquet shards.

    Numbers come typed, dates stay as written, and the columns named in `text` come verbatim.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise TabtideError(f"{path} does not exist.")
    try:
        frame = _read(path, {squeeze(name) for name in text})
    except TabtideError as error:
        raise TabtideError(f"{path.name}: {error}") from error
    except MemoryError:
        raise
    except Exception as error:  # each format's library has its own errors for a damaged file
        raise TabtideError(f"{path.name} cannot be read: {error}") from error
    frame.attrs["source"] = path.name
    return frame


def as_frame(table: Any) -> pd.DataFrame:
    """Take a pandas, Polars or Arrow table, a matrix, records or a path as a DataFrame."""
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, str | Path):
        return read_table(table)
    if isinstance(table, dict | list) or (isinstance(table, np.ndarray) and table.dtype.names):
        return pd.DataFrame(table)
    if isinstance(table, np.ndarray) and table.ndim == 2:
        return pd.DataFrame(table).infer_objects()
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "columns"):
        return pa.table(table).to_pandas(date_as_object=False)
    shape = f" of shape {table.shape}" if hasattr(table, "shape") else ""
    raise TabtideError(
        "Expected a table with rows and columns (pandas, Polars, Arrow or a 2-D array), "
        f"and got a {type(table).__name__}{shape}."
    )


def squeeze(header: str) -> str:
    """What is left of a header without case, spaces and underscores."""
    return re.sub(r"[\s_\ufeff\u200b]", "", header.casefold())


def _read(path: Path, text: set[str]) -> pd.DataFrame:
    # Imported here, so that a program that only passes frames never loads DuckDB.
    from tabtide.data.grids import sheet_grids, text_grid
    from tabtide.data.layout import find_table

    if path.is_dir() or path.suffix.lower() in PARQUET:
        return _read_parquet(path, text)
    name, content = _unpack(PurePath(path.name.lower()), path.read_bytes())
    if name.suffix in PARQUET:
        return _read_parquet(pa.BufferReader(content), text)
    grid = _data_sheet(sheet_grids(content)) if name.suffix in WORKBOOKS else text_grid(content)
    columns, rows = find_table(grid)
    if grid.delimiter and "\ufffd".encode() not in content:
        _refuse_undecoded(columns, rows)
    frame = pa.table(_typed(columns, rows, text, grid.delimiter)).to_pandas()
    skipped = np.setdiff1d(np.arange(rows.max(initial=0)), rows, assume_unique=True)
    # Text, because pandas copies `attrs` deeply at every step and writes them into Parquet.
    frame.attrs["skipped"] = " ".join(map(str, skipped))
    return frame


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

    table = pq.read_table(source)
    if not table.num_columns:
        raise TabtideError("it holds no Parquet table.")
    frame = table.to_pandas(date_as_object=False)
    frame = frame.reset_index(drop=not any(frame.index.names))
    for name in table.column_names:
        if squeeze(name) in text and pa.types.is_integer(table[name].type):
            frame[name] = pd.arrays.ArrowExtensionArray(table[name])  # whole even with gaps
    frame.attrs.clear()
    return frame


def _data_sheet(grids: dict[str, Any]) -> Any:
    """Take the largest sheet, unless another has the same header and so may hold more rows."""
    from tabtide.data.layout import find_table

    tables = {name: grid for name, grid in grids.items() if grid.columns}
    if not tables:
        raise TabtideError("the file is empty.")
    largest = max(tables, key=lambda name: sum(map(len, tables[name].columns)))
    headers = {}
    for name, grid in tables.items():
        try:
            headers[name] = set(find_table(grid).columns)
        except TabtideError:
            headers[name] = {name}
    if len(alike := [name for name in tables if headers[name] == headers[largest]]) > 1:
        raise TabtideError(f"the sheets {listing(alike)} have the same columns. Save one alone.")
    return tables[largest]


def _refuse_undecoded(columns: dict[str, pa.Array], rows: np.ndarray) -> None:
    for name, cells in columns.items():
        position = pc.index(pc.match_substring(cells, "\ufffd"), True).as_py()
        if "\ufffd" in name or position >= 0:
            where = "the header" if position < 0 else f"row {rows[position] + 1}"
            raise TabtideError(
                f"column {name!r}, {where}: the text is in an unknown encoding. "
                'Save the file as UTF-8 ("CSV UTF-8" in Excel).'
            )


def _typed(
    columns: dict[str, pa.Array], rows: np.ndarray, text: set[str], delimiter: str
) -> dict[str, pa.Array]:
    """Turn the columns that hold only numbers into numbers."""
    typed = {name: pc.if_else(pc.equal(c, ""), None, c) for name, c in columns.items()}
    coded = {name: c.dictionary_encode() for name, c in typed.items() if squeeze(name) not in text}
    spelled = {name: spelling(cells.dictionary) for name, cells in coded.items()}
    spelled = {name: each for name, each in spelled.items() if _are_numbers(each)}
    # 1,234 and 1.234 are read by the mark that the file's other numbers use.
    shown = {each.marks[0] for each in spelled.values() if len(each.marks) == 1}
    for name, each in spelled.items():
        mark = _decimal_mark(each, shown, delimiter) if each.ambiguous else each.marks[0]
        if mark is not None:
            typed[name] = each.values(mark).take(coded[name].indices)
        elif not has(each.text, ","):  # with a comma it stays text, for the schema to refuse
            position = pc.index(pc.match_substring(typed[name], "."), True).as_py()
            raise TabtideError(
                f"column {name!r}, row {rows[position] + 1}: the point in {typed[name][position]} "
                "may mark decimals or thousands. Remove thousands separators, or save the file "
                "with commas between its cells."
            )
    return typed


def _are_numbers(cells: Spelling) -> bool:
    return bool(cells.marks) and has(cells.text, ".") and not has(cells.text, CODE)


def _decimal_mark(cells: Spelling, shown: set[Mark], delimiter: str) -> Mark | None:
    commas = has(cells.text, ",")
    if not commas and delimiter in ("", ","):
        return "."
    if len(shown) == 1:
        return next(iter(shown))
    return None if commas or delimiter == ";" else "."
