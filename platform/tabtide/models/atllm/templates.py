"""Rows as text in the list template, and the answers that the model chooses among."""

import math
from bisect import bisect_left, bisect_right
from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy.stats import entropy

from tabtide.data.columns import Category, Column, Date, Number, Scalar
from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.models.output import softmax

GRADES = {"lowest": 0, "low": 0.1, "medium": 0.5, "high": 0.9, "highest": 1}
"""A quantity is answered with a grade, each of which stands for a quantile of the target."""
CUE = " Answer:"
MAX_LISTED_CLASSES = 10
MAX_ROWS = 4096
EMPTY = "empty"


class Template(BaseModel):
    """All the text that a model is asked with. It has to stay as it was in training."""

    instruction: str
    order: list[int]
    """The columns, in the order in which rows share their longest prefixes."""
    bounds: dict[int, list[float]] = {}
    """For each column whose numbers are written as grades, the values that part those."""
    cue: str
    answers: list[str]
    anchors: list[float] = []
    """For regression, the standardised target that each answer stands for."""

    @classmethod
    def fit(cls, source: Source, graded: bool) -> Self:
        """Choose the wording for a source, with numbers in digits or as grades."""
        rows, target, grades = source.train.sample(MAX_ROWS).rows, source.target, {}
        if target.quantity:
            quantiles = np.quantile(source.train.labels, list(GRADES.values()))
            grades = dict(zip(quantiles.tolist(), GRADES, strict=True))
        answers = [*map(_plain, target.classes), *grades.values()]
        bounds = _bounds(rows) if graded else {}
        columns = (_items(rows, i, bounds.get(i)) for i in range(len(rows.schema.columns)))
        return cls(
            instruction=f"Predict {_plain(target.name)}{_choices(answers)} from this record:",
            order=np.argsort(list(map(_surprise, columns)), kind="stable").tolist(),
            bounds=bounds,
            cue=CUE,
            answers=[f" {answer}" for answer in answers],
            anchors=list(grades),
        )

    def prompts(self, rows: Rows, order: np.ndarray | None = None) -> list[tuple[str, ...]]:
        """Each row's prompt, in pieces. Unknown cells are left out."""
        columns = [_items(rows, i, self.bounds.get(i)) for i in range(len(self.order))]
        items = np.array(columns).T
        listed = items[:, self.order] if order is None else np.take_along_axis(items, order, axis=1)
        return [(self.instruction, *filter(None, row), self.cue) for row in listed]

    def shares(self, labels: np.ndarray) -> np.ndarray:
        """Each answer's share of each label. A quantity is split between its nearest anchors."""
        answers = np.eye(len(self.answers))
        if not self.anchors:
            return answers[labels]
        return np.stack([np.interp(labels, self.anchors, answer) for answer in answers], axis=1)

    def outputs(self, log_likelihoods: np.ndarray) -> np.ndarray:
        """The classes' logits, or the expected anchor, which undoes `shares`."""
        if not self.anchors:
            return log_likelihoods
        return softmax(log_likelihoods) @ np.array(self.anchors)[:, None]


def _bounds(rows: Rows) -> dict[int, list[float]]:
    """The quintiles of each column of numbers that has more values than there are grades."""
    bounds, shares = {}, np.linspace(0, 1, len(GRADES) + 1)[1:-1]
    for position, column in enumerate(rows.schema.columns):
        values = rows.cells[:, rows.schema.starts[position]]
        if isinstance(column, Number) and len(np.unique(values[~np.isnan(values)])) > len(GRADES):
            bounds[position] = np.nanquantile(values, shares).tolist()
    return bounds


def _surprise(items: np.ndarray) -> float:
    """A column's entropy for each character of its items. Long, dull columns belong first."""
    texts, counts = np.unique(items, return_counts=True)
    return entropy(counts) / max(1, *map(len, texts))


def _choices(answers: list[str]) -> str:
    if len(answers) > MAX_LISTED_CLASSES:
        return ""
    return f" ({', '.join(answers[:-1])} or {answers[-1]})"


def _items(rows: Rows, position: int, bounds: list[float] | None) -> np.ndarray:
    """One column's item of the list for each row, or "" where its value is unknown."""
    column, start = rows.schema.columns[position], rows.schema.starts[position]
    template = f" - {_plain(column.name)}: "
    values, places = np.unique(rows.cells[:, start], return_inverse=True)
    texts = ["" if np.isnan(v) else f"{template}{_value(column, v, bounds)}." for v in values]
    items = np.array(texts, dtype=object)[places]
    if isinstance(column, Number) and column.has_empties:
        items[(rows.cells[:, start + 1] == 1) & (items == "")] = f"{template}{EMPTY}."
    return items


def _value(column: Column, value: float, bounds: list[float] | None) -> str:
    if bounds:
        return list(GRADES)[(bisect_left(bounds, value) + bisect_right(bounds, value)) // 2]
    if isinstance(column, Category):
        return _plain(column.levels[int(value)])
    if isinstance(column, Date):
        return str(column.decode(np.array([value]))[0]).removesuffix(" 00:00:00")
    return _number(value, column.scale)


def _number(value: float, spread: float) -> str:
    """Three significant digits, or as many as it takes to resolve a tenth of the spread."""
    size = min(abs(value) or spread, 10 * spread)
    decimals = max(0, 2 - math.floor(math.log10(size)))
    return np.format_float_positional(round(float(value), decimals) + 0.0, trim="-")


def _plain(value: Scalar) -> str:
    """A name on one line."""
    return EMPTY if value is None else " ".join(str(value).split())
