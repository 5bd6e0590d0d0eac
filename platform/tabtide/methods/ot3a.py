"""OT3A: online test-time adaptation with a few high-certainty rows.

The paper leaves several steps open. Each is a setting; docs/ot3a.md compares the readings.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from tabtide.data.rows import Rows
from tabtide.errors import TabtideError
from tabtide.methods.awake import new_learner
from tabtide.methods.gradient import Learner
from tabtide.methods.method import Context, Method
from tabtide.methods.neighbours import Geometry, gather, propagate
from tabtide.methods.stepper import Optimiser
from tabtide.models.neural import Neural
from tabtide.models.output import Output, normalise
from tabtide.registry import Count, NonNegative, Positive, Share

REACHED = 1e-4
"""A row that gets less label mass than this from propagation keeps its own pseudo-label."""
ALIKE = 1e-6
TINY = 1e-12


@dataclass(kw_only=True)
class OT3A(Method):
    """Estimate the class mix from confident, consistent rows, correct for it, and learn on them.

    A backbone that is not a network gets the correction alone.
    """

    predicts = "before"
    state = ("learner",)

    tau_p: Share = 0.25
    tau_c: Share = 0.7
    alpha: Share = 0.5
    affinity: Literal["rbf", "knn"] = "rbf"
    sigma: Positive = 1.0
    k: Count = 10

    # Where the paper is ambiguous or silent.
    pseudo_labels: Literal["argmax", "relative"] = "relative"
    quantiles: Literal["above", "top"] = "top"
    confidence: Literal["probability", "margin"] = "probability"
    neighbourhood: Literal["mean_distance", "nearest"] = "nearest"
    neighbours: Count = 10
    space: Literal["inputs", "features"] = "inputs"
    model_estimate: Literal["mean", "rebalanced"] = "rebalanced"
    optimiser: Optimiser = "adam"
    lr: NonNegative = 1e-5
    predict: Literal["before", "after"] = "before"

    # The ablations of Table 3.
    cfp: bool = True
    csp: bool = True
    em: bool = True
    pl: bool = True

    def __post_init__(self) -> None:
        if self.alpha == 1:
            raise TabtideError(
                "alpha must be below 1. At 1, (1 - α)(I - αS)⁻¹ is zero times the inverse of a "
                "singular matrix, so no label propagates. The paper's Table 2 uses 0.2 to 0.8."
            )

    def start(self, context: Context) -> None:
        super().start(context)
        self.source_prior = self.model.prior
        learns = self.lr and (self.em or self.pl) and isinstance(self.model.backbone, Neural)
        self.learner = new_learner(self.model, self.optimiser, self.lr) if learns else None

    def step(self, rows: Rows) -> Output:
        p, geometry = self._probabilities(rows), self._geometry(rows)
        # Rows that all score alike, or a single row, have no rank within the batch.
        relative = self.pseudo_labels == "relative" and np.ptp(p, axis=0).max() > ALIKE
        scores = normalise(p / (p.mean(axis=0) + TINY)) if relative else p
        labels = scores.argmax(axis=1)
        one_hot = (labels == np.arange(p.shape[1])[:, None]).astype(np.float32)

        selected = np.ones(len(rows), dtype=bool)  # C2P, section 3.1
        if self.cfp:
            selected &= self._confident(scores, labels)
        if self.csp:
            selected &= self._consistent(geometry, one_hot)

        prior = self._class_mix(p, geometry, one_hot, labels, selected)  # section 3.2
        if self.learner and selected.any():  # section 3.3
            self._learn(self.learner, rows, selected, one_hot)
            if self.predict == "after":
                p = self._probabilities(rows)
        return Output(normalise(p * (prior / self.source_prior) + TINY), prior=prior)

    def _probabilities(self, rows: Rows) -> np.ndarray:
        return (self.learner or self.model).scores(rows)

    def _geometry(self, rows: Rows) -> Geometry:
        if self.space == "inputs":
            return Geometry.of(rows)
        return Geometry(torch.from_numpy(self.model.backbone.features(rows)))

    def _confident(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """CFP: the most confident rows within each predicted class."""
        confidence = scores[np.arange(len(labels)), labels]
        if self.confidence == "margin":
            confidence = np.log(confidence) - np.log(np.partition(scores, -2)[:, -2] + TINY)
        confident = np.empty(len(labels), dtype=bool)
        for label in np.flatnonzero(np.bincount(labels)):
            members = labels == label
            confident[members] = self._passes(confidence[members], self.tau_p)
        return confident

    def _consistent(self, geometry: Geometry, one_hot: np.ndarray) -> np.ndarray:
        """CSP: the rows whose neighbourhood, which includes them, agrees with them most."""
        nearest = self.neighbourhood == "nearest"
        near = geometry.nearest(self.neighbours) if nearest else geometry.within_mean_distance
        votes = one_hot + gather(near, one_hot)
        return self._passes((votes * one_hot).sum(axis=0) / votes.sum(axis=0), self.tau_c)

    def _passes(self, values: np.ndarray, tau: float) -> np.ndarray:
        """Which values are at or above the τ quantile, or else among the top τ share."""
        quantile = tau if self.quantiles == "above" else 1 - tau
        rank = math.ceil(quantile * (len(values) - 1) - 1e-9)
        return values >= np.partition(values, rank)[rank]

    def _class_mix(
        self,
        p: np.ndarray,
        geometry: Geometry,
        one_hot: np.ndarray,
        labels: np.ndarray,
        selected: np.ndarray,
    ) -> np.ndarray:
        """The model's estimate and that of label propagation, mixed by C2P's imbalance ζ."""
        classes = p.shape[1]
        rebalanced = self.model_estimate == "rebalanced"
        from_model = (normalise(p / self.source_prior) if rebalanced else p).mean(axis=0)
        if not selected.any():
            return from_model
        affinity = geometry.rbf(self.sigma) if self.affinity == "rbf" else geometry.knn(self.k)
        spread = propagate(affinity, one_hot * selected, self.alpha)
        propagated = np.where(spread.sum(axis=0) < REACHED, labels, spread.argmax(axis=0))
        zeta = np.linalg.norm(_shares(labels[selected], classes) - 1 / classes)
        return zeta * _shares(propagated, classes) + (1 - zeta) * from_model

    def _learn(
        self, learner: Learner, rows: Rows, selected: np.ndarray, one_hot: np.ndarray
    ) -> None:
        """One step on C2P's cross-entropies: with the pseudo-labels, and with the output itself."""
        log_p = learner.logits(rows, selected).log_softmax(dim=1)
        targets = torch.from_numpy(self.pl * one_hot.T[selected]).to(log_p.device)
        if self.em:
            targets = targets + log_p.exp()
        learner.descend((targets * log_p).sum() / -len(log_p))


@dataclass(kw_only=True)
class PrintedOT3A(OT3A):
    """OT3A as the paper's text has it, but with α = 0.5."""

    pseudo_labels: Literal["argmax", "relative"] = "argmax"
    quantiles: Literal["above", "top"] = "above"
    neighbourhood: Literal["mean_distance", "nearest"] = "mean_distance"
    model_estimate: Literal["mean", "rebalanced"] = "mean"


def _shares(labels: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(labels, minlength=classes) / len(labels)
