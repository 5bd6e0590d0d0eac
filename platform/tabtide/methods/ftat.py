"""FTAT: fully test-time adaptation for tabular data (Zhou et al., 2025), as its code runs."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor
from torch.nn import functional as F

from tabtide.data.rows import Rows
from tabtide.methods.gradient import Learner, entropy, top_two_gap
from tabtide.methods.method import Context, Method
from tabtide.methods.neighbours import Neighbours
from tabtide.models.calibration import reweight
from tabtide.models.output import Output
from tabtide.registry import Positive, Share


@dataclass(kw_only=True)
class FTAT(Method):
    """Average three copies that learn at different rates, under a running prior."""

    needs = ("classes", "network")
    state = ("slow", "medium", "fast", "prior")

    lr: Positive = 1e-4
    """The medium copy's rate. The others have a tenth of it and five times it."""
    agreement: Share = 0.7
    """A row is learnt from if this share of its neighbourhood has its predicted class."""
    confidence: Share = 0.7
    """Rows with a top probability above this move the prior."""
    smoothing: Share = 0.1
    unpredicted: Literal["ignore", "freeze"] = "ignore"
    """While some class is never predicted, the authors' code freezes the prior."""

    def start(self, context: Context) -> None:
        super().start(context)
        self.learners = [Learner(self.model, "sgd", lr=self.lr * times) for times in (0.1, 1, 5)]
        self.slow, self.medium, self.fast = self.learners
        self.prior = self.source_prior = self.model.prior

    def step(self, rows: Rows) -> Output:
        p, losses = self._average(rows)
        kept = self._consistent(rows, p)
        if kept.any():
            for learner, loss in zip(self.learners, losses, strict=True):
                learner.descend(loss[kept].mean())
        # The prediction has the copies from before their step, and the prior from after its update.
        self._update_prior(self._corrected(p).scores)
        return self._corrected(p)

    @torch.no_grad()
    def infer(self, rows: Rows) -> Output:
        p, _ = self._average(rows)
        return self._corrected(p)

    def _average(self, rows: Rows) -> tuple[np.ndarray, list[Tensor]]:
        """The copies' mean, each weighted by one less its mean loss, and their losses by row."""
        copies = [learner.logits(rows).softmax(dim=1) for learner in self.learners]
        losses = [_row_losses(p) for p in copies]
        with torch.no_grad():
            weights = F.normalize(1 - torch.stack(losses).mean(dim=1), p=1, dim=0)
            mean = torch.tensordot(weights, torch.stack(copies), dims=1)
        return mean.cpu().double().numpy(), losses

    def _corrected(self, p: np.ndarray) -> Output:
        return Output(reweight(p, self.prior / self.source_prior), prior=self.prior)

    def _consistent(self, rows: Rows, p: np.ndarray) -> np.ndarray:
        one_hot = np.eye(p.shape[1], dtype=np.float32)[p.argmax(axis=1)]
        votes = one_hot + Neighbours.of(rows).within_mean_distance @ one_hot
        return (votes * one_hot).sum(axis=1) / votes.sum(axis=1) >= self.agreement

    def _update_prior(self, q: np.ndarray) -> None:
        """The released rule, which settles near a uniform prior whatever the target's mix."""
        labels, confident = q.argmax(axis=1), q.max(axis=1) > self.confidence
        predicted, confusion = np.unique(labels), np.eye(q.shape[1])
        if not confident.any() or (self.unpredicted == "freeze" and len(predicted) < q.shape[1]):
            return
        confusion[predicted] = [q[labels == label].mean(axis=0) for label in predicted]
        estimate = np.linalg.lstsq(confusion, q[confident].mean(axis=0))[0]
        self.prior = softmax(self.prior - self.smoothing * estimate)


def _row_losses(p: Tensor) -> Tensor:
    """Entropy times margin. As in the authors' code, probabilities are taken for logits."""
    # Scaled to the range of two classes, so that no copy's weight is negative with more.
    return entropy(p) / math.log2(p.shape[1]) * top_two_gap(p)
