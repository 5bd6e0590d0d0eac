"""Shuffles a table that is too large for memory into windows, which training takes in turn."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from tabtide.data.files import origin
from tabtide.data.files.parquet_folders import open_shards, parquet_frame
from tabtide.data.files.reading import read_table
from tabtide.data.headers import find_header
from tabtide.errors import TabtideError

WINDOW_ROWS = 65_536
"""About the rows of one epoch."""
MAX_CLASSES = 1000
"""A target with more values than this is taken for a quantity, which has no classes to track."""


@dataclass
class Windows(Sequence[pd.DataFrame]):
    """Random parts of a table, each in an Arrow file that is read when it is needed."""

    paths: list[Path]
    read_bytes: Callable[[Path], bytes] = Path.read_bytes
    """Workers on other machines are given a function that fetches the file."""

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: Any) -> Any:
        content = self.read_bytes(self.paths[number])
        return parquet_frame(pa.ipc.open_stream(content).read_all())


@contextmanager
def shuffled(
    folder: Path, target: str, seed: int, epochs: int
) -> Iterator[tuple[pd.DataFrame, Sequence[pd.DataFrame]]]:
    """Split a folder's rows at random, in one pass, and yield the first window and the others.

    The first window has every class. Windows that `epochs` epochs would never reach are not kept.
    """
    shards = open_shards(folder)
    target = find_header(parquet_frame(shards.schema.empty_table()), target, "target column")
    count = math.ceil(shards.count_rows() / WINDOW_ROWS)
    if count < 2:
        yield read_table(folder), ()
        return
    rng = np.random.default_rng(seed)
    classes: set[Any] = set()
    with TemporaryDirectory(prefix="tabtide-") as scratch:
        paths = [Path(scratch, f"{number}.arrows") for number in range(min(count, epochs))]
        with ExitStack() as stack:
            files = [stack.enter_context(pa.ipc.new_stream(path, shards.schema)) for path in paths]
            for batch in _batches(shards):
                window_of_row = rng.integers(count, size=len(batch))
                window_of_row[_first_rows_of_new_classes(batch[target].to_pandas(), classes)] = 0
                for number, file in enumerate(files):
                    file.write_batch(batch.take(np.flatnonzero(window_of_row == number)))
        first = Windows(paths)[0]
        first.attrs = {origin.FILE: folder.name}
        yield first, Windows(paths[1:])


def _batches(shards: ds.FileSystemDataset) -> Iterator[pa.RecordBatch]:
    """The rows in order, one row group at a time, so that pyarrow does not read far ahead."""
    for shard in shards.get_fragments():
        try:
            for group in shard.split_by_row_group():
                yield from group.to_batches(shards.schema, batch_size=WINDOW_ROWS)
        except (OSError, pa.ArrowException) as error:
            raise TabtideError(f"{shard.path} cannot be read: {error}") from None


def _first_rows_of_new_classes(labels: pd.Series, classes: set[Any]) -> list[int]:
    """The position of the first row of each class that is not in `classes`, which gains them."""
    first_rows = labels.dropna().drop_duplicates()
    if len(first_rows) >= MAX_CLASSES:
        return []
    new = first_rows[~first_rows.isin(classes)].iloc[: MAX_CLASSES - len(classes)]
    classes.update(new)
    return new.index.tolist()
