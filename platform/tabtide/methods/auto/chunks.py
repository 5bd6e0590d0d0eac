"""The stream's columns as the mean of each chunk of rows."""

import numpy as np
import pandas as pd

from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.methods.auto.state import CHUNK, HORIZON, Stateful

MAX_NUMBER = 1e19
"""No count, amount or time stamp is larger."""


class Chunks(Stateful):
    """The long-run mean of each coordinate, and the sum of the chunk that is not yet full."""

    def __init__(self, owners: np.ndarray) -> None:
        self._owners = owners
        self.mean, self.rows, self.partial = np.zeros((3, len(owners)))
        self.present = np.ones(len(owners), dtype=bool)

    def add(self, x: np.ndarray, absent: np.ndarray | None, filled: int) -> np.ndarray:
        """Each chunk's gap from the long-run mean, after `filled` rows of the first have come."""
        count, left = divmod(filled + len(x), CHUNK)
        gaps = np.empty((count, x.shape[1]))
        if count:
            first, last = CHUNK - filled, len(x) - left
            ones = np.ones(CHUNK, x.dtype)
            gaps[0] = self.partial + ones[:first] @ x[:first]
            gaps[1:] = ones @ x[first:last].reshape(count - 1, CHUNK, x.shape[1])
            self.present[:] = absent is None or ~np.take(absent.any(axis=0), self._owners)
            self.rows = np.minimum(self.rows + count * CHUNK * self.present, HORIZON)
            gaps -= CHUNK * self.mean
            move = gaps.sum(axis=0) * self.present / np.maximum(self.rows, count * CHUNK)
            self.mean += move
            gaps /= CHUNK
            gaps -= move
            self.partial[:], x = 0, x[last:]
        if len(x):
            self.partial += x.sum(axis=0)
        return gaps


def of_values(schema: Schema) -> np.ndarray:
    """Which dense coordinates hold values. The others say that a number is empty or infinite."""
    layout = schema.layout
    numeric = np.array([column.kind == "number" for column in schema.columns])
    values = ~numeric[schema.owners[layout.origins]]
    values[: layout.flags.start], values[layout.flags] = True, False
    return values


def sketch(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """A small number for each cell, where only the columns' names are known; and the wild rows."""
    assert rows.frame is not None
    x = np.zeros((len(rows), len(rows.schema.names)), dtype=np.float32)
    headers = rows.schema.match(rows.frame.columns)
    for i, name in enumerate(rows.schema.names):
        if name not in headers:
            continue
        cells = rows.frame[headers[name]]
        if cells.dtype.kind in "fiub":
            x[:, i] = np.arcsinh(cells.to_numpy(float, na_value=0))
        else:
            x[:, i] = pd.util.hash_array(cells.astype(str).to_numpy(object)) % 8
    wild = np.abs(x) > np.arcsinh(MAX_NUMBER)
    x[wild] = 0
    return x, wild.any(axis=1)
