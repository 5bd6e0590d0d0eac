"""Streams a folder of Parquet shards, under the name that the manual shows. It needs no Ray."""

from collections.abc import Collection, Iterator
from os import PathLike
from pathlib import Path

import pandas as pd

from tabtide.data.files.reading import read_pieces


def stream(
    folder: str | PathLike[str], rows: int = 16_384, text: Collection[str] = ()
) -> Iterator[pd.DataFrame]:
    """Yield a folder's table in pieces of `rows` rows, with the columns in `text` verbatim."""
    return read_pieces(Path(folder), rows, text=text)
