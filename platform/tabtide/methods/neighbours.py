"""Distances, neighbours and affinities between the rows of one batch."""

import math
from functools import cached_property
from typing import TypeAlias

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from tabtide.data.rows import Rows

LOG_FLOOR = -40.0
"""Smaller log weights are raised to this: denormal numbers slow a CPU down many times."""
TOLERANCE = 1e-5
CYCLE = 5
"""Iterations between two extrapolations. After `MAX_CYCLES`, a dense solve is the faster way."""
MAX_CYCLES = 16
RIDGE = 1e-12
KEPT_KERNELS = 5
"""RBF affinities that a batch keeps: enough for a grid, and a bound for a random search."""
FEW_CLASSES = 3
"""Up to here, a product for each class is faster than one for all."""

Matrix: TypeAlias = Tensor | csr_array


class Geometry:
    """The n-by-n matrices of a batch, each computed once."""

    def __init__(self, points: Tensor) -> None:
        self.points = points
        self._nearest: dict[int, csr_array] = {}
        self._knn: dict[int, csr_array] = {}
        self._rbf: dict[float, Tensor] = {}
        self._least = np.empty((len(points), 0), dtype=np.float32)

    @classmethod
    def of(cls, rows: Rows) -> "Geometry":
        """The geometry of the dense rows, shared by all who are given the same batch."""
        return rows.memo("geometry", lambda: cls(torch.from_numpy(rows.dense)))

    @cached_property
    def squared(self) -> Tensor:
        """Squared Euclidean distances, with infinity from each row to itself."""
        points = self.points.numpy()
        x = torch.from_numpy(points.compress(points.any(axis=0), axis=1))  # many slots are unused
        norms, ones = (x * x).sum(dim=1, keepdim=True), x.new_ones(len(x), 1)
        squared = torch.cat([-2 * x, norms, ones], dim=1) @ torch.cat([x, ones, norms], dim=1).T
        return squared.fill_diagonal_(math.inf)

    @cached_property
    def within_mean_distance(self) -> Tensor:
        """One for each other row that is no further than the batch's mean distance."""
        distances = self.squared.clamp(min=0).sqrt_().fill_diagonal_(0)
        return distances.le_(distances.mean()).fill_diagonal_(0)

    def nearest(self, k: int) -> csr_array:
        """One for each of a row's k nearest other rows, and for any that tie with the last."""
        if k not in self._nearest:
            squared, n = self.squared.numpy(), len(self.points)
            pairs = np.flatnonzero(squared <= self._radius(min(k, n - 1)))
            starts = pairs.searchsorted(np.arange(n + 1) * n)
            ones = np.ones(len(pairs), dtype=np.float32)
            self._nearest[k] = csr_array((ones, pairs % n, starts), shape=(n, n))
        return self._nearest[k]

    def _radius(self, k: int) -> np.ndarray | float:
        """Each row's squared distance to its k-th nearest. One selection serves several k."""
        if k > self._least.shape[1]:
            # NumPy's vectorised selection is several times faster than torch.topk.
            count = min(3 * k, len(self.points))
            self._least = np.sort(np.partition(self.squared.numpy(), count - 1)[:, :count])
        return self._least[:, k - 1, None] if k else -math.inf

    def knn(self, k: int) -> csr_array:
        """The kNN affinity, with rows that sum to one."""
        if k not in self._knn:
            near = self.nearest(k)
            counts = np.diff(near.indptr)
            weights = 1 / counts.repeat(counts).astype(np.float32)
            self._knn[k] = csr_array((weights, near.indices, near.indptr), shape=near.shape)
        return self._knn[k]

    def rbf(self, sigma: float) -> Tensor:
        """The RBF affinity, normalised in log space since a narrow kernel underflows."""
        if len(self.points) == 1:
            return torch.zeros(1, 1)
        if sigma in self._rbf:
            return self._rbf[sigma]
        # Both are for speed: a row is laid out as a column, and powers of two stand in for e.
        bits = 1 / math.log(2)
        excess = self.squared - self.squared.amin(dim=0)
        weights = excess.mul_(-0.5 * bits / sigma**2).clamp_(min=LOG_FLOOR * bits).exp2_()
        affinity = weights.div_(weights.sum(dim=0)).T
        if len(self._rbf) < KEPT_KERNELS:
            self._rbf[sigma] = affinity
        return affinity


def gather(matrix: Matrix, values: np.ndarray) -> np.ndarray:
    """Each row's weighted sum of the others' values, which are given as classes by rows."""
    if len(values) <= FEW_CLASSES:
        weights = matrix.numpy() if isinstance(matrix, Tensor) else matrix
        return np.array([weights @ each for each in values])
    if isinstance(matrix, Tensor):
        return torch.mm(torch.from_numpy(values), matrix.T).numpy()
    return np.ascontiguousarray((matrix @ values.T).T)


def propagate(affinity: Matrix, seeds: np.ndarray, alpha: float) -> np.ndarray:
    """The fixed point of F = αSF + (1 - α)Y, for seeds Y given as classes by rows."""
    # Starting from Y and not from zero gives each row its full mass at once.
    spread, seeds = seeds, (1 - alpha) * seeds
    for _ in range(MAX_CYCLES):
        trail = [spread]
        for _ in range(CYCLE):
            trail.append(alpha * gather(affinity, trail[-1]) + seeds)
        spread, move = _extrapolate(np.array(trail, dtype=float))
        if alpha * move <= (1 - alpha) * TOLERANCE:
            return spread
    dense = affinity.numpy() if isinstance(affinity, Tensor) else affinity.toarray()
    system = torch.eye(len(dense)) - alpha * torch.from_numpy(dense)
    return torch.linalg.solve(system, torch.from_numpy(seeds).T).T.numpy()


def _extrapolate(trail: np.ndarray) -> tuple[np.ndarray, float]:
    """Anderson's acceleration: the mean of iterates that moves least, and its largest move."""
    points = trail.reshape(len(trail), -1)
    moves = points[1:] - points[:-1]
    products = moves @ moves.T
    products += RIDGE * (1 + products.trace()) * np.eye(len(moves))
    weights = np.linalg.solve(products, np.ones(len(moves)))
    weights /= weights.sum()
    mean = (weights @ points[1:]).reshape(trail.shape[1:])
    return mean.astype(np.float32), np.abs(weights @ moves).max()
