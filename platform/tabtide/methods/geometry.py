"""Distances, neighbours and affinities between the rows of one batch."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tabtide.data.rows import Rows

LOG_FLOOR = -40.0
"""Smaller log weights are raised to this: denormal numbers slow a CPU down many times."""
TOLERANCE = 1e-5
MAX_ITERATIONS = 200


class Geometry:
    """The n-by-n matrices of a batch, each computed once."""

    def __init__(self, points: Tensor) -> None:
        self.points = points
        self._matrices: dict[tuple[str, float], Tensor] = {}

    @classmethod
    def of(cls, rows: Rows) -> "Geometry":
        """The geometry of the dense rows, shared by all who are given the same batch."""
        return rows.memo("geometry", lambda: cls(torch.from_numpy(rows.dense)))

    @cached_property
    def squared(self) -> Tensor:
        """Squared Euclidean distances, with infinity from each row to itself."""
        x = self.points
        norms, ones = (x * x).sum(dim=1, keepdim=True), torch.ones_like(x[:, :1])
        squared = torch.cat([-2 * x, norms, ones], dim=1) @ torch.cat([x, ones, norms], dim=1).T
        return squared.fill_diagonal_(math.inf)

    @cached_property
    def within_mean_distance(self) -> Tensor:
        """One for each other row that is no further than the batch's mean distance."""
        distances = self.squared.clamp(min=0).sqrt_().fill_diagonal_(0)
        return distances.le_(distances.mean()).fill_diagonal_(0)

    def nearest(self, k: int) -> Tensor:
        """One for each of a row's k nearest other rows, and for any that tie with the last."""
        if ("nearest", k) not in self._matrices:
            rank = max(min(k, len(self.points) - 1) - 1, 0)
            # NumPy's vectorised selection is several times faster than torch.topk.
            radius = torch.from_numpy(np.partition(self.squared.numpy(), rank)[:, rank, None])
            near = torch.le(self.squared, radius, out=torch.empty_like(self.squared))
            self._matrices["nearest", k] = near.fill_diagonal_(0)
        return self._matrices["nearest", k]

    def knn(self, k: int) -> Tensor:
        """The kNN affinity, with rows that sum to one."""
        if ("knn", k) not in self._matrices:
            near = self.nearest(k)
            self._matrices["knn", k] = near / near.sum(dim=1, keepdim=True).clamp_(min=1)
        return self._matrices["knn", k]

    def rbf(self, sigma: float) -> Tensor:
        """The RBF affinity, normalised in log space since a narrow kernel underflows."""
        if len(self.points) == 1:
            return torch.zeros(1, 1)
        if ("rbf", sigma) not in self._matrices:
            excess = self.squared - self.squared.amin(dim=1, keepdim=True)
            weights = excess.mul_(-0.5 / sigma**2).clamp_(min=LOG_FLOOR).exp_()
            self._matrices["rbf", sigma] = weights.div_(weights.sum(dim=1, keepdim=True))
        return self._matrices["rbf", sigma]


def propagate(affinity: Tensor, seeds: Tensor, alpha: float) -> Tensor:
    """The fixed point of F = αSF + (1 - α)Y, for seeds Y given as classes by rows."""
    seeds = (1 - alpha) * seeds
    iterations = math.ceil(math.log(TOLERANCE) / math.log(alpha)) if alpha else 0
    if iterations > MAX_ITERATIONS:
        return torch.linalg.solve(torch.eye(len(affinity)) - alpha * affinity, seeds.T).T
    spread, transposed = seeds, affinity.T
    for _ in range(iterations):
        spread = torch.addmm(seeds, spread, transposed, alpha=alpha)
    return spread
