"""The linear experts: a recalibration, a discriminant analysis and a ridge regression."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tabtide.methods.auto.late_labels.margins import is_regression
from tabtide.models.calibration import TINY, minimise
from tabtide.models.output import softmax

SLOPE_PRECISION = 3.0
OFFSET_PRECISION = 0.5
WEIGHT_PRECISION = 10.0
"""The precisions of the normal priors that hold a correction near zero, in labelled rows."""
HUBER_THRESHOLD = 1.5
"""Residuals beyond this many times the median one count in proportion, and not squared."""
GROSS_ERROR = 1000
"""Beyond this many times, a residual is a slip in a label or a cell, and does not count."""
SHRINKAGE = 0.05
PRIOR_ROWS = 10
"""The covariance gets `SHRINKAGE` times the identity, and starts from that many rows of it."""
MAX_FEATURES = 256


@dataclass(frozen=True)
class Recalibration:
    """slope * margins + offset: a temperature and a bias for each class, or a line."""

    slope: float
    offset: np.ndarray

    @classmethod
    def fit(cls, margins: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Self:
        """Fit under a prior that is centred on no change."""
        precision = np.r_[SLOPE_PRECISION, np.full(margins.shape[1], OFFSET_PRECISION)]
        if is_regression(margins):
            design = np.column_stack([margins, np.ones(len(margins))])
            change = huber_ridge(design, labels - margins[:, 0], weights, precision)
        else:
            change = _logistic_change(margins, labels, weights, precision)
        return cls(1 + float(change[0]), change[1:])

    def __call__(self, margins: np.ndarray) -> np.ndarray:
        return self.slope * margins + self.offset


@dataclass(frozen=True)
class LinearModel:
    """Margins as a linear function of some of the features, whose last are the model's margins."""

    chosen: np.ndarray
    coefficients: np.ndarray
    intercept: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, labels: np.ndarray, weights: np.ndarray, outputs: int) -> Self:
        """Linear discriminant analysis for classes; for a quantity, a ridge fit to the residuals.

        Discriminant analysis needs far fewer labels than logistic regression (Efron, 1975), and
        owes nothing to the source's rule, so it serves where that rule has failed.
        """
        if outputs == 1:
            residuals = labels - x[:, -1]
            chosen = _most_correlated(x, residuals[:, None])
            coefficients, intercept = _ridge(x[:, chosen], residuals, weights)
        else:
            one_hot = np.eye(outputs, dtype=x.dtype)[labels]
            chosen = _most_correlated(x, one_hot)
            coefficients, intercept = _discriminant(x[:, chosen], one_hot, weights)
        return cls(chosen, coefficients, intercept)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x[:, self.chosen] @ self.coefficients + self.intercept


def independent_share(labels: np.ndarray) -> float:
    """What a label is worth if classes come in runs: the runs, over those of a random order."""
    runs = 1 + int(np.count_nonzero(np.diff(labels)))
    shares = np.bincount(labels) / len(labels)
    expected_runs = 1 + len(labels) * float(1 - shares @ shares)
    return min(runs / expected_runs, 1.0)


def huber_ridge(
    design: np.ndarray, values: np.ndarray, weights: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    """Ridge regression under the Huber loss, by three rounds of reweighted least squares."""
    residuals = values - np.median(values)
    for _ in range(3):
        sizes = np.abs(residuals) + TINY
        robust = weights * np.minimum(1, HUBER_THRESHOLD * np.median(sizes) / sizes)
        robust[sizes > GROSS_ERROR * np.median(sizes)] = 0
        weighted = design.T * robust
        products = weighted @ design
        # The second term keeps the system regular where huge values dwarf the prior.
        products += np.diag(precision + 1e-10 * products.diagonal())
        coefficients = np.linalg.solve(products, weighted @ values)
        residuals = values - design @ coefficients
    return coefficients


def _logistic_change(
    margins: np.ndarray, labels: np.ndarray, weights: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    true_class = (np.arange(len(labels)), labels)

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        gradient = softmax((1 + change[0]) * margins + change[1:])
        value = -weights @ np.log(gradient[true_class] + TINY)
        gradient[true_class] -= 1
        return value, np.r_[(weights @ (gradient * margins)).sum(), weights @ gradient]

    return minimise(loss, precision)


def _ridge(
    x: np.ndarray, residuals: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    precision = np.r_[np.full(x.shape[1] - 1, WEIGHT_PRECISION), SLOPE_PRECISION, OFFSET_PRECISION]
    fitted = huber_ridge(np.column_stack([x, np.ones(len(x))]), residuals, weights, precision)
    fitted[-2] += 1  # the model's own prediction, to which the residual is added
    return fitted[:-1, None], fitted[-1:]


def _discriminant(
    x: np.ndarray, one_hot: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    # The margins come last, and are brought to the scale of the other features.
    scale = np.maximum(x.std(axis=0), 1)
    centre = x.mean(axis=0)
    x = (x - centre) / scale
    weights = weights.astype(x.dtype)
    counts = weights @ one_hot
    means = (one_hot.T * weights) @ x / (counts[:, None] + 0.5)
    deviations = x - one_hot @ means
    scatter = ((deviations.T * weights) @ deviations).astype(float)
    scatter += (PRIOR_ROWS / 2 + SHRINKAGE * counts.sum()) * np.eye(len(scatter))
    coefficients = np.linalg.solve(scatter / (counts.sum() + PRIOR_ROWS), means.T)
    intercept = np.log(counts + 0.3) - (means.T * coefficients).sum(axis=0) / 2
    coefficients /= scale[:, None]
    return coefficients, intercept - centre @ coefficients


def _most_correlated(x: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """The positions of at most `MAX_FEATURES` features, in order. The last is always among them."""
    if x.shape[1] <= MAX_FEATURES:
        return np.arange(x.shape[1])
    covariance = x.T @ (outcomes - outcomes.mean(axis=0))
    relevance = np.linalg.norm(covariance, axis=1) / (x.std(axis=0) + 1e-3)
    relevance[-1] = np.inf
    return np.sort(np.argsort(-relevance, kind="stable")[:MAX_FEATURES])
