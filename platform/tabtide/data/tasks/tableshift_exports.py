"""Any other TableShift task, through the `tableshift` package or from a folder it exported."""

import importlib
import json
from pathlib import Path

import pandas as pd

from tabtide.data.tasks.downloads import cache_folder
from tabtide.data.tasks.task import SPLITS, TARGET_SPLITS, Task
from tabtide.errors import TabtideError

PREFIX = "tableshift:"
READERS = {".csv": pd.read_csv, ".parquet": pd.read_parquet, ".arrow": pd.read_feather}


def load_tableshift(name: str, data: Path | None) -> Task:
    """Load `name` from its export in the data folder, or else through the package."""
    cache = (data or cache_folder()) / "tableshift"
    # An export's folder is the task's name followed by a description of its split.
    for split in ("", "domain_split_varname_*", "[!_]*gt[0-9-]*"):
        if exports := sorted(cache.glob(f"{name}{split}/info.json")):
            if len(exports) > 1:
                raise TabtideError(
                    f"{cache} holds {len(exports)} exports of {name!r}. "
                    "Name one in the spec: {table: FOLDER, split: tableshift}."
                )
            return load_export(PREFIX + name, exports[0].parent)
    return _load_with_package(name, cache)


def load_export(name: str, folder: Path) -> Task:
    """Read the shards that TableShift's `to_sharded` wrote; its pickle is never opened."""
    try:
        info = json.loads((folder / "info.json").read_text(encoding="utf-8"))
        splits = {split: _read_shards(folder / split) for split in info["splits"]}
        for split, frame in splits.items():
            if len(frame) != (expected := info[f"n_{split}"]):
                raise ValueError(f"{split} has {len(frame)} of its {expected} rows")
        keep = {*info["feature_names"], info["target"]}
        domain = info["domain_label_colname"]
    except (OSError, ValueError, KeyError) as error:
        raise TabtideError(f"{folder} is not a complete TableShift export: {error}") from error
    tables = {split: frame.loc[:, frame.columns.isin(keep)] for split, frame in splits.items()}
    domains = {split: frame[domain] for split, frame in splits.items() if domain}
    return _task(name, info["target"], tables, domains)


def _read_shards(folder: Path) -> pd.DataFrame:
    shards = sorted(path for path in folder.rglob("*") if path.suffix in READERS)
    if not shards:
        raise ValueError(f"{folder.name} has no shards")
    return pd.concat((READERS[path.suffix](path) for path in shards), ignore_index=True)


def _load_with_package(name: str, cache: Path) -> Task:
    try:
        package = importlib.import_module("tableshift")
    except ImportError as error:
        raise TabtideError(
            f"{PREFIX}{name} needs TableShift's export of it in {cache}, or the tableshift "
            f"package from https://github.com/mlfoundations/tableshift ({error})."
        ) from error
    try:
        dataset = package.get_dataset(name, cache_dir=str(cache))
    except Exception as error:  # it reports an absent file with an assertion, among others
        raise TabtideError(f"The tableshift package could not load {name!r}: {error}") from error
    tables, domains = {}, {}
    for split in dataset.splits:
        features, labels, _, domain = dataset.get_pandas(split)
        tables[split] = features.assign(**{dataset.target: labels}).sort_index()
        if domain is not None:
            domains[split] = domain.sort_index()
    return _task(PREFIX + name, dataset.target, tables, domains)


def _task(
    name: str, target: str, tables: dict[str, pd.DataFrame], domains: dict[str, pd.Series]
) -> Task:
    if "test" in tables:  # a task with no domain split
        tables["ood_test"] = tables.pop("test")
    return Task(
        name,
        target,
        {split: tables[split].reset_index(drop=True) for split in SPLITS if split in tables},
        domains={split: domains[split].to_numpy() for split in TARGET_SPLITS if split in domains},
    )
