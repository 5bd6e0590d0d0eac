"""Finds a number that has jumped far out of its range, in a way that no conversion undoes."""

from typing import Any

import numpy as np

from tabtide.checks.batch import CheckedBatch
from tabtide.checks.finding import Finding
from tabtide.checks.reference_model import BLOCK_ROWS

MIN_ROWS = 32
MIN_SURPRISE = 4.0
"""In nats. A column that drifts out of range by degrees never surprises so much."""
MIN_SHARE = 0.6
"""Of the cells other than zero, those that must be surprising and far outside the range."""
MIN_DISTINCT = 5
"""Fewer values may be new levels of a discrete column, such as a monthly index."""


class OutOfRange:
    """Makes such a column absent, until it is back in range."""

    def __init__(self) -> None:
        self.columns: list[int] = []

    def state_dict(self) -> dict[str, Any]:
        """The columns that are out of range."""
        return {"columns": self.columns}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict`."""
        self.columns = state["columns"]

    def check(self, batch: CheckedBatch) -> None:
        """Start or end the fault in each column, and make the broken ones absent."""
        earlier, self.columns = self.columns, []
        surprising = (batch.scores.surprise[batch.layout.numbers] > MIN_SURPRISE).sum(axis=1)
        for column in sorted({*earlier, *np.flatnonzero(surprising >= MIN_ROWS).tolist()}):
            if not batch.open[column]:
                continue
            values = batch.values[column]
            outside, counted = _is_outside(batch, column), (np.abs(values) > 0).sum()
            if column in earlier:
                is_broken = outside.any() or counted < MIN_ROWS
            else:
                is_broken = outside.sum() >= MIN_SHARE * counted and _is_sudden(batch, column)
            if is_broken:
                self.columns.append(column)
                _remove(batch, column, batch.rows_between(0))

    def repair_earlier(self, batch: CheckedBatch) -> None:
        """Make absent the cells that are out of range, in the columns that are broken now."""
        for column in self.columns:
            if batch.open[column]:
                _remove(batch, column, _is_outside(batch, column))


def _is_outside(batch: CheckedBatch, column: int) -> np.ndarray:
    low, high = batch.layout.wide_bounds[:, column]
    return (batch.values[column] < low) | (batch.values[column] > high)


def _is_sudden(batch: CheckedBatch, column: int) -> bool:
    """Whether the column alone has jumped, in mid-stream, and to many new values."""
    values = batch.values[column]
    low, high = batch.layout.wide_bounds[:, column]
    was_in_range = low <= batch.layout.unwarp(batch.reference.level[column], column) <= high
    return bool(
        was_in_range
        and batch.reference.rows_seen >= BLOCK_ROWS
        and batch.reference.has_stable_range[column]
        and batch.moved_alone(column)
        and len(np.unique(values[_is_outside(batch, column)])) >= MIN_DISTINCT
    )


def _remove(batch: CheckedBatch, column: int, rows: np.ndarray) -> None:
    batch.remove(Finding("out_of_range", (column,)), rows)
    batch.open[column] = False
