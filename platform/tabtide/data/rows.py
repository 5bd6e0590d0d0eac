"""Encoded rows: what backbones, imputers and methods work on. They never hold a label."""

from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from tabtide.data.schema import Schema

T = TypeVar("T")


@dataclass(eq=False)
class Rows:
    """A table under a schema. Treat it as read-only: every change makes a new one."""

    schema: Schema
    cells: np.ndarray
    """Rows by `schema.features`: numbers in their own units, category codes, NaN if unknown."""
    absent: np.ndarray | None = None
    """Rows by `schema.columns`: true where the column was not supplied. None if all were."""
    frame: pd.DataFrame | None = None
    """The user's own cells, for an estimator that reads those. `absent` overrides them."""
    _memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def encode(cls, schema: Schema, frame: pd.DataFrame) -> Self:
        """Parse a table. Extra columns are ignored, and the missing ones are marked absent."""
        return cls(schema, *schema.cells(frame), frame)

    def decode(self) -> pd.DataFrame:
        """Turn the rows back into a table, with empty cells for what is unknown."""
        pairs = zip(self.schema.columns, self.schema.starts, strict=True)
        return pd.DataFrame({c.name: c.decode(self.cells[:, start]) for c, start in pairs})

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, which: slice | np.ndarray) -> "Rows":
        absent = None if self.absent is None else self.absent[which]
        frame = None if self.frame is None else self.frame.iloc[which]
        return Rows(self.schema, self.cells[which], absent, frame)

    @property
    def dense(self) -> np.ndarray:
        """The rows as `schema.layout` lays them out, in single precision."""
        return self.memo("dense", lambda: self.schema.layout(self.cells))

    @property
    def absent_columns(self) -> list[str]:
        """The columns that are absent from any of the rows."""
        if self.absent is None:
            return []
        return [self.schema.names[i] for i in np.flatnonzero(self.absent.any(axis=0))]

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute what depends on these rows alone once, however many methods ask for it."""
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]

    def bare(self) -> "Rows":
        """The rows without the user's cells, which are slow to slice and to send."""
        return Rows(self.schema, self.cells, self.absent)

    def masked(self, absent: np.ndarray) -> "Rows":
        """Remove cells, by a mask over columns or over rows and columns."""
        absent = np.broadcast_to(absent, (len(self), len(self.schema.columns)))
        if self.absent is not None:
            absent = absent | self.absent
        cells = np.where(absent[:, self.schema.owners], np.nan, self.cells)
        return Rows(self.schema, cells, absent, self.frame)

    def without(self, names: Collection[str]) -> "Rows":
        """Remove columns by name."""
        return self.masked(np.array([n in names for n in self.schema.names])) if names else self

    def filled(self, values: np.ndarray) -> "Rows":
        """Put encoded values, one row of them or one per row, where columns are absent."""
        if self.absent is None:
            return self
        cells = np.where(self.absent[:, self.schema.owners], values, self.cells)
        return Rows(self.schema, cells, self.absent, self.frame)

    def batches(self, size: int) -> Iterator["Rows"]:
        """Consecutive batches; the last may be short."""
        if len(self) <= size:
            yield self
        else:
            yield from (self[start : start + size] for start in range(0, len(self), size))
