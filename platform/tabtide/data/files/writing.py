"""Write a table in the format that its file name asks for."""

import gzip
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tabtide.errors import TabtideError
from tabtide.storage import atomic

SEPARATORS = {".csv": ",", ".tsv": "\t"}
SHEET_ROWS = 1_048_575

# A spreadsheet runs a cell that starts like this. A signed number can do no harm, and nor can an
# id such as -Kx3f, which must come through unchanged.
FORMULA = r"^(?!(?:[+-]?[\d.,]*(?:[eE][+-]?\d+)?|[+\-@][\w-]*)\Z)(?=\s*[=+\-@]|[\t\r])"


def write_table(frame: pd.DataFrame, path: str | Path) -> None:
    """Write `frame` as CSV, TSV, Parquet or xlsx, whole or not at all."""
    write_pieces([frame], Path(path))


def write_pieces(pieces: Iterable[pd.DataFrame], path: Path) -> None:
    """`write_table`, for a table that comes in one or more pieces with the same columns."""
    suffix = table_suffix(path)
    with atomic(path) as draft:
        if suffix == ".parquet":
            _write_parquet(iter(pieces), draft)
        elif suffix == ".xlsx":
            _write_sheet(pd.concat(pieces), draft)
        else:
            opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
            with opener(draft, "wt", encoding="utf-8", newline="") as file:
                for number, piece in enumerate(pieces):
                    separator = SEPARATORS[suffix]
                    defuse(piece).to_csv(file, sep=separator, index=False, header=not number)


def table_suffix(path: Path) -> str:
    """Name the format that `path` asks for, so that a bad name is refused before any work."""
    name = path.name.lower()
    for suffix in (".csv", ".tsv", ".parquet", ".xlsx", ".csv.gz", ".tsv.gz"):
        if name.endswith(suffix):
            return suffix.removesuffix(".gz")
    raise TabtideError(
        f"Cannot write {path.name}: end it in .csv, .tsv, .csv.gz, .tsv.gz, .parquet or .xlsx."
    )


def defuse(frame: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before each header and text cell that a spreadsheet would run."""
    safe = frame.set_axis(_defused(frame.columns.to_series()), axis="columns")
    for position, kind in enumerate(frame.dtypes):
        if kind.kind == "O":
            safe.isetitem(position, _defused(frame.iloc[:, position]))
    return safe


def _defused(cells: pd.Series) -> pd.Series:
    cells = cells.astype(object)
    distinct = pd.Series([cell for cell in cells.unique() if isinstance(cell, str)], dtype=object)
    risky = cells.isin(distinct[distinct.str.contains(FORMULA).astype(bool)])
    return cells.mask(risky, "'" + cells[risky]) if risky.any() else cells


def _write_parquet(pieces: Iterator[pd.DataFrame], path: Path) -> None:
    first = pa.Table.from_pandas(next(pieces), preserve_index=False)
    with pq.ParquetWriter(path, first.schema) as file:
        file.write_table(first)
        for piece in pieces:
            file.write_table(pa.Table.from_pandas(piece, first.schema, preserve_index=False))


def _write_sheet(frame: pd.DataFrame, path: Path) -> None:
    if len(frame) > SHEET_ROWS:
        raise TabtideError(f"{len(frame):,} rows do not fit in a sheet. Write .csv or .parquet.")
    zoned = frame.select_dtypes("datetimetz").columns  # a sheet has no time zones
    whole = [name for name, cells in frame.items() if cells.dtype.kind in "iu"]
    long = [name for name in whole if (frame[name].astype(float).abs() >= 1e15).any()]  # 15 digits
    options = {"strings_to_formulas": False, "strings_to_urls": False}
    with path.open("wb") as file:
        frame.astype(dict.fromkeys([*zoned, *long], str)).to_excel(
            file, index=False, engine="xlsxwriter", engine_kwargs={"options": options}
        )
