"""Impute absent columns with their conditional expectation, given the present ones.

The source is summarised by a Gaussian mixture over standardised numbers and one-hot categories,
and by a ridge regression of the target on the same coordinates, which helps to choose levels.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from tabtide.data.columns import Category, Number
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.source import Source
from tabtide.errors import UnsupportedError
from tabtide.impute.gaussian_mixture import Mixture
from tabtide.impute.imputer import Imputer

MAX_ROWS = 8192
MAX_CELLS = 2**21
MAX_CLASSES = 8
"""Rarer classes than these are summarised as one."""
DAMPING = 4.5
"""The square root of the ridge penalty."""
LOG_PROBABILITY_WEIGHT = 0.01
"""The weight of a category's log-probability, against the square of its error in the target."""


@dataclass(kw_only=True)
class Conditional(Imputer):
    """Fills each absent column with its expected value, given the present ones."""

    @classmethod
    def prepare(cls, source: Source) -> Any:
        rows, labels = source.train.sample(_max_rows(source.schema))
        x, y = _coordinates(rows), labels[:, None]
        strata = np.zeros(len(rows), dtype=int)
        if source.target.classes:
            ranks = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
            strata = ranks[labels].clip(max=MAX_CLASSES)
            y = np.eye(strata.max() + 1)[strata]
        centred = x - x.mean(axis=0)
        y = (y - y.mean(axis=0)) / (y.var(axis=0).sum() ** 0.5 or 1)
        fits = (scipy.sparse.linalg.lsqr(centred, each, DAMPING, iter_lim=30) for each in y.T)
        effects = np.column_stack([fit[0] for fit in fits])
        return {"mixture": Mixture.fit(x, strata)._asdict(), "effects": effects}

    def start(self, schema: Schema, summary: Any, seed: int) -> None:
        if summary is None:
            raise UnsupportedError(
                "conditional needs a summary of source rows that this model lacks. "
                "Wrap it with validation rows."
            )
        self._mixture, self._effects = Mixture(**summary["mixture"]), summary["effects"]
        self._features = np.delete(schema.layout.origins, schema.layout.flags)

    def fill(self, rows: Rows) -> Rows:
        if not rows.absent_columns:
            return rows
        parts = rows.batches(_max_rows(rows.schema))
        return rows.filled(np.concatenate([self._expected_cells(part) for part in parts]))

    def _expected_cells(self, rows: Rows) -> np.ndarray:
        """Return the rows' cells, with values for the features of the absent columns."""
        assert rows.absent is not None
        schema, x = rows.schema, _coordinates(rows)
        for pattern, members in _patterns(rows.absent):
            unseen = pattern[schema.owners[self._features]]
            x[np.ix_(members, unseen)] = self._mixture.expect(x[members], ~unseen)

        cells, is_absent = rows.cells.copy(), rows.absent[:, schema.owners]
        residual = np.zeros((len(rows), self._effects.shape[1]))
        for i in np.flatnonzero(is_absent.any(axis=0)):
            feature, members = schema.features[i], is_absent[:, i]
            own = self._features == i
            expected = x[np.ix_(members, own)]
            if feature.levels:
                choice = _choose_level(
                    expected, self._effects[own], residual[members], feature.levels
                )
                cells[members, i], residual[members] = choice
            else:
                cells[members, i] = feature.mean + feature.scale * expected[:, 0]

        for column, start in zip(schema.columns, schema.starts, strict=True):
            if not isinstance(column, Category):
                cells[:, start] = cells[:, start].clip(column.low, column.high)
            if isinstance(column, Number) and column.has_empties:
                cells[cells[:, start + 1] == 1, start] = np.nan
        return cells


def _choose_level(
    shares: np.ndarray, effects: np.ndarray, residual: np.ndarray, levels: int
) -> tuple[np.ndarray, np.ndarray]:
    """Choose for each row a likely level whose effect on the target is near the expected effect.

    The likeliest level can be a poor substitute: of 24 hours it may well be the rush hour. The
    error in the effect is returned as a residual, which the next category's choice offsets.

    Args:
        shares: Each level's expected one-hot value, of shape (rows, slots).
        effects: The regression's coefficients, of shape (slots, outputs).
        residual: The error of the earlier choices, of shape (rows, outputs).
        levels: The number of the category's levels, which may be more than its slots.
    """
    shares = shares.clip(1e-4)
    shares /= shares.sum(axis=1, keepdims=True)
    wanted = residual + shares @ effects
    squared_error = (effects**2).sum(axis=1) - 2 * wanted @ effects.T  # up to a constant
    cost = squared_error - LOG_PROBABILITY_WEIGHT * np.log(shares)
    # The last slot of a large category is shared by its rarest levels.
    codes = (cost[:, :-1] if levels > len(effects) else cost).argmin(axis=1)
    return codes, wanted - effects[codes]


def _max_rows(schema: Schema) -> int:
    """Return how many rows to hold at a time."""
    return min(MAX_ROWS, MAX_CELLS // schema.layout.width)


def _coordinates(rows: Rows) -> np.ndarray:
    """Return standardised numbers, then one-hot categories."""
    return np.delete(rows.dense, rows.schema.layout.flags, axis=1).astype(float)


def _patterns(absent: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each distinct set of absent columns, with the rows that have it."""
    if (absent == absent[0]).all():
        return [(absent[0], np.arange(len(absent)))]
    patterns, which = np.unique(absent, axis=0, return_inverse=True)
    return [(p, np.flatnonzero(which == i)) for i, p in enumerate(patterns) if p.any()]
