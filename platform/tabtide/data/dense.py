"""Encoded rows as a network reads them, and as distances between rows are measured."""

from collections.abc import Sequence

import numpy as np

from tabtide.data.columns import Column, Date

MAX_SLOTS = 32
"""One-hot slots of a category. The rarest levels of a larger one share the last."""
MAX_DEVIATIONS = 10.0


class DenseLayout:
    """Three blocks: standardised numbers, a flag for each unknown number, one-hot categories.

    An unknown number is zero, and an unknown category has no slot set.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        features = [feature for column in columns for feature in column.features]
        levels = np.array([feature.levels for feature in features])
        self.numbers = np.flatnonzero(levels == 0)
        self.categories = np.flatnonzero(levels)
        self.slots = np.minimum(levels[self.categories], MAX_SLOTS)
        count = len(self.numbers)
        self.flags = slice(count, 2 * count)
        self.offsets = 2 * count + np.cumsum(self.slots) - self.slots
        self.width = 2 * count + int(self.slots.sum())
        self._mean = np.array([features[i].mean for i in self.numbers])
        self._scale = np.array([features[i].scale for i in self.numbers])
        self._low = self._mean - MAX_DEVIATIONS * self._scale
        self._high = self._mean + MAX_DEVIATIONS * self._scale
        # Every date after deployment is new, and a trend must not be carried on for ever.
        for i, column in enumerate(c for c in columns if not c.features[0].levels):
            if isinstance(column, Date):
                self._low[i], self._high[i] = column.low, column.high

    def __call__(self, cells: np.ndarray) -> np.ndarray:
        dense = np.zeros((len(cells), self.width), dtype=np.float32)
        values = (cells[:, self.numbers].clip(self._low, self._high) - self._mean) / self._scale
        unknown = np.isnan(values)
        values[unknown] = 0
        dense[:, : self.flags.start] = values
        dense[:, self.flags] = unknown
        codes = cells[:, self.categories]
        # fmin turns NaN into the last slot, which then gets a zero.
        slots = np.fmin(codes, self.slots - 1).astype(np.intp) + self.offsets
        slots += np.arange(0, dense.size, self.width)[:, None]
        dense.reshape(-1)[slots] = ~np.isnan(codes)
        return dense
