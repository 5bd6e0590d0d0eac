"""Read a Parquet file, or a folder of Parquet shards, as one table."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from tabtide.data.files import limits, origin
from tabtide.data.headers import squeeze
from tabtide.errors import TabtideError


def open_shards(folder: Path) -> ds.FileSystemDataset:
    """Open the shards in the order of their names, 2 before 10, with all their columns.

    A subfolder named like `year=2021` adds that column. No row is read yet.
    """
    try:
        files = sorted(ds.dataset(folder, pa.schema([])).files, key=_by_number)
        if not files:
            raise TabtideError(f"{folder} holds no Parquet table.")
        shards = ds.dataset(files, partitioning="hive", partition_base_dir=str(folder))
        schemas = [shards.schema, *(shard.physical_schema for shard in shards.get_fragments())]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        return ds.dataset(files, schema, partitioning="hive", partition_base_dir=str(folder))
    except (OSError, pa.ArrowException) as error:
        raise TabtideError(f"{folder} cannot be read as Parquet shards: {error}") from None


def parquet_tables(path: Path, is_whole: bool) -> Iterator[pa.Table]:
    """Read a file or a folder: in one table if `is_whole`, and otherwise in many small ones."""
    dataset = open_shards(path) if path.is_dir() else ds.dataset(path, format="parquet")
    if is_whole:
        cells = dataset.count_rows() * len(dataset.schema)
        limits.check_limit(cells, limits.MAX_WHOLE_TABLE_CELLS, "cells")
        yield dataset.to_table()
        return
    yield dataset.schema.empty_table()
    # A dataset's own scanner reads ahead of a slow consumer, and its memory grows.
    for shard in dataset.get_fragments():
        partition = ds.get_partition_keys(shard.partition_expression)
        with pq.ParquetFile(shard.path, buffer_size=1 << 16, pre_buffer=False) as file:
            for batch in file.iter_batches(16_384, use_threads=False):
                columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                for name in set(dataset.schema.names) - set(columns):
                    columns[name] = pa.repeat(partition.get(name), len(batch))
                yield pa.table(columns).select(dataset.schema.names).cast(dataset.schema)


def parquet_frame(table: pa.Table, text: Collection[str] = ()) -> pd.DataFrame:
    """Convert rows from Parquet. The columns in `text` keep their type in spite of gaps."""
    text = {squeeze(name) for name in text}
    if not table.num_columns:
        raise TabtideError("it holds no Parquet table.")
    frame = arrow_frame(table)
    frame = frame.reset_index(drop=not any(frame.index.names))
    for name in table.column_names:
        kind = table[name].type
        if squeeze(name) in text and (pa.types.is_integer(kind) or pa.types.is_decimal(kind)):
            frame[name] = pd.arrays.ArrowExtensionArray(table[name])
    frame.attrs = {origin.ROW_OFFSETS: "0:1"}
    return frame


def arrow_frame(table: pa.Table) -> pd.DataFrame:
    """Convert an Arrow table. Before version 23, pyarrow refuses Polars' unsigned level codes."""
    for position, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            kind = pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered)
            table = table.set_column(position, field.with_type(kind), table[position].cast(kind))
    return table.to_pandas(date_as_object=False)


def _by_number(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]
