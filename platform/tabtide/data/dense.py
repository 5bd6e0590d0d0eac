"""Encoded rows as a network reads them, and as distances between rows are measured."""

from collections.abc import Sequence

import numpy as np

from tabtide.data.columns import Column

MAX_SLOTS = 32
"""One-hot slots of a category. The rarest levels of a larger one share the last."""
MAX_DEVIATIONS = 10.0


class DenseLayout:
    """Three blocks: standardised numbers, a flag for each unknown number, one-hot categories.

    An unknown number is zero, and an unknown category has no slot set. Numbers are held to the
    source's range, since beyond it a network would carry on a trend that it never saw.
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
        self.origins = np.r_[self.numbers, self.numbers, self.categories.repeat(self.slots)]
        """For each position in a dense row, the feature that it comes from."""
        summaries = [(c.mean, c.scale, c.low, c.high) for c in columns if c.kind != "category"]
        self._mean, self._scale, low, high = np.reshape(summaries, (-1, 4)).T
        self._low = np.maximum(low, self._mean - MAX_DEVIATIONS * self._scale)
        self._high = np.minimum(high, self._mean + MAX_DEVIATIONS * self._scale)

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
