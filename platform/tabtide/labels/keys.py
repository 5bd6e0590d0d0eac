"""The 64-bit keys by which a label finds its row."""

import numpy as np
import pandas as pd

from tabtide.data.columns import scalar
from tabtide.data.rows import Rows

_DROPPED_BITS = 16
"""Numbers are compared to about 11 digits, since a trip through a text file alters the last."""


def row_keys(rows: Rows) -> np.ndarray:
    """Hash each row's cells.

    A wrapped estimator may read cells that the schema cannot encode, such as categories that it
    was never told of. Those count as the user wrote them.
    """
    keys = cell_keys(rows.cells)
    if rows.frame is None:
        return keys
    unknown = np.isnan(rows.cells[:, rows.schema.starts])
    headers = rows.schema.match(rows.frame.columns)
    for column in np.flatnonzero(unknown.any(axis=0)):
        name = rows.schema.names[column]
        if name not in headers:
            continue
        cells = rows.frame[headers[name]]
        written = unknown[:, column] & cells.notna().to_numpy()
        text = [str(scalar(cell)) for cell in cells[written].tolist()]
        hashes = pd.util.hash_array(np.array(text, dtype=object))
        keys[written] = combined_keys(keys[written], hashes)
    return keys


def cell_keys(cells: np.ndarray) -> np.ndarray:
    """Hash each row of a matrix of encoded cells. Equal rows get equal keys."""
    # There are many NaNs and two zeros, each with bits of its own.
    canonical = np.where(np.isnan(cells), np.inf, cells + 0.0).astype(np.float64, order="C")
    rounded = (canonical.view(np.uint64) + (1 << (_DROPPED_BITS - 1))) >> _DROPPED_BITS
    hashes = pd.util.hash_array(rounded.ravel()).reshape(cells.shape)
    multipliers = pd.util.hash_array(np.arange(1, cells.shape[1] + 1)) | 1
    return hashes @ multipliers


def combined_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One key for each pair of a key and a whole number."""
    return pd.util.hash_array(first + pd.util.hash_array(second.astype(np.int64)))


def occurrence_numbers(keys: np.ndarray) -> np.ndarray:
    """For each key, how many times it has occurred earlier in the array."""
    order = np.argsort(keys, kind="stable")
    ranked = keys[order]
    numbers = np.empty(len(keys), dtype=np.int64)
    numbers[order] = np.arange(len(keys)) - np.searchsorted(ranked, ranked)
    return numbers


def last_positions(stored: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The last position in `stored` of each wanted key, or -1 where it is not there."""
    if len(wanted) == 1:
        candidates = np.flatnonzero(stored == wanted[0])
    else:
        candidates = np.flatnonzero(pd.Index(stored, copy=False).isin(wanted))
    if not len(candidates):
        return np.full(len(wanted), -1)
    candidates = candidates[np.argsort(stored[candidates], kind="stable")]
    found = candidates[np.searchsorted(stored[candidates], wanted, side="right") - 1]
    return np.where(stored[found] == wanted, found, -1)
