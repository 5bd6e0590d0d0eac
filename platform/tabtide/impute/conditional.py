"""Absent columns predicted from the present ones, by a summary of the source."""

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
PLAUSIBILITY = 0.01
"""The weight of a category's log-probability, against the square of its error in the target."""


@dataclass(kw_only=True)
class Conditional(Imputer):
    """What each absent column is expected to be, given the present ones."""

    @classmethod
    def prepare(cls, source: Source) -> Any:
        rows, labels = source.train.sample(_capacity(source.schema))
        x, y, strata = _coordinates(rows), labels[:, None], np.zeros(len(rows), dtype=int)
        if source.target.classes:
            ranks = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
            strata = ranks[labels].clip(max=MAX_CLASSES)
            y = np.eye(strata.max() + 1)[strata]
        centred, y = x - x.mean(axis=0), (y - y.mean(axis=0)) / (y.var(axis=0).sum() ** 0.5 or 1)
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
        parts = rows.batches(_capacity(rows.schema))
        return rows.filled(np.concatenate([self._guess(part) for part in parts]))

    def _guess(self, rows: Rows) -> np.ndarray:
        """Values for the features of the absent columns."""
        assert rows.absent is not None
        schema, x = rows.schema, _coordinates(rows)
        for pattern, members in _patterns(rows.absent):
            unseen = pattern[schema.owners[self._features]]
            x[np.ix_(members, unseen)] = self._mixture.expect(x[members], ~unseen)

        cells, gone = rows.cells.copy(), rows.absent[:, schema.owners]
        owed = np.zeros((len(rows), self._effects.shape[1]))
        for i in np.flatnonzero(gone.any(axis=0)):
            feature, own, members = schema.features[i], self._features == i, gone[:, i]
            expected = x[np.ix_(members, own)]
            if feature.levels:
                choice = _choose(expected, self._effects[own], owed[members], feature.levels)
                cells[members, i], owed[members] = choice
            else:
                cells[members, i] = feature.mean + feature.scale * expected[:, 0]

        for column, start in zip(schema.columns, schema.starts, strict=True):
            if not isinstance(column, Category):
                cells[:, start] = cells[:, start].clip(column.low, column.high)
            if isinstance(column, Number) and column.has_empties:
                cells[cells[:, start + 1] == 1, start] = np.nan
        return cells


def _choose(
    shares: np.ndarray, effects: np.ndarray, owed: np.ndarray, levels: int
) -> tuple[np.ndarray, np.ndarray]:
    """A likely level with about the expected effect on the target, and the effect still owed.

    The likeliest level can be a poor stand-in: of 24 hours it may well be the rush hour. What one
    category's choice misses, the next one makes up for.
    """
    shares = shares.clip(1e-4)
    shares /= shares.sum(axis=1, keepdims=True)
    wanted = owed + shares @ effects
    misfit = (effects**2).sum(axis=1) - 2 * wanted @ effects.T - PLAUSIBILITY * np.log(shares)
    # The last slot of a large category is shared by its rarest levels.
    codes = (misfit[:, :-1] if levels > len(effects) else misfit).argmin(axis=1)
    return codes, wanted - effects[codes]


def _capacity(schema: Schema) -> int:
    """How many rows to hold at a time."""
    return min(MAX_ROWS, MAX_CELLS // schema.layout.width)


def _coordinates(rows: Rows) -> np.ndarray:
    """Standardised numbers, then one-hot categories."""
    return np.delete(rows.dense, rows.schema.layout.flags, axis=1).astype(float)


def _patterns(absent: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each distinct set of absent columns, with the rows that have it."""
    if (absent == absent[0]).all():
        return [(absent[0], np.arange(len(absent)))]
    patterns, which = np.unique(absent, axis=0, return_inverse=True)
    return [(p, np.flatnonzero(which == i)) for i, p in enumerate(patterns) if p.any()]
