"""A table of NumPy arrays to which rows can be added cheaply."""

from collections.abc import Mapping

import numpy as np

from tabtide.models.output import widen

LARGEST = 1e15


class RowBuffer:
    """Named arrays with one entry for each row. Appending takes amortised constant time.

    An array that only some rows have holds NaN for the others. When an array's last axis grows,
    as it does for a new class, the earlier rows get zeros there.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray] | None = None) -> None:
        self._arrays = {name: np.array(values) for name, values in (arrays or {}).items()}
        self._length = max(map(len, self._arrays.values()), default=0)
        self._capacity = self._length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name][: self._length]

    @property
    def names(self) -> set[str]:
        """The names of the arrays."""
        return set(self._arrays)

    @property
    def row_bytes(self) -> int:
        """The memory that one row takes."""
        return sum(values[:1].nbytes for values in self._arrays.values())

    def append(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Add rows at the end."""
        start = self._length
        end = start + len(next(iter(arrays.values())))
        if end > self._capacity:
            self._capacity = max(end, start + start // 2)
            for name in self._arrays:
                stored = self[name]
                self._arrays[name] = _blank(self._capacity, stored)
                self._arrays[name][:start] = stored
        self._length = end
        self.write(slice(start, end), arrays)

    def write(self, rows: slice | np.ndarray, arrays: Mapping[str, np.ndarray]) -> None:
        """Overwrite rows that exist."""
        for name, values in arrays.items():
            if name not in self._arrays:
                self._arrays[name] = _blank(self._capacity, values)
            elif values.ndim > 1:
                self._arrays[name] = widen(self._arrays[name], values.shape[-1])
                values = widen(values, self._arrays[name].shape[-1])
            self._arrays[name][rows] = values

    def keep(self, rows: np.ndarray) -> None:
        """Drop all rows but these."""
        self._arrays = {name: self[name][rows] for name in self._arrays}
        self._length = self._capacity = len(rows)

    def to_dict(self) -> dict[str, np.ndarray]:
        """Copies of the arrays, from which the constructor makes an equal buffer."""
        return {name: self[name].copy() for name in self._arrays}


def compact(values: np.ndarray) -> np.ndarray:
    """Values in single precision, held to a size whose squares can still be summed in it."""
    return np.clip(values, -LARGEST, LARGEST, dtype=float).astype(np.float32)


def _blank(length: int, like: np.ndarray) -> np.ndarray:
    fill = np.nan if like.dtype.kind == "f" else 0
    return np.full((length, *like.shape[1:]), fill, dtype=like.dtype)
