"""Small models that are fitted at training time: the calibration, and a logistic regression."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from tabtide.data.rows import Rows

FLOORS = (0.0, 0.01, 0.03, 0.1)
"""Shares of the prior to add to probabilities, for models such as forests that answer zero."""
FLOOR_GAIN = 3.0
"""The log-likelihood that a floor must gain."""
DOUBT = 0.3
"""The prior standard deviation of the logarithm of a sharpness."""
COLUMN_DOUBT = 0.1
"""The same, for what one absent column adds to it."""
RIDGE = 20.0
"""On the logistic regression's weights, against a loss that is summed over rows."""

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


def calibrated(outputs: np.ndarray, fit: dict[str, Any]) -> np.ndarray:
    """Outputs under the calibration for complete rows."""
    if fit["floor"]:
        p = np.exp(outputs - outputs.max(axis=0))
        outputs = np.log(p / p.sum(axis=0) + fit["floor"] * np.exp(fit["blind"]))
    return fit["sharpness"] * outputs + fit["offset"]


def unchanged(blind: np.ndarray) -> dict[str, Any]:
    """The calibration that does nothing. `blind` is the best output for a row with no column."""
    return {"floor": 0.0, "sharpness": 1.0, "offset": 0.0, "blind": blind}


def fit_whole(logits: np.ndarray, labels: np.ndarray, blind: np.ndarray) -> dict[str, Any]:
    """A floor under the probabilities, one sharpness, and an offset for each class."""
    classes = len(logits)
    fits = [unchanged(blind) | {"floor": floor} for floor in FLOORS]
    losses = np.array([summed_loss(calibrated(logits, fit), labels)[0] for fit in fits])
    losses[0] -= FLOOR_GAIN
    fit = fits[losses.argmin()]
    logits = calibrated(logits, fit)

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        sharp = np.exp(theta[0]) * logits
        value, slope = summed_loss(sharp + theta[1:, None], labels)
        return value, np.r_[(slope * sharp).sum(), slope.sum(axis=1)]

    plain, free = (_minimum(loss, np.r_[DOUBT**-2, np.full(classes, r)]) for r in (1e4, 1))
    # Offsets change decisions, so they must gain well more than chance would give them.
    gain = max(loss(plain)[0] - loss(free)[0], 1e-9)
    theta = plain + (free - plain) * max(1 - (classes + 1) / gain, 0)
    return fit | {"sharpness": float(np.exp(theta[0])), "offset": theta[1:, None]}


def fit_absent(
    outputs: np.ndarray, blind: np.ndarray, labels: np.ndarray, masks: np.ndarray, worth: float
) -> tuple[float, np.ndarray]:
    """How much each absent column should shrink the outputs toward `blind`, after the loss.

    `worth` is the share of the rows that are distinct.
    """
    design = np.column_stack([masks.mean(axis=1), masks])

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        kept = np.exp(design @ theta) * (outputs - blind)
        value, slope = summed_loss(blind + kept, labels)
        return worth * value, worth * (slope * kept).sum(axis=0) @ design

    theta = _minimum(loss, np.r_[DOUBT, np.full(masks.shape[1], COLUMN_DOUBT)] ** -2)
    return loss(theta)[0], theta[0] / masks.shape[1] + theta[1:]


def fit_linear(rows: Rows, labels: np.ndarray, blind: np.ndarray) -> dict[str, Any]:
    """The weights and offsets of a logistic regression on the dense rows."""
    layout, centre = rows.schema.layout, rows.dense.mean(axis=0)
    x = rows.dense - centre

    def parts(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = theta.reshape(len(blind), -1)
        return table[:, 1:].astype(x.dtype), table[:, :1] + blind

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        weights, offset = parts(theta)
        value, slope = summed_loss(weights @ x.T + offset, labels)
        return value, np.column_stack([slope.sum(axis=1), slope.astype(x.dtype) @ x]).ravel()

    ridge = np.tile(np.r_[1, np.full(x.shape[1], RIDGE)], len(blind))
    weights, offset = parts(_minimum(loss, ridge))
    # An unknown category sets no slot, and must count as the average one.
    for start, count in zip(layout.offsets, layout.slots, strict=True):
        block = slice(start, start + count)
        weights[:, block] -= weights[:, block] @ centre[block, None]
    return {"weights": weights, "offset": offset - (weights @ centre)[:, None]}


def summed_loss(outputs: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """The cross-entropy, or half the squared error, and its gradient in the outputs."""
    if len(outputs) == 1:
        return float(((outputs - labels) ** 2).sum() / 2), outputs - labels
    outputs, own = outputs - outputs.max(axis=0), (labels, np.arange(len(labels)))
    p = np.exp(outputs)
    total = p.sum(axis=0)
    p /= total
    p[own] -= 1
    return float(np.log(total).sum() - outputs[own].sum()), p


def _minimum(loss: Loss, ridge: np.ndarray) -> np.ndarray:
    """The parameters that minimise a loss under a ridge penalty."""

    def penalised(theta: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = loss(theta)
        return value + ridge @ theta**2 / 2, slope + ridge * theta

    start, options = np.zeros(len(ridge)), {"maxiter": 60, "ftol": 1e-6}
    return scipy.optimize.minimize(penalised, start, jac=True, method="L-BFGS-B", options=options).x
