"""The column to predict: its classes, or its scale if it is a quantity."""

import logging
from typing import Literal, Self, get_args

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tabtide.data.columns import Category, Codes, Number, Scalar, fold
from tabtide.data.numbers import numbers
from tabtide.data.type_inference import FEW, infer_kind
from tabtide.errors import TabtideError, unknown

log = logging.getLogger(__name__)

Problem = Literal["classification", "regression"]
MAX_CLASSES = 1000
SLIP_SHARE = 0.02
"""Another spelling of a class that is as rare as this, beside the usual one, is a slip."""


class Target(BaseModel):
    """Classes with their source prior, or else a summary of the training targets."""

    name: str
    classes: list[Scalar] = []
    prior: list[float] = []
    quantity: Number | None = None

    @classmethod
    def fit(cls, labels: pd.Series, task: Problem | None = None) -> Self:
        """Summarise the training labels, inferring the task unless it is given."""
        name = str(labels.name)
        if task not in (None, *get_args(Problem)):
            raise unknown("task", task, get_args(Problem))
        if labels.nunique() > 1 and (task or infer_problem(labels)) == "regression":
            # Unlike a feature, a target is never clipped, so its scale must cover all of it.
            return cls(name=name, quantity=Number.fit(name, labels, whole_range=True))
        classes = _classes(labels)
        if len(classes) < 2:
            raise TabtideError(f"The target {name!r} needs at least two distinct values.")
        if len(classes) > MAX_CLASSES:
            raise TabtideError(
                f"The target {name!r} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}."
            )
        classes.sort(key=lambda level: (isinstance(level, str), level))
        prior = np.bincount(Codes(classes).of(labels).astype(int)) / len(labels)
        return cls(name=name, classes=classes, prior=prior.tolist())

    @property
    def outputs(self) -> int:
        """How many numbers a backbone gives for a row."""
        return len(self.classes) or 1

    def encode(self, labels: pd.Series) -> np.ndarray:
        """Class codes, with one past the last for an unseen class, or standardised numbers."""
        if self.quantity:
            return (self.quantity.encode(labels)[0] - self.quantity.mean) / self.quantity.scale
        codes = Codes(self.classes).of(labels)
        return np.nan_to_num(codes, nan=len(self.classes)).astype(np.int64)

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        """Class names for codes, or numbers in the target's own units."""
        if self.quantity:
            return encoded.astype(float) * self.quantity.scale + self.quantity.mean
        return self._class_array[encoded]

    def table(
        self, predictions: np.ndarray, scores: np.ndarray, index: pd.Index | None
    ) -> pd.DataFrame:
        """The table that users get: `prediction`, and `p_<class>` for each class."""
        columns = {f"p_{name}": scores[:, i].astype(float) for i, name in enumerate(self.classes)}
        return pd.DataFrame({"prediction": self.decode(predictions), **columns}, index=index)

    @property
    def _class_array(self) -> np.ndarray:
        """The classes as an array. It holds objects if some are text and some are not."""
        kinds = {isinstance(name, str) for name in self.classes}
        return np.array(self.classes, dtype=object if len(kinds) > 1 else None)


def _classes(labels: pd.Series) -> list[Scalar]:
    """The labels' values, but for slips such as one "YES" among many of "yes"."""
    column = Category.fit(str(labels.name), labels)
    counts = np.bincount(column.codes.of(labels).astype(int))
    classes: list[Scalar] = []
    usual: dict[Scalar, int] = {}
    for code, level in enumerate(column.levels):
        first = usual.setdefault(fold(level), code)
        if first != code and fold(level) is not None:
            slip = counts[code] <= max(1, SLIP_SHARE * counts[first])
            outcome = "is read as" if slip else "is taken for another class than"
            log.warning("In the target, %r %s %r.", level, outcome, column.levels[first])
            if slip:
                continue
        classes.append(level)
    return classes


def infer_problem(labels: pd.Series) -> Problem:
    """Text, booleans, two values and a few whole numbers that recur are classes."""
    if labels.dtype.kind not in "fiu" and (
        labels.nunique() <= FEW or infer_kind(labels) != "number"
    ):
        return "classification"
    distinct = np.unique(numbers(labels.dropna(), percent=True))
    few_codes = len(distinct) <= min(FEW, max(labels.count() / 2, 3)) and not (distinct % 1).any()
    return "classification" if few_codes or len(distinct) == 2 else "regression"
