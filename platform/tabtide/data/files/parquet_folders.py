"""A folder of Parquet shards as one table."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds

from tabtide.errors import TabtideError


def open_shards(folder: Path) -> ds.FileSystemDataset:
    """The shards in the order of their names, 2 before 10, with every column that any one has.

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


def _by_number(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]
