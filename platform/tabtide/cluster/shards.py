"""Streams a folder of Parquet shards through Ray Data, in order and in bounded memory."""

import logging
import time
from collections.abc import Collection, Iterator
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import ray.data
from ray.data._internal.execution.execution_callback import ExecutionCallback
from ray.data.block import BlockMetadata

from tabtide.cluster.connection import beside_driver, connect
from tabtide.data.files import origin
from tabtide.data.files.parquet_folders import open_shards
from tabtide.data.files.reading import parquet_frame
from tabtide.errors import TabtideError

PIECE_ROWS = 16_384
BLOCK_BYTES = 8 * 2**20
BUFFER_BYTES = 8 * BLOCK_BYTES
"""How far the readers may run ahead."""


def stream(
    folder: str | PathLike[str], rows: int = PIECE_ROWS, text: Collection[str] = ()
) -> Iterator[pd.DataFrame]:
    """Yield a folder's table in pieces of `rows` rows, indexed by their place in the whole.

    The columns in `text` come verbatim, as with `read_table`.
    """
    folder, start = Path(folder).expanduser(), 0
    with connect():
        for table in tables(folder, rows):
            frame = parquet_frame(table, text)
            for name in frame.columns[frame.dtypes.map(pd.api.types.is_object_dtype)]:
                if table[name].null_count == len(table):  # so that every piece has the same types
                    frame[name] = pd.arrays.ArrowExtensionArray(table[name])
            frame.index += start
            frame.attrs[origin.FILE] = folder.name
            start += len(frame)
            yield frame


def tables(folder: Path, rows: int) -> Iterator[pa.Table]:
    """`stream`, as Arrow tables. Ray must be connected."""
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    shards = open_shards(folder.resolve())
    if not shards.count_rows():
        yield shards.schema.empty_table()
        return
    # Only the driver's node is sure to see the folder, and its CPUs may all be spoken for.
    dataset = ray.data.read_datasource(
        _Shards(shards), num_cpus=0, concurrency=1, override_num_blocks=1, **beside_driver()
    )
    context = dataset.context
    context.enable_progress_bars, context.target_max_block_size = False, BLOCK_BYTES
    context.custom_execution_callback_classes.append(_Pause)
    context.execution_options.preserve_order = True
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
        object_store_memory=BUFFER_BYTES
    )
    for table in dataset.iter_batches(batch_size=rows, batch_format="pyarrow"):
        yield table.replace_schema_metadata(shards.schema.metadata)


class _Pause(ExecutionCallback):
    """While the readers are ahead, Ray Data's thread would spin, and starve this one of the GIL."""

    def on_execution_step(self, executor: Any) -> None:
        time.sleep(0.03)


class _Shards(ray.data.Datasource):
    """A task for each shard. `read_parquet` packs row groups by their size, out of their order."""

    def __init__(self, shards: Any) -> None:
        super().__init__()
        self.shards = shards

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [
            ray.data.ReadTask(partial(_read, shard, self.shards.schema), unknown)
            for shard in self.shards.get_fragments()
        ]


def _read(shard: Any, schema: pa.Schema) -> Iterator[pa.Table]:
    try:
        for group in shard.split_by_row_group():
            for batch in group.to_batches(schema, batch_size=PIECE_ROWS, use_threads=False):
                yield pa.table(batch)
    except (OSError, pa.ArrowException) as error:
        raise TabtideError(f"{shard.path} cannot be read: {error}") from None
