"""Rows as text in the paper's list template, and the answers that the model chooses among."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy.stats import entropy

from tabtide.data.columns import Category, Column, Date, Number, Scalar
from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.models.output import softmax

GRADES = {"lowest": 0, "low": 0.1, "medium": 0.5, "high": 0.9, "highest": 1}
"""The answers in regression, and the quantile of the target that each stands for."""
QUINTILES = (0.2, 0.4, 0.6, 0.8)
"""Where the grades of a numeric feature part."""
VALUES_PER_QUANTILE = 5
"""A stored quantile is the mean of this many neighbouring values, and so is no one row's value."""
CUE = " Answer:"
MAX_LISTED_CLASSES = 10
MAX_ROWS = 4096
EMPTY = "empty"


class Template(BaseModel):
    """All the text of a model's prompts. It is stored, since it must stay as it was in training."""

    instruction: str
    order: list[int]
    """The columns' positions, in the order in which rows share their longest prefixes."""
    bounds: dict[int, list[float]] = {}
    """For each column whose numbers are written as grades, the values between the grades."""
    cue: str
    """The text after the last cell, which asks for the answer."""
    answers: list[str]
    anchors: list[float] = []
    """In regression, the standardised target that each answer stands for."""

    @classmethod
    def fit(cls, source: Source, graded: bool) -> Self:
        """Make the template for a source, with its numbers as grades or in digits."""
        rows = source.train.sample(MAX_ROWS).rows
        target = source.target
        if target.quantity:
            quantiles = _smoothed_quantiles(source.train.labels, GRADES.values())
            # Grades whose quantiles coincide become one answer.
            grade_of_anchor = dict(zip(quantiles, GRADES, strict=True))
            anchors = list(grade_of_anchor)
            answers = list(grade_of_anchor.values())
        else:
            anchors = []
            answers = [_one_line(name) for name in target.classes]

        bounds = _grade_bounds(rows) if graded else {}
        entropies = [
            _entropy_per_character(_list_items(rows, position, bounds.get(position)))
            for position in range(len(rows.schema.columns))
        ]
        return cls(
            instruction=f"Predict {_one_line(target.name)}{_choices(answers)} from this record:",
            order=np.argsort(entropies, kind="stable").tolist(),
            bounds=bounds,
            cue=CUE,
            answers=[f" {answer}" for answer in answers],
            anchors=anchors,
        )

    def prompts(self, rows: Rows, order: np.ndarray | None = None) -> list[tuple[str, ...]]:
        """Each row's prompt: the instruction, a list item for each known cell, and the cue.

        `order`, of shape (rows, columns), gives each row an order of columns of its own.
        """
        columns = [_list_items(rows, i, self.bounds.get(i)) for i in range(len(self.order))]
        items = np.array(columns).T
        listed = items[:, self.order] if order is None else np.take_along_axis(items, order, axis=1)
        return [(self.instruction, *filter(None, row), self.cue) for row in listed]

    def soft_labels(self, labels: np.ndarray) -> np.ndarray:
        """A distribution over the answers for each label, of shape (rows, answers).

        A class is one-hot. A number is split linearly between its two nearest anchors.
        """
        one_hot = np.eye(len(self.answers))
        if not self.anchors:
            return one_hot[labels]
        return np.stack([np.interp(labels, self.anchors, answer) for answer in one_hot], axis=1)

    def outputs(self, log_likelihoods: np.ndarray) -> np.ndarray:
        """The classes' logits or, in regression, the expected anchor."""
        if not self.anchors:
            return log_likelihoods
        return softmax(log_likelihoods) @ np.array(self.anchors)[:, None]


def _smoothed_quantiles(values: np.ndarray, levels: Iterable[float]) -> list[float]:
    """For each level from 0 to 1, the mean of the few sorted values nearest to that quantile."""
    ordered = np.sort(values).astype(float)
    # On a tiny table, fewer values are averaged, so that the quantiles still differ.
    count = max(1, min(VALUES_PER_QUANTILE, len(ordered) // 2))
    quantiles = []
    for level in levels:
        start = round(level * (len(ordered) - count))
        nearest = ordered[start : start + count]
        # Averaging the differences gives equal values back exactly, which the grades rely on.
        quantiles.append(float(nearest[0] + np.mean(nearest - nearest[0])))
    return quantiles


def _grade_bounds(rows: Rows) -> dict[int, list[float]]:
    """The quintiles of each numeric column that has more values than there are grades."""
    bounds = {}
    for position, column in enumerate(rows.schema.columns):
        values = rows.cells[:, rows.schema.starts[position]]
        known = values[~np.isnan(values)]
        if isinstance(column, Number) and len(np.unique(known)) > len(GRADES):
            bounds[position] = _smoothed_quantiles(known, QUINTILES)
    return bounds


def _entropy_per_character(items: np.ndarray) -> float:
    """Columns that are low in this come first in a prompt, where many rows can share them."""
    texts, counts = np.unique(items, return_counts=True)
    return entropy(counts) / max(1, *map(len, texts))


def _choices(answers: list[str]) -> str:
    if len(answers) > MAX_LISTED_CLASSES:
        return ""
    return f" ({', '.join(answers[:-1])} or {answers[-1]})"


def _list_items(rows: Rows, position: int, bounds: list[float] | None) -> np.ndarray:
    """One column's list item for each row, or "" where its value is unknown."""
    column = rows.schema.columns[position]
    start = rows.schema.starts[position]
    label = f" - {_one_line(column.name)}: "
    values, value_of_row = np.unique(rows.cells[:, start], return_inverse=True)
    texts = ["" if np.isnan(v) else f"{label}{_value_text(column, v, bounds)}." for v in values]
    items = np.array(texts, dtype=object)[value_of_row]
    if isinstance(column, Number) and column.has_empties:
        is_empty = rows.cells[:, start + 1] == 1
        items[is_empty & (items == "")] = f"{label}{EMPTY}."
    return items


def _value_text(column: Column, value: float, bounds: list[float] | None) -> str:
    if bounds:
        # A value that equals several bounds gets the grade in the middle of them.
        grade = (bisect_left(bounds, value) + bisect_right(bounds, value)) // 2
        return list(GRADES)[grade]
    if isinstance(column, Category):
        return _one_line(column.levels[int(value)])
    if isinstance(column, Date):
        return str(column.decode(np.array([value]))[0]).removesuffix(" 00:00:00")
    return _digits(value, column.scale)


def _digits(value: float, spread: float) -> str:
    """Three significant digits, or as many as it takes to resolve a tenth of the spread."""
    magnitude = min(abs(value) or spread, 10 * spread)
    decimals = max(0, 2 - math.floor(math.log10(magnitude)))
    rounded = round(float(value), decimals) + 0.0  # adding zero turns -0.0 into 0.0
    return np.format_float_positional(rounded, trim="-")


def _one_line(name: Scalar) -> str:
    return EMPTY if name is None else " ".join(str(name).split())
