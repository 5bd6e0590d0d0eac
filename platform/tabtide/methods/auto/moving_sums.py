"""Sums over a stream in which older rows count exponentially less."""

import math
from typing import NamedTuple

import numpy as np


class MovingSums(NamedTuple):
    """Weighted sums of some features over rows. Adding rows gives a new value."""

    sums: np.ndarray
    weight: float = 0.0
    """The sum of the rows' weights."""
    squared_weight: float = 0.0
    """The sum of the squares of the rows' weights."""

    @classmethod
    def of(cls, sums: np.ndarray, rows: float) -> "MovingSums":
        """The sums over rows that all have the weight one."""
        return cls(sums, rows, rows)

    def add(self, new: "MovingSums", memory: float = math.inf) -> "MovingSums":
        """Add rows. The older ones fade by a factor of e for every `memory` rows that come."""
        kept = math.exp(-new.weight / memory)
        return MovingSums(
            kept * self.sums + new.sums,
            kept * self.weight + new.weight,
            kept**2 * self.squared_weight + new.squared_weight,
        )

    @property
    def mean(self) -> np.ndarray:
        """The weighted mean of each feature."""
        return self.sums / (self.weight or 1.0)

    @property
    def effective_rows(self) -> float:
        """Kish's effective sample size."""
        return self.weight**2 / (self.squared_weight or 1.0)
