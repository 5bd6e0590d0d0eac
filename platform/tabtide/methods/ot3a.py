"""OT3A: online test-time adaptation with a few high-certainty rows.

The methods follow the paper's sections 3.1 to 3.3, and each names its equation. The paper leaves
several steps open. Each of those is a setting, and docs/ot3a.md compares the readings.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from tabtide.data.rows import Rows
from tabtide.errors import TabtideError
from tabtide.methods.method import Context, Method, Optimiser, Timing
from tabtide.methods.neighbours import Matrix, Neighbours
from tabtide.models.calibration import TINY
from tabtide.models.output import Output, normalise
from tabtide.registry import Count, NonNegative, Positive, Share

if TYPE_CHECKING:
    from tabtide.methods.gradient import Learner

MIN_LABEL_MASS = 1e-4
"""A row that gets less label mass than this from propagation keeps its own pseudo-label."""
MIN_SPREAD = 1e-6
"""Probabilities that differ by less than this within a batch count as equal."""
TOLERANCE = 1e-5
"""The largest error that label propagation leaves in a row's label mass."""
MAX_ITERATIONS = 10_000


class Correction(NamedTuple):
    """What sections 3.1 and 3.2 find in a batch."""

    pseudo_labels: np.ndarray
    c2p: np.ndarray
    """True for each consistency-confident point."""
    target_prior: np.ndarray
    """The estimated class mix, p_t(y)."""


@dataclass(kw_only=True)
class OT3A(Method):
    """Estimate the class mix from confident, consistent rows, correct for it, and learn on them.

    A backbone that is not a network gets the correction alone.
    """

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
    predict: Timing = "before"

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

    @property
    def predicts(self) -> Timing:
        return self.predict

    def start(self, context: Context) -> None:
        super().start(context)
        self.source_prior = self.model.prior
        self.learner: Learner | None = None
        if self.lr and (self.em or self.pl) and self.model.backbone.is_network:
            from tabtide.methods import gradient  # it imports torch, which only a network needs

            self.learner = gradient.Learner(self.model, self.optimiser, lr=self.lr)

    def step(self, rows: Rows) -> Output:
        p = self._probabilities(rows)
        correction = self._correction(rows, p)
        if self.learner and correction.c2p.any():
            self._minimise_loss(self.learner, rows, correction)
            if self.predict == "after":
                p = self._probabilities(rows)
        return self._corrected(p, correction.target_prior)

    def infer(self, rows: Rows) -> Output:
        p = self._probabilities(rows)
        return self._corrected(p, self._correction(rows, p).target_prior)

    def _probabilities(self, rows: Rows) -> np.ndarray:
        """p_t(y|x) = softmax(f(x; θ_t)), as rows by classes."""
        return (self.learner or self.model).scores(rows)

    def _correction(self, rows: Rows, p: np.ndarray) -> Correction:
        if self.space == "inputs":
            neighbours = Neighbours.of(rows)
        else:
            neighbours = Neighbours(self.model.backbone.features(rows))
        scores = self._pseudo_label_scores(p)
        labels = scores.argmax(axis=1)
        one_hot = np.eye(p.shape[1], dtype=np.float32)[labels]

        c2p = np.ones(len(rows), dtype=bool)  # C2P = CFP ∩ CSP
        if self.cfp:
            c2p &= self._confident_points(scores, labels)
        if self.csp:
            c2p &= self._consistent_points(neighbours, one_hot)
        return Correction(labels, c2p, self._target_prior(p, neighbours, one_hot, c2p))

    # Section 3.1: consistency-confident points.

    def _pseudo_label_scores(self, p: np.ndarray) -> np.ndarray:
        """The scores whose largest is the pseudo-label ŷ: p, or p relative to its batch mean."""
        # Rows that all score alike, or a single row, have no rank within the batch.
        if self.pseudo_labels == "argmax" or np.ptp(p, axis=0).max() <= MIN_SPREAD:
            return p
        return normalise(p / (p.mean(axis=0) + TINY))

    def _confident_points(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """CFP = {x : f_ŷ(x) ≥ the τ_p quantile of the rows with the same pseudo-label}."""
        confidence = scores.max(axis=1)
        if self.confidence == "margin":
            runner_up = np.partition(scores, -2)[:, -2]
            confidence = np.log(confidence) - np.log(runner_up + TINY)
        confident = np.empty(len(labels), dtype=bool)
        for label in np.unique(labels):
            members = labels == label
            confident[members] = self._above_quantile(confidence[members], self.tau_p)
        return confident

    def _consistent_points(self, neighbours: Neighbours, one_hot: np.ndarray) -> np.ndarray:
        """CSP = {x : C(x) ≥ the τ_c quantile}.

        C(x) is the share of the neighbourhood B(x), x included, that has x's pseudo-label.
        """
        if self.neighbourhood == "nearest":
            others = neighbours.nearest(self.neighbours)
        else:
            others = neighbours.within_mean_distance
        votes = one_hot + others @ one_hot
        consistency = (votes * one_hot).sum(axis=1) / votes.sum(axis=1)
        return self._above_quantile(consistency, self.tau_c)

    def _above_quantile(self, values: np.ndarray, tau: float) -> np.ndarray:
        """Which values are at or above the τ quantile, or else among the top τ share."""
        quantile = tau if self.quantiles == "above" else 1 - tau
        rank = math.ceil(quantile * (len(values) - 1) - 1e-9)
        return values >= np.partition(values, rank)[rank]

    # Section 3.2: label shift correction.

    def _corrected(self, p: np.ndarray, target_prior: np.ndarray) -> Output:
        """p̃_t(y|x) = norm(p_t(y|x) · p_t(y) / p_s(y))."""
        return Output(normalise(p * (target_prior / self.source_prior) + TINY), prior=target_prior)

    def _target_prior(
        self, p: np.ndarray, neighbours: Neighbours, one_hot: np.ndarray, c2p: np.ndarray
    ) -> np.ndarray:
        """p_t(y) = ζ p_L(y) + (1 - ζ) p_I(y), where ζ = ‖q - 1/K‖ and q is C2P's class mix."""
        from_model = self._model_prior(p)
        if not c2p.any():
            return from_model
        q = one_hot[c2p].mean(axis=0, dtype=float)
        zeta = np.linalg.norm(q - 1 / len(q))
        return zeta * self._propagated_prior(neighbours, one_hot, c2p) + (1 - zeta) * from_model

    def _model_prior(self, p: np.ndarray) -> np.ndarray:
        """p_I(y), the batch's mean of p_t(y|x)."""
        if self.model_estimate == "rebalanced":
            p = normalise(p / self.source_prior)
        return p.mean(axis=0)

    def _propagated_prior(
        self, neighbours: Neighbours, one_hot: np.ndarray, c2p: np.ndarray
    ) -> np.ndarray:
        """p_L(y), the share of the rows for which argmax F* = y."""
        if self.affinity == "rbf":
            affinity = neighbours.rbf_affinity(self.sigma)
        else:
            affinity = neighbours.knn_affinity(self.k)
        mass = propagate_labels(affinity, one_hot * c2p[:, None], self.alpha)
        reached = mass.sum(axis=1, keepdims=True) >= MIN_LABEL_MASS
        labels = np.where(reached, mass, one_hot).argmax(axis=1)
        return np.bincount(labels, minlength=one_hot.shape[1]) / len(labels)

    # Section 3.3: covariate shift correction.

    def _minimise_loss(self, learner: "Learner", rows: Rows, correction: Correction) -> None:
        """One step on the mean over C2P of L_pseudo + L_entropy."""
        log_p = learner.logits(rows, correction.c2p).log_softmax(dim=1)
        labels = correction.pseudo_labels[correction.c2p]
        pseudo_loss = -log_p[np.arange(len(labels)), labels]
        entropy_loss = -(log_p.exp() * log_p).sum(dim=1)
        learner.descend((self.pl * pseudo_loss + self.em * entropy_loss).mean())


@dataclass(kw_only=True)
class PrintedOT3A(OT3A):
    """OT3A as the paper's text has it, but with α = 0.5."""

    pseudo_labels: Literal["argmax", "relative"] = "argmax"
    quantiles: Literal["above", "top"] = "above"
    neighbourhood: Literal["mean_distance", "nearest"] = "mean_distance"
    model_estimate: Literal["mean", "rebalanced"] = "mean"


def propagate_labels(affinity: Matrix, seeds: np.ndarray, alpha: float) -> np.ndarray:
    """F* = (1 - α)(I - αS)⁻¹ Y, as the limit of the iteration F ← αSF + (1 - α)Y.

    `seeds` is Y: rows by classes, one-hot for the rows of C2P and zero for the others.
    """
    mass = seeds
    for _ in range(MAX_ITERATIONS):
        previous = mass
        mass = alpha * (affinity @ mass) + (1 - alpha) * seeds
        # The iteration contracts by α, so the last change bounds the distance to F*.
        if alpha * np.abs(mass - previous).max() <= (1 - alpha) * TOLERANCE:
            break
    return mass
