"""The nine tables of the feature-decrement benchmark, split as TabFSBench splits them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tabtide.data.splits import peel, split_validation
from tabtide.data.tasks.downloads import Published
from tabtide.data.tasks.task import Task

TABFSBENCH = "https://raw.githubusercontent.com/LAMDASZ-ML/TabFSBench/HEAD/dataset"
SEED = 42


@dataclass(frozen=True)
class DecrementTable:
    """One table: its target, its columns of ids, and those in which zero means unknown."""

    name: str
    target: str
    task: str
    summary: str
    ids: tuple[str, ...] = ()
    zero_is_unknown: tuple[str, ...] = ()

    def load(self, data: Path | None) -> Task:
        """Read the table and hold out a fifth of it."""
        file = Published(f"decrement/{self.name}.csv", f"{TABFSBENCH}/{self.name}/{self.name}.csv")
        needs = [self.target, *self.ids, *self.zero_is_unknown]
        frame = file.read_csv(data, needs, keep_default_na=False, na_values=[""])
        frame = frame.drop(columns=list(self.ids))
        frame = frame.replace(dict.fromkeys(self.zero_is_unknown, 0), np.nan)
        splits = holdout(frame, self.target)
        splits = {split: rows.reset_index(drop=True) for split, rows in splits.items()}
        return Task(self.name, self.target, splits, {"task": self.task})


def holdout(
    frame: pd.DataFrame, target: str, by: pd.DataFrame | str | None = None
) -> dict[str, pd.DataFrame]:
    """Split 80/20 at random, and take the validation rows from the 80."""
    source, test = peel(np.arange(len(frame)), 0.2, SEED)
    train, validation = split_validation(frame.iloc[np.sort(source)], target, by, SEED)
    return {"train": train, "validation": validation, "ood_test": frame.iloc[np.sort(test)]}


TABLES = (
    DecrementTable("credit", "class", "classification", "Good and bad credit risks in Germany."),
    DecrementTable(
        "electricity", "class", "classification", "Rises of the power price in Australia."
    ),
    DecrementTable(
        "heart",
        "HeartDisease",
        "classification",
        "Heart disease from a clinical examination.",
        zero_is_unknown=("Cholesterol",),
    ),
    DecrementTable("iris", "Species", "classification", "Three species of iris."),
    DecrementTable(
        "eyemovements",
        "label",
        "classification",
        "A sentence's relevance, in three classes, from a reader's eye movements.",
        ids=("lineNo", "assgNo"),
    ),
    DecrementTable("abalone", "Age", "regression", "The age of an abalone."),
    DecrementTable("concrete", "csMPa", "regression", "The compressive strength of concrete."),
    DecrementTable("bike", "count", "regression", "Bicycles rented in an hour."),
    DecrementTable("laptop", "Price_euros", "regression", "The price of a laptop."),
)
