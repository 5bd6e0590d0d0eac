"""Prediction intervals for a regression: normalised split conformal prediction (Lei et al., 2018).

The nonconformity score is log(absolute error / expected absolute error of the row).
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import scipy

from tabtide.data.rows import Rows
from tabtide.data.source import Labelled
from tabtide.data.target import Target
from tabtide.decisions.error_scale import (
    NORMAL_MEAN_ERROR,
    ErrorScale,
    basis_precision,
    fit_log_scale,
    prediction_basis,
)
from tabtide.decisions.quantiles import EDGES, LabelledScores, histogram
from tabtide.labels.feedback import Feedback
from tabtide.models.calibration import TINY
from tabtide.models.model import Model
from tabtide.models.output import Output

EFFECTIVE_ROWS = 300
"""Neighbouring rows err alike, so any number of labels counts as at most this many."""
BIAS_BLOCKS = 16
MIN_BLOCK_ROWS = 20
BIAS_WEIGHT = 2.0
"""A bias is known from a few blocks only, and one miss of it is a miss of many rows."""
MEDIAN_VARIANCE = 3.45
"""n times the variance of the median of n normal values, over their median deviation squared."""
PRECISION = np.r_[basis_precision(), 10.0, 10.0]
"""Of the normal prior on each coefficient of the correction."""


def summarise(model: Model, tuning: Labelled, calibration: Labelled, seed: int) -> dict[str, Any]:
    """Fit the scale of the errors on some validation rows, and count the scores of the others."""
    scale = ErrorScale.fit(model, tuning, seed)
    predictions = model.scores(calibration.rows)[:, 0]
    errors = np.abs(calibration.labels - predictions)
    scores = np.log(errors / scale(calibration.rows, predictions) + TINY)
    return {"scale": asdict(scale), "counts": histogram(scores)}


class Intervals:
    """The stage that adds `lower` and `upper` to each prediction, in the target's own units."""

    def __init__(self, model: Model, summary: Mapping[str, Any] | None, coverage: float) -> None:
        self._scale = ErrorScale(**summary["scale"]) if summary else ErrorScale.unknown(model)
        self._source_counts = summary["counts"] if summary else _normal_counts()
        # A regressor that was wrapped without labels has a target whose unit is unknown.
        quantity = model.target.quantity
        self._unit_is_known = bool(
            summary or (quantity and (quantity.mean, quantity.scale) != (0, 1))
        )
        self._labelled = LabelledScores(coverage)
        self._correction = np.zeros(len(PRECISION))
        """What labels add to the logarithm of the scale, as coefficients of `_design`."""
        self._bias = 0.0
        """How far whole stretches of rows have been off. No row's scale is less than this."""

    def step(self, rows: Rows, output: Output, target: Target) -> Output:
        """Add the intervals. Rows without labels teach this stage nothing."""
        return self.infer(rows, output, target)

    def infer(self, rows: Rows, output: Output, target: Target) -> Output:
        """Add the intervals."""
        predictions = output.scores[:, 0].astype(float)
        source_scale = self._scale(rows, predictions)
        disagreement = output.trace.get("disagreement", np.zeros(len(rows)))
        correction = _design(predictions, source_scale, disagreement) @ self._correction
        threshold = self._labelled.threshold(self._source_counts)
        half_width = np.hypot(source_scale * np.exp(correction), self._bias) * np.exp(threshold)
        if not (self._unit_is_known or self._correction.any()):
            half_width = np.full(len(rows), np.inf)
        trace = {"source_scale": source_scale, "disagreement": disagreement}
        trace = {**output.trace, **trace, "half_width": half_width}
        lower = target.decode(predictions - half_width)
        upper = target.decode(predictions + half_width)
        return output._replace(trace=trace).with_columns({"lower": lower, "upper": upper})

    def learn(self, feedback: Feedback) -> None:
        """Refit the scale and the threshold to the errors of the predictions that were served."""
        due = self._labelled.add(
            feedback,
            predictions=feedback.served["scores"][:, 0],
            source_scale=feedback.served["source_scale"],
            disagreement=feedback.served["disagreement"],
            half_width=feedback.served["half_width"],
        )
        if not due:
            return
        window = self._labelled.window
        order = window.in_order()
        predictions = window["predictions"][order].astype(float)
        source_scale = window["source_scale"][order].astype(float)
        residuals = window["labels"][order] - predictions
        errors = np.abs(residuals)
        design = _design(predictions, source_scale, window["disagreement"][order])
        precision = PRECISION * (1 + len(errors) / EFFECTIVE_ROWS)
        self._correction = fit_log_scale(design, errors / source_scale, precision)
        self._bias = BIAS_WEIGHT * _typical_bias(residuals)
        scale = np.hypot(source_scale * np.exp(design @ self._correction), self._bias)
        scores = np.log(errors / scale + TINY)
        self._labelled.renew(scores, covered=errors <= window["half_width"][order])

    def state_dict(self) -> dict[str, Any]:
        """What labels have taught."""
        return {
            "labelled": self._labelled.state_dict(),
            "correction": self._correction,
            "bias": self._bias,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from where `state_dict` was taken."""
        self._labelled.load_state_dict(state["labelled"])
        self._correction = state["correction"]
        self._bias = state["bias"]


def _design(
    predictions: np.ndarray, source_scale: np.ndarray, disagreement: np.ndarray
) -> np.ndarray:
    """The terms by which labels correct the logarithm of the source's scale."""
    spread = np.log1p(disagreement / source_scale)
    return np.column_stack([prediction_basis(predictions), np.log(source_scale), spread])


def _typical_bias(residuals: np.ndarray) -> float:
    """The root mean square of the median residuals of consecutive blocks, beyond chance."""
    blocks = np.array_split(residuals, np.clip(len(residuals) // MIN_BLOCK_ROWS, 1, BIAS_BLOCKS))
    squares = []
    for block in blocks:
        median = np.median(block)
        deviation = np.median(np.abs(block - median))
        squares.append(median**2 - MEDIAN_VARIANCE * deviation**2 / len(block))
    return float(np.sqrt(max(np.mean(squares), 0)))


def _normal_counts() -> np.ndarray:
    """The histogram that a thousand normally distributed errors would give."""
    return 1000 * np.diff(2 * scipy.special.ndtr(NORMAL_MEAN_ERROR * np.exp(EDGES)))
