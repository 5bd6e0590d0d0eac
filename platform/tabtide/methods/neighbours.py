"""Distances, neighbours and affinities between the rows of one batch."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from tabtide.data.rows import Rows

LOG_FLOOR = -40.0
"""Smaller log weights are raised to this, since denormal numbers slow a CPU down many times."""

Matrix = np.ndarray | csr_array


class Neighbours:
    """The n-by-n matrices of a batch of n points. Row i of each describes point i's neighbours."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = points
        self._nearest: dict[int, csr_array] = {}

    @classmethod
    def of(cls, rows: Rows) -> "Neighbours":
        """The neighbours among the dense rows, shared by all methods that get the same batch."""
        return rows.memo("neighbours", lambda: cls(rows.dense))

    @cached_property
    def squared_distances(self) -> np.ndarray:
        """Squared Euclidean distances, with infinity from each point to itself."""
        x = self.points[:, self.points.any(axis=0)]  # a batch leaves many one-hot columns empty
        norms = (x * x).sum(axis=1, keepdims=True)
        ones = np.ones_like(norms)
        # ‖a - b‖² = -2a·b + ‖a‖² + ‖b‖², as one matrix product.
        squared = np.hstack([-2 * x, norms, ones]) @ np.hstack([x, ones, norms]).T
        np.fill_diagonal(squared, np.inf)
        return squared

    @cached_property
    def within_mean_distance(self) -> np.ndarray:
        """One for each other point that is no further away than the batch's mean distance."""
        distances = np.sqrt(np.maximum(self.squared_distances, 0))
        np.fill_diagonal(distances, 0)
        near = distances <= distances.mean()
        np.fill_diagonal(near, False)
        return near.astype(np.float32)

    def nearest(self, k: int) -> csr_array:
        """One for each of the k nearest other points, and for any that tie with the last."""
        if k not in self._nearest:
            self._nearest[k] = self._find_nearest(k)
        return self._nearest[k]

    def _find_nearest(self, k: int) -> csr_array:
        squared, n = self.squared_distances, len(self.points)
        if n == 1:
            return csr_array((1, 1), dtype=np.float32)
        last = min(k, n - 1) - 1
        radius = np.partition(squared, last)[:, [last]]
        # The distances to two copies of one point can differ by rounding, and must still tie.
        norms = np.square(self.points).sum(axis=1, keepdims=True)
        radius += 4 * np.finfo(squared.dtype).eps * (norms + radius)
        row, column = np.divmod(np.flatnonzero(squared <= radius), n)
        row_starts = row.searchsorted(np.arange(n + 1))
        return csr_array((np.ones(len(row), dtype=np.float32), column, row_starts), shape=(n, n))

    def knn_affinity(self, k: int) -> csr_array:
        """s_ij = 1/k if point j is among the k nearest to point i. Each row sums to one."""
        affinity = self.nearest(k).copy()
        counts = np.diff(affinity.indptr)
        affinity.data /= counts.repeat(counts)
        return affinity

    def rbf_affinity(self, sigma: float) -> np.ndarray:
        """s_ij ∝ exp(-‖x_i - x_j‖² / 2σ²) for j ≠ i. Each row sums to one."""
        if len(self.points) == 1:
            return np.zeros((1, 1), dtype=np.float32)
        # Measured from each row's nearest point, the weights of a narrow kernel do not underflow.
        weights = self.squared_distances - self.squared_distances.min(axis=1, keepdims=True)
        weights *= -1 / (2 * sigma**2)
        np.exp(weights.clip(LOG_FLOOR, 0, out=weights), out=weights)
        weights /= weights.sum(axis=1, keepdims=True)
        return weights
