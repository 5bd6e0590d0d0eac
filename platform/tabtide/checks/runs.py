"""Each column's current run of equal values, followed from batch to batch."""

from typing import NamedTuple, Self

import numpy as np

from tabtide.data.privacy import MIN_ROWS

NO_VALUE = -1
CHANGE_MEMORY_ROWS = 128
_HASH_MODULUS = 65521


def hashes(values: np.ndarray) -> np.ndarray:
    """A 16-bit hash of each value, by which a run is recognised without storing its value."""
    return (_bits(values) % _HASH_MODULUS).astype(np.int64)


class Runs(NamedTuple):
    """Arrays over the columns, as they stand at the end of a batch."""

    length: np.ndarray
    hash: np.ndarray
    is_blank: np.ndarray
    """Whether the run is of zeros or of empty cells."""
    leading: np.ndarray
    """The batch's first rows that carried on the previous batch's run."""
    trailing: np.ndarray
    """The batch's last rows that belong to the current run."""
    change_share: np.ndarray
    """Of the latest rows before the current run, the share that differed from the row before."""

    @classmethod
    def start(cls, columns: int) -> Self:
        """The runs before the first row."""
        zeros = np.zeros(columns, dtype=np.int64)
        return cls(
            zeros, np.full(columns, NO_VALUE), zeros.astype(bool), zeros, zeros, np.ones(columns)
        )

    def after(self, values: np.ndarray) -> "Runs":
        """The runs once a batch of columns by rows has followed."""
        count, bits = values.shape[1], _bits(values)
        # The extra column ends the search in a line that never changes.
        changes = np.ones((len(bits), count + 1), dtype=bool)
        np.not_equal(bits[:, 1:], bits[:, :-1], out=changes[:, 1:-1])
        first, last = hashes(values[:, [0, -1]]).T
        leading = (changes[:, 1:].argmax(axis=1) + 1) * (first == self.hash)
        trailing = changes[:, -2::-1].argmax(axis=1) + 1
        length = np.where(leading == count, self.length + count, trailing)
        # A short run at the end of a long batch tells nothing, and would describe its last row.
        is_kept = length >= MIN_ROWS if count > 4 * MIN_ROWS else True
        is_blank = ~(np.abs(values[:, -1]) > 0) & is_kept
        # The rows of a run count once it has ended.
        change_count = changes[:, 1:-1].sum(axis=1) + (leading == 0)
        closed_rows = self.length + count - length
        weight = 1 - np.exp(-closed_rows / CHANGE_MEMORY_ROWS)
        observed = change_count / np.maximum(closed_rows, 1)
        change_share = self.change_share + weight * (observed - self.change_share)
        kept_hash = np.where(is_kept, last, NO_VALUE)
        return Runs(length, kept_hash, is_blank, leading, trailing, change_share)


def _bits(values: np.ndarray) -> np.ndarray:
    """Values as integers, so that NaN equals NaN. Adding zero turns -0.0 into 0.0."""
    return (values + 0.0).view(np.uint64)
