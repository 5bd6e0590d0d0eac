"""A task: a table divided into source and target splits."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabtide.data.files.origin import DATES, DECIMAL
from tabtide.data.splits import peel, row_hashes, twin_groups
from tabtide.errors import TabtideError

SPLITS = ("train", "validation", "id_test", "ood_validation", "ood_test")
TARGET_SPLITS = ("ood_validation", "ood_test")
TABLESHIFT_SEED = 264738
FEWEST_ROWS = 10


@dataclass(frozen=True, eq=False)
class Task:
    """Rows to train on and rows to deploy on, with the settings that training needs.

    Each split holds the features and the target, in the table's own row order. `domains` gives,
    for each target split, the value that the split's column had in each row.
    """

    name: str
    target: str
    splits: dict[str, pd.DataFrame]
    options: dict[str, Any] = field(default_factory=dict)
    domains: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        """Hash everything that a result depends on, which leaves out the name."""
        content = hashlib.sha256(json.dumps([self.target, self.options], sort_keys=True).encode())
        tables = self.splits | {
            f"{split} domains": pd.DataFrame({"domain": values})
            for split, values in self.domains.items()
        }
        for split, frame in sorted(tables.items()):
            content.update(json.dumps([split, len(frame), *map(str, frame.columns)]).encode())
            content.update(row_hashes(frame).tobytes())
            content.update("".join(frame.attrs.get(key, "") for key in (DECIMAL, DATES)).encode())
        return content.hexdigest()


@dataclass(frozen=True)
class CatalogueEntry:
    """A task in the catalogue: one line about it, and how to load it from a data folder."""

    summary: str
    load: Callable[[Path | None], Task]

    @classmethod
    def of_plugin(cls, plugin: EntryPoint) -> "CatalogueEntry":
        """The entry for another package's function, which is imported on first use."""
        return cls(f"From {plugin.module}.", lambda data: plugin.load()(data))


def shift_task(
    name: str,
    frame: pd.DataFrame,
    target: str,
    deployed: pd.Series | np.ndarray,
    *,
    domain: str | None = None,
    categories: list[str] | None = None,
    twins_together: bool = True,
) -> Task:
    """Split as TableShift does: source rows 80/10/10, and the `deployed` rows 90/10."""
    deployed = np.asarray(deployed, dtype=bool)
    ignored = [target] if domain is None else [target, domain]
    splits = five_splits(
        name, frame[~deployed], frame[deployed], ignored if twins_together else None
    )
    options: dict[str, Any] = {"task": "classification"}
    if categories:
        options["types"] = dict.fromkeys(categories, "category")
    domains = {}
    if domain is not None:
        domains = {split: splits[split][domain].to_numpy() for split in TARGET_SPLITS}
        splits = {split: rows.drop(columns=domain) for split, rows in splits.items()}
    splits = {split: rows.reset_index(drop=True) for split, rows in splits.items()}
    return Task(name, target, splits, options, domains)


def five_splits(
    name: str, source: pd.DataFrame, deployed: pd.DataFrame, ignored: list[str] | None
) -> dict[str, pd.DataFrame]:
    """Make the five splits. Rows equal but for `ignored` stay together, unless that is None."""
    source_groups = _groups(source, ignored)
    target_groups = _groups(deployed, ignored)
    distinct = pd.unique(source_groups), pd.unique(target_groups)
    if min(map(len, distinct)) < FEWEST_ROWS:
        raise TabtideError(
            f"Task {name!r} has {len(distinct[0])} distinct rows to train on and "
            f"{len(distinct[1])} to deploy on. Each side needs at least {FEWEST_ROWS}."
        )
    train, rest = peel(distinct[0], 0.2, TABLESHIFT_SEED)
    validation, id_test = peel(rest, 0.5, TABLESHIFT_SEED)
    ood_test, ood_validation = peel(distinct[1], 0.1, TABLESHIFT_SEED)
    return {
        "train": source[np.isin(source_groups, train)],
        "validation": source[np.isin(source_groups, validation)],
        "id_test": source[np.isin(source_groups, id_test)],
        "ood_validation": deployed[np.isin(target_groups, ood_validation)],
        "ood_test": deployed[np.isin(target_groups, ood_test)],
    }


def _groups(rows: pd.DataFrame, ignored: list[str] | None) -> np.ndarray:
    """A number for each row, which is the same for rows that must stay in one split."""
    return np.arange(len(rows)) if ignored is None else twin_groups(rows.drop(columns=ignored))
