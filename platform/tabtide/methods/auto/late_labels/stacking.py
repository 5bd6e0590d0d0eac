"""Stacking (Wolpert, 1992): the weights under which the experts' average would have done best."""

import numpy as np

from tabtide.methods.auto.late_labels.margins import is_regression
from tabtide.models.calibration import TINY, Loss, minimise
from tabtide.models.output import normalise

EFFECTIVE_ROWS = 200
"""Neighbouring rows err alike, so any number of labels counts as at most this many."""
PRIOR_PRECISION = 2.0
"""Of the normal prior that holds the logarithms of the weights together."""
FIRST_EXPERT_LEAD = 1.2
"""The prior mean of the logarithm of the first expert's weight, over the others'."""
MIN_BRIER_SCORE = 0.2
"""Added to the unit of the loss: a stretch that all experts get right says little about them."""


def stacking_weights(scores: np.ndarray, labels: np.ndarray, recency: np.ndarray) -> np.ndarray:
    """Weights that sum to one and minimise the Brier score, or the absolute error.

    Args:
        scores: (rows, experts, outputs), as given before each row's label was known.
        labels: Class codes or standardised numbers.
        recency: A weight for each row.
    """
    scores = scores.astype(float)
    row_weights = recency / (1 + recency.sum() / EFFECTIVE_ROWS)
    make_loss = _absolute_error if is_regression(scores) else _brier_score
    loss_of_weights = make_loss(scores, labels, row_weights)

    def loss(logarithms: np.ndarray) -> tuple[float, np.ndarray]:
        weights = _weights(logarithms)
        value, gradient = loss_of_weights(weights)
        return value, weights * (gradient - weights @ gradient)

    return _weights(minimise(loss, np.full(scores.shape[1], PRIOR_PRECISION)))


def _weights(logarithms: np.ndarray) -> np.ndarray:
    weights = np.exp(logarithms - logarithms.max())
    weights[0] *= np.exp(FIRST_EXPERT_LEAD)
    return normalise(weights)


def _brier_score(scores: np.ndarray, labels: np.ndarray, row_weights: np.ndarray) -> Loss:
    """Half the summed Brier score, in units of the best expert's mean."""
    errors = scores.copy()
    errors[np.arange(len(labels)), :, labels] -= 1
    products = np.tensordot(errors * row_weights[:, None, None], errors, axes=([0, 2], [0, 2]))
    products /= products.diagonal().min() / row_weights.sum() + MIN_BRIER_SCORE

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        return weights @ products @ weights / 2, products @ weights

    return loss


def _absolute_error(scores: np.ndarray, labels: np.ndarray, row_weights: np.ndarray) -> Loss:
    """The summed absolute error, smoothed at zero, in units of the best expert's typical one."""
    errors = scores[:, :, 0] - labels[:, None]
    errors /= np.median(np.abs(errors), axis=0).min() + TINY
    # A slip in one label would otherwise swamp the loss, and with it the optimiser's tolerance.
    errors = errors.clip(-100, 100)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        combined = errors @ weights
        sizes = np.sqrt(combined**2 + 0.01)
        return row_weights @ sizes, (row_weights * combined / sizes) @ errors

    return loss
