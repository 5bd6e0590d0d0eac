"""LAME: Laplacian-adjusted maximum-likelihood estimation (Boudiaf et al., 2022)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tabtide.data.rows import Rows
from tabtide.methods.method import Method
from tabtide.methods.neighbours import LOG_FLOOR, Matrix, Neighbours
from tabtide.models.output import Output, softmax
from tabtide.registry import Count

MAX_ITERATIONS = 100
TOLERANCE = 1e-6


@dataclass(kw_only=True)
class LAME(Method):
    """Pull each row's probabilities toward those of the rows with similar features."""

    affinity: Literal["knn", "rbf", "linear"] = "knn"
    """The dense affinities grow with the batch, until every row gets the same class."""
    k: Count = 1
    """Neighbours, for `knn`. More of them pull harder toward the majority class."""
    reach: Count = 5
    """For `rbf`: σ is the mean distance to the row of this rank, counting the row itself."""

    def step(self, rows: Rows) -> Output:
        return Output(self._smooth(self.model.scores(rows), self.model.backbone.features(rows)))

    def _smooth(self, p: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Iterate Z = softmax(log p + WZ) from Z = p."""
        if len(p) == 1:
            return p
        affinity, log_p, z = self._affinity(features), np.log(p + 1e-10), p
        for _ in range(MAX_ITERATIONS):
            previous, z = z, softmax(log_p + affinity @ z)
            if np.abs(z - previous).max() < TOLERANCE:
                break
        return z

    def _affinity(self, features: np.ndarray) -> Matrix:
        """The matrix W, between the features scaled to unit length."""
        points = features.reshape(len(features), -1).astype(float)
        points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)
        if self.affinity == "linear":
            return points @ points.T
        neighbours = Neighbours(points)
        if self.affinity == "knn":
            # Tables have duplicate rows, so those that tie share the k votes.
            return neighbours.knn_affinity(self.k) * min(self.k, len(points) - 1)
        squared = np.maximum(neighbours.squared_distances, 0)
        np.fill_diagonal(squared, 0)
        rank = min(self.reach, len(points)) - 1
        sigma = max(np.sqrt(np.partition(squared, rank)[:, rank]).mean(), 1e-3)
        return np.exp(np.maximum(-squared / (2 * sigma**2), LOG_FLOOR))
