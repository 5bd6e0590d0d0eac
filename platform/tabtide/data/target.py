"""The column to predict: its classes, or its scale if it is a quantity."""

from typing import Literal, Self, get_args

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tabtide.data.columns import Category, Codes, Number, Scalar
from tabtide.errors import TabtideError, unknown

Problem = Literal["classification", "regression"]
MAX_CLASSES = 1000
MAX_INFERRED_CLASSES = 20
"""Whole numbers with more distinct values than this are taken for a quantity."""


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
        if labels.nunique() < 2:
            raise TabtideError(f"The target {name!r} needs at least two distinct values.")
        if (task or infer_problem(labels)) == "regression":
            return cls(name=name, quantity=Number.fit(name, labels))
        classes = Category.fit(name, labels).levels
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
        mixed = len({isinstance(name, str) for name in self.classes}) > 1
        return np.array(self.classes, dtype=object if mixed else None)[encoded]


def infer_problem(labels: pd.Series) -> Problem:
    """Text, booleans, two values and a few whole numbers are classes; the rest is a quantity."""
    if labels.dtype.kind not in "fiu":
        return "classification"
    distinct = labels.dropna().unique()
    few_codes = len(distinct) <= MAX_INFERRED_CLASSES and not (distinct % 1).any()
    return "classification" if few_codes or len(distinct) == 2 else "regression"
