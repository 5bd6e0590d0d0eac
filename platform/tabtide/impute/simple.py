"""Imputers that need only the schema: zero, the mean or mode, and random values."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tabtide.data.columns import Category, Column, Date
from tabtide.data.numbers import HUGE
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.errors import UnsupportedError
from tabtide.impute.imputer import Imputer


@dataclass(kw_only=True)
class Constant(Imputer, ABC):
    """One value for each column."""

    @abstractmethod
    def value(self, column: Column) -> float:
        """Return a number, a category's code, or a date in days since 1970."""

    def start(self, schema: Schema, summary: Any, seed: int) -> None:
        _require_values(schema)
        parts = [features(column, np.array([self.value(column)])) for column in schema.columns]
        self._values = np.hstack(parts)

    def fill(self, rows: Rows) -> Rows:
        return rows.filled(self._values)


@dataclass(kw_only=True)
class Zero(Constant):
    """Zero in the column's own units, and the first category in sorted order."""

    def value(self, column: Column) -> float:
        if not isinstance(column, Category):
            return 0
        # Code 0 is the commonest level here, so it would be the mode and not an encoder's zero.
        order = [(level is None, isinstance(level, str), level) for level in column.levels]
        return order.index(min(order))


@dataclass(kw_only=True)
class Mean(Constant):
    """The source's mean, and its commonest category."""

    def value(self, column: Column) -> float:
        return 0 if isinstance(column, Category) else column.mean


@dataclass(kw_only=True)
class Random(Imputer):
    """A uniform draw from the source's range or categories, for each cell."""

    def start(self, schema: Schema, summary: Any, seed: int) -> None:
        _require_values(schema)
        self._salts = np.random.default_rng(seed).integers(2**63, size=len(schema.columns))

    def fill(self, rows: Rows) -> Rows:
        if rows.absent is None:
            return rows
        # A row's own cells seed its draws, so batches, shards and restarts change none of them.
        hashes = pd.util.hash_array(np.nan_to_num(rows.cells, nan=np.inf).ravel())
        weights = 2 * np.arange(rows.cells.shape[1], dtype=np.uint64) + 1
        keys = hashes.reshape(rows.cells.shape) @ weights
        values = np.full_like(rows.cells, np.nan)
        for i in np.flatnonzero(rows.absent.any(axis=0)):
            column = rows.schema.columns[i]
            bits = pd.util.hash_array(keys ^ np.uint64(self._salts[i]))
            draws = (bits >> 11) / 2**53  # uniform on [0, 1)
            if isinstance(column, Category):
                draws = np.floor(draws * len(column.levels))
            else:
                draws = column.low + draws * (column.high - column.low)
            values[:, rows.schema.owners == i] = features(column, draws)
        return rows.filled(values)


def _require_values(schema: Schema) -> None:
    if not any(map(_has_values, schema.columns)):
        raise UnsupportedError(
            "This model knows only its columns' names, and cannot fill them. "
            "Wrap it with validation rows."
        )


def _has_values(column: Column) -> bool:
    """Return whether a column was summarised from rows, and is not only a name."""
    return column.levels != [None] if isinstance(column, Category) else column.high != HUGE


def features(column: Column, values: np.ndarray) -> np.ndarray:
    """Return a column's features, of shape (values, features), for numbers, codes or days."""
    if isinstance(column, Date):
        return np.column_stack(column.encode(pd.Series(column.decode(values))))
    return np.column_stack([values, np.isnan(values)][: len(column.features)])
