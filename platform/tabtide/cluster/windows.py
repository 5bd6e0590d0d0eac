"""Shuffles a table that is too large for memory into windows, which training takes in turn."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import ray

from tabtide.cluster import shards
from tabtide.cluster.connection import beside_driver, connect
from tabtide.data.files import origin
from tabtide.data.files.parquet_folders import open_shards
from tabtide.data.files.reading import parquet_frame, read_table
from tabtide.data.headers import find_header

WINDOW_ROWS = 65_536
"""About the rows of one epoch."""
MAX_CLASSES = 1000
"""A target with more values is a quantity, or at least has no class to keep track of."""


@dataclass
class Windows(Sequence[pd.DataFrame]):
    """Files on the driver's node, which a worker on any node can ask for."""

    paths: list[Path]
    place: dict[str, Any]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: Any) -> Any:
        fetch = ray.remote(num_cpus=0, **self.place)(Path.read_bytes)
        return _frame(ray.get(fetch.remote(self.paths[number])))


@contextmanager
def shuffled(
    folder: Path, target: str, seed: int, epochs: int, cpus: int
) -> Iterator[tuple[pd.DataFrame, Windows]]:
    """Deal a folder's rows out at random, in one pass, and yield the first window and the rest.

    Windows that `epochs` epochs would never reach are not kept. Ray is connected meanwhile.
    """
    whole = open_shards(folder)
    target = find_header(parquet_frame(whole.schema.empty_table()), target, "target column")
    if (count := math.ceil(whole.count_rows() / WINDOW_ROWS)) < 2:
        yield read_table(folder), Windows([], {})
        return
    rng, classes = np.random.default_rng(seed), set[Any]()
    with connect(cpus=cpus), TemporaryDirectory(prefix="tabtide-") as scratch:
        paths = [Path(scratch, f"{number}.arrows") for number in range(min(count, epochs))]
        with ExitStack() as stack:
            files = [stack.enter_context(pa.ipc.new_stream(p, whole.schema)) for p in paths]
            for table in shards.tables(folder, WINDOW_ROWS):
                numbers = rng.integers(count, size=len(table))
                numbers[_newcomers(table[target].to_pandas(), classes)] = 0
                table = table.combine_chunks()
                for number, file in enumerate(files):
                    file.write_table(table.take(np.flatnonzero(numbers == number)))
        first = _frame(paths[0].read_bytes())
        first.attrs = {origin.FILE: folder.name}
        yield first, Windows(paths[1:], beside_driver())


def _newcomers(labels: pd.Series, classes: set[Any]) -> list[int]:
    """The first row of each class not seen so far, which the first window has to have."""
    firsts = labels.dropna().drop_duplicates()
    new = firsts[~firsts.isin(classes)].iloc[: MAX_CLASSES - len(classes)]
    classes.update(new)
    return new.index.tolist() if len(firsts) < MAX_CLASSES else []


def _frame(content: bytes) -> pd.DataFrame:
    return parquet_frame(pa.ipc.open_stream(content).read_all())
