"""A control: EM on the class mix (Saerens et al., 2002), calibrated (Alexandari et al., 2020)."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.methods.label_shift import TINY, MixEstimator, validated
from tabtide.methods.method import Context
from tabtide.models.model import Model
from tabtide.models.output import normalise, softmax

MAX_ITERATIONS = 1000
TOLERANCE = 1e-6


@dataclass(kw_only=True)
class CalibratedEM(MixEstimator):
    """Find the likeliest class mix by EM, after bias-corrected temperature scaling (BCTS)."""

    @classmethod
    def prepare(cls, model: Model, source: Source, seed: int) -> dict[str, np.ndarray]:
        """The scale and biases that calibrate the model, and the class mix that they imply."""
        (_, labels), p = validated(model, source)
        log_p = np.log(p + TINY)
        scaling = _fit_scaling(log_p, labels)
        return {"scaling": scaling, "mix": _scaled(log_p, scaling).mean(axis=0) + TINY}

    def start(self, context: Context) -> None:
        super().start(context)
        # EM is consistent only from the mix that the calibrated probabilities assume.
        self.source_mix = self.summary["mix"]

    def _scores(self, rows: Rows) -> np.ndarray:
        return _scaled(np.log(self.model.scores(rows) + TINY), self.summary["scaling"])

    def _estimate(self, p: np.ndarray) -> np.ndarray:
        likelihoods, mix = p / self.source_mix, self.source_mix
        for _ in range(MAX_ITERATIONS):
            previous, mix = mix, normalise(mix * ((1 / (likelihoods @ mix)) @ likelihoods))
            if np.abs(mix - previous).max() < TOLERANCE:
                break
        return mix


def _scaled(log_p: np.ndarray, scaling: np.ndarray) -> np.ndarray:
    return softmax(scaling[0] * log_p + scaling[1:])


def _fit_scaling(log_p: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """An inverse temperature and a bias for each class; a unit prior serves tiny tables."""
    classes = log_p.shape[1]
    identity, truth = np.r_[1.0, np.zeros(classes)], labels[:, None] == np.arange(classes)

    def loss(scaling: np.ndarray) -> tuple[float, np.ndarray]:
        p, change = _scaled(log_p, scaling), scaling - identity
        error = p - truth
        gradient = np.r_[(error * log_p).sum(), error.sum(axis=0)] + change
        return change @ change / 2 - np.log(p[truth] + TINY).sum(), gradient

    bounds = [(0.01, None)] + [(None, None)] * classes
    return minimize(loss, identity, jac=True, bounds=bounds, options={"maxiter": 50}).x
