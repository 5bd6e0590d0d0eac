"""Absent columns predicted from the present ones, by a summary of the source."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tabtide.data.columns import Category, Number
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.source import Source
from tabtide.errors import UnsupportedError
from tabtide.impute.imputer import Imputer
from tabtide.impute.mixture import Mixture

MAX_ROWS = 8192
MAX_CELLS = 2**21
MAX_RANK = 32


@dataclass(kw_only=True)
class Conditional(Imputer):
    """Each absent column's expected value or likeliest category, given the present columns."""

    @classmethod
    def prepare(cls, source: Source) -> Any:
        rows, _ = source.train.sample(min(MAX_ROWS, MAX_CELLS // source.schema.layout.width))
        x = _coordinates(rows)
        return Mixture.fit(x, [np.arange(len(x))], min(MAX_RANK, x.shape[1]))._asdict()

    def start(self, schema: Schema, summary: Any, seed: int) -> None:
        if summary is None:
            raise UnsupportedError(
                "conditional needs a summary of source rows that this model lacks. "
                "Wrap it with validation rows."
            )
        self._mixture, self._schema = Mixture(**summary), schema
        self._features = np.delete(schema.layout.origins, schema.layout.flags)

    def fill(self, rows: Rows) -> Rows:
        if rows.absent is None or not rows.absent.any():
            return rows
        x = _coordinates(rows)
        for pattern, members in _patterns(rows.absent):
            unseen = pattern[self._schema.owners[self._features]]
            x[np.ix_(members, unseen)] = self._mixture.expect(x[members], ~unseen)
        return rows.filled(self._cells(x, np.flatnonzero(rows.absent.any(axis=0))))

    def _cells(self, x: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Turn expected coordinates into the features of the wanted columns."""
        schema = self._schema
        cells = np.full((len(x), len(schema.features)), np.nan)
        for i in np.flatnonzero(np.isin(schema.owners, wanted)):
            feature, block = schema.features[i], x[:, self._features == i]
            if not feature.levels:
                cells[:, i] = feature.mean + feature.scale * block[:, 0]
            else:
                # The last slot of a large category is shared by its rarest levels.
                own = block[:, :-1] if feature.levels > block.shape[1] else block
                cells[:, i] = own.argmax(axis=1)
        for column, start in ((schema.columns[i], schema.starts[i]) for i in wanted):
            if not isinstance(column, Category):
                cells[:, start] = cells[:, start].clip(column.low, column.high)
            if isinstance(column, Number) and column.has_empties:
                cells[cells[:, start + 1] == 1, start] = np.nan
        return cells


def _coordinates(rows: Rows) -> np.ndarray:
    """Standardised numbers, then one-hot categories."""
    return np.delete(rows.dense, rows.schema.layout.flags, axis=1).astype(float)


def _patterns(absent: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each distinct set of absent columns, with the rows that have it."""
    if (absent == absent[0]).all():
        return [(absent[0], np.arange(len(absent)))]
    patterns, which = np.unique(absent, axis=0, return_inverse=True)
    return [(p, np.flatnonzero(which == i)) for i, p in enumerate(patterns) if p.any()]
