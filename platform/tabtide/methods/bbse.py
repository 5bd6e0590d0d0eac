"""A control: black-box shift estimation (Lipton et al., 2018)."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy.optimize import nnls

from tabtide.data.source import Source
from tabtide.methods.label_shift import MixEstimator, validation_probabilities
from tabtide.models.calibration import TINY
from tabtide.models.model import Model
from tabtide.models.output import normalise

Votes = Literal["soft", "hard"]
RIDGE = 1e-4
"""Where the confusion matrix is singular, this settles the estimate on the source's mix."""


@dataclass(kw_only=True)
class BBSE(MixEstimator):
    """Find the class mix that the source's confusion matrix turns into the predictions seen."""

    votes: Votes = "soft"
    """Hard votes say nothing when the model always predicts the majority, as it often does."""

    @classmethod
    def prepare(cls, model: Model, source: Source, seed: int) -> dict[str, np.ndarray]:
        """For each kind of vote, the mean vote of each true class."""
        (_, labels), p = validation_probabilities(model, source)
        present = np.unique(labels)
        confusion = {kind: np.eye(p.shape[1]) for kind in get_args(Votes)}
        for kind, matrix in confusion.items():
            matrix[present] = [_mean_vote(p[labels == label], kind) for label in present]
        return confusion

    def _estimate(self, p: np.ndarray) -> np.ndarray:
        system = np.vstack([self.summary[self.votes].T, RIDGE * np.eye(p.shape[1])])
        mix, _ = nnls(system, np.r_[_mean_vote(p, self.votes), RIDGE * self.source_mix])
        return normalise(mix + TINY)


def _mean_vote(p: np.ndarray, votes: str) -> np.ndarray:
    if votes == "soft":
        return p.mean(axis=0)
    return np.bincount(p.argmax(axis=1), minlength=p.shape[1]) / len(p)
