"""The column to predict: its classes, or its scale if it is a quantity."""

import logging
import re
from collections.abc import Sequence
from typing import Literal, Self, get_args

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tabtide.data.columns import Category, Codes, Number, Scalar, fold
from tabtide.data.numbers import distinct_text, misfits, numbers
from tabtide.data.rows import Rows
from tabtide.data.type_inference import FEW, infer_kind
from tabtide.errors import TabtideError, unknown

log = logging.getLogger(__name__)

Problem = Literal["classification", "regression"]
MAX_CLASSES = 1000
TYPO_SHARE = 0.02
"""Another spelling of a class that is this rare, beside the usual one, is a typing error."""
_CLASS_NAME = re.compile(r"(^|[\W_])(class|category|code|id|type|species|cluster|segment)$", re.I)


class Target(BaseModel):
    """Classes with their source prior, or else a summary of the training targets."""

    name: str
    classes: list[Scalar] = []
    prior: list[float] = []
    quantity: Number | None = None
    is_count: bool = False
    """Whether the quantity is a count or an amount, which is never predicted below zero."""
    rounded_span: float | None = None
    """The quantity's range to three digits. The ends that `quantity` stores are far coarser."""

    @classmethod
    def fit(
        cls, labels: pd.Series, task: Problem | None = None, missing_codes: Sequence[float] = ()
    ) -> Self:
        """Summarise the training labels, inferring the task unless it is given."""
        name = str(labels.name)
        if task not in (None, *get_args(Problem)):
            raise unknown("task", task, get_args(Problem))
        if labels.nunique() > 1 and (task or infer_problem(labels)) == "regression":
            # Unlike a feature, a target is never clipped, so its scale must cover all of it.
            quantity = Number.fit(name, labels, whole_range=True, missing_codes=missing_codes)
            values = quantity.encode(labels)[0]
            lowest = np.nanmin(values)
            is_count = lowest == 0 or (lowest > 0 and not np.nansum(values % 1))
            span = float(f"{np.nanmax(values) - lowest:.3g}")
            return cls(name=name, quantity=quantity, is_count=bool(is_count), rounded_span=span)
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

    @property
    def span(self) -> float:
        """The range of the training targets, for nRMSE. Format 1 stored its exact ends."""
        assert self.quantity
        return self.rounded_span or self.quantity.high - self.quantity.low

    def encode(self, labels: pd.Series) -> np.ndarray:
        """Return class codes (one past the last for an unseen class), or standardised numbers."""
        if self.quantity:
            return (self.quantity.encode(labels)[0] - self.quantity.mean) / self.quantity.scale
        codes = Codes(self.classes).of(labels)
        return np.nan_to_num(codes, nan=len(self.classes)).astype(np.int64)

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        """Return class names for codes, or numbers in the target's own units."""
        if self.quantity:
            values = encoded.astype(float) * self.quantity.scale + self.quantity.mean
            return np.maximum(values, 0) if self.is_count else values
        return self._class_array[encoded]

    @property
    def _class_array(self) -> np.ndarray:
        """The classes as an array. It holds objects if some are text and some are not."""
        kinds = {isinstance(name, str) for name in self.classes}
        return np.array(self.classes, dtype=object if len(kinds) > 1 else None)


def _classes(labels: pd.Series) -> list[Scalar]:
    """Return the labels' values, except typing errors such as one "YES" among many of "yes"."""
    column = Category.fit(str(labels.name), labels)
    counts = np.bincount(column.codes.of(labels).astype(int))
    classes: list[Scalar] = []
    usual: dict[Scalar, int] = {}
    for code, level in enumerate(column.levels):
        first = usual.setdefault(fold(level), code)
        if first != code and fold(level) is not None:
            is_typo = counts[code] <= max(1, TYPO_SHARE * counts[first])
            outcome = "is read as" if is_typo else "is taken for another class than"
            log.warning("In the target, %r %s %r.", level, outcome, column.levels[first])
            if is_typo:
                continue
        classes.append(level)
    return classes


def infer_problem(labels: pd.Series) -> Problem:
    """Take text, booleans, two values and a few whole numbers that recur for classes."""
    if labels.dtype.kind not in "fiu":
        if labels.nunique() <= FEW and not _are_numbers(labels):
            return "classification"
        if infer_kind(labels) != "number":
            return "classification"
    distinct = np.unique(numbers(labels.dropna(), percent=True))
    few_codes = len(distinct) <= min(FEW, max(labels.count() / 2, 3)) and not (distinct % 1).any()
    return "classification" if few_codes or len(distinct) == 2 else "regression"


def are_class_codes(name: str, values: np.ndarray, rows: Rows) -> bool:
    """Return whether labels that run 0, 1, 2, ... are the codes of many classes, and no quantity.

    A name such as `class` settles it. Otherwise, the rows of neighbouring values of a quantity are
    alike. The rows of neighbouring codes differ as much as those of any two codes. So the squared
    distance between the mean rows of neighbours is compared with the variance of all the mean rows,
    as in von Neumann's ratio.
    """
    codes, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    is_numbering = codes[0] in (0, 1) and not (codes % 1).any() and codes[-1] < 1.1 * len(codes)
    if not is_numbering or not FEW < len(codes) <= MAX_CLASSES or np.median(counts) < 4:
        return False
    if _CLASS_NAME.search(name):
        return True
    features = pd.DataFrame(rows.dense)
    means = features.groupby(groups).mean().to_numpy()
    # Both are scaled so that noise alone gives the variance within a group.
    within = float(((rows.dense - means[groups]) ** 2).sum()) / (len(values) - len(codes))
    between = counts * ((means - features.mean().to_numpy()) ** 2).sum(axis=1)
    neighbours = (np.diff(means, axis=0) ** 2).sum(axis=1) / (1 / counts[1:] + 1 / counts[:-1])
    return bool(np.median(neighbours) > max(2 * within, 0.65 * np.median(between)))


def _are_numbers(labels: pd.Series) -> bool:
    is_text = not isinstance(labels.dtype, pd.CategoricalDtype) and labels.dtype.kind != "b"
    text = distinct_text(labels.dropna())[1]
    return is_text and not text.null_count and not misfits(text)["."].any()
