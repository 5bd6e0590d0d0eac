"""LAME: Laplacian-adjusted maximum-likelihood estimation (Boudiaf et al., 2022)."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch.nn import functional as F

from tabtide.data.rows import Rows
from tabtide.methods.method import Method
from tabtide.methods.neighbours import LOG_FLOOR, Geometry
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

    def _affinity(self, features: np.ndarray) -> Any:
        points = F.normalize(torch.from_numpy(features).flatten(1).float())
        if self.affinity == "linear":
            return (points @ points.T).double().numpy()
        geometry = Geometry(points)
        if self.affinity == "knn":
            # Tables have duplicate rows, so those that tie share the k votes.
            return geometry.knn(self.k) * min(self.k, len(points) - 1)
        squared = geometry.squared.clamp(min=0).fill_diagonal_(0)
        sigma = squared.kthvalue(min(self.reach, len(points))).values.sqrt().mean().clamp(min=1e-3)
        return (squared / (-2 * sigma**2)).clamp_(min=LOG_FLOOR).exp_().double().numpy()
