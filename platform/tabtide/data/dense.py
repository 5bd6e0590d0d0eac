"""Encoded rows as a network reads them, and as distances between rows are measured."""

from collections.abc import Sequence

import numpy as np

from tabtide.data.columns import Column

MAX_SLOTS = 32
"""One-hot slots of a category. The rarest levels of a larger one share the last."""
MAX_DEVIATIONS = 10.0
_BLOCK_CELLS = 1 << 16
"""Rows are laid out in blocks of this size, which bounds the memory beside the result."""


class DenseLayout:
    """Three blocks: standardised numbers, a flag for each unknown number, one-hot categories.

    An unknown number is zero, and an unknown category has no slot set. Numbers are clipped to
    the source's range, since beyond it a network would extrapolate.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        features = [feature for column in columns for feature in column.features]
        levels = np.array([feature.levels for feature in features])
        self.numbers = np.flatnonzero(levels == 0)
        """The positions of the numbers among the features."""
        self.categories = np.flatnonzero(levels)
        self.first_levels = np.cumsum(levels) - levels
        """For each feature, where its levels begin among those of all categories."""
        self.slots = np.minimum(levels[self.categories], MAX_SLOTS)
        """For each category, its number of one-hot slots."""
        count = len(self.numbers)
        self.flags = slice(count, 2 * count)
        self.offsets = 2 * count + np.cumsum(self.slots) - self.slots
        """For each category, the position of its first slot in a dense row."""
        self.width = 2 * count + int(self.slots.sum())
        self.origins = np.r_[self.numbers, self.numbers, self.categories.repeat(self.slots)]
        """For each position in a dense row, the feature that it comes from."""
        summaries = [(c.mean, c.scale, c.low, c.high) for c in columns if c.kind != "category"]
        self._mean, self._scale, low, high = np.reshape(summaries, (-1, 4)).T
        self._low = np.maximum(low, self._mean - MAX_DEVIATIONS * self._scale)
        self._high = np.minimum(high, self._mean + MAX_DEVIATIONS * self._scale)
        self._last_slots = self.slots - 1.0
        self._block_rows = max(_BLOCK_CELLS // len(features), 1)

    def __call__(self, cells: np.ndarray) -> np.ndarray:
        """Convert cells of shape (rows, features) to float32 of shape (rows, width)."""
        dense = np.zeros((len(cells), self.width), dtype=np.float32)
        for start in range(0, len(cells), self._block_rows):
            block = slice(start, start + self._block_rows)
            self._write_numbers(cells[block, self.numbers], dense[block])
            self._write_categories(cells[block].take(self.categories, axis=1), dense[block])
        return dense

    def _write_numbers(self, values: np.ndarray, dense: np.ndarray) -> None:
        values = (np.minimum(np.maximum(values, self._low), self._high) - self._mean) / self._scale
        unknown = np.isnan(values)
        if unknown.any():
            values[unknown] = 0
            dense[:, self.flags] = unknown
        dense[:, : self.flags.start] = values

    def _write_categories(self, codes: np.ndarray, dense: np.ndarray) -> None:
        # fmin turns NaN into the last slot, which then gets a zero.
        slots = np.fmin(codes, self._last_slots).astype(np.intp)
        slots += self.offsets
        slots += np.arange(len(dense))[:, None] * self.width
        is_known = (~np.isnan(codes)).astype(np.float32)
        dense.reshape(-1)[slots.reshape(-1)] = is_known.reshape(-1)
