"""The absolute error to expect of a regression's prediction for a row, in standardised units."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from tabtide.data.rows import Rows
from tabtide.data.source import Labelled
from tabtide.models.calibration import minimise
from tabtide.models.model import Model

KNOTS = np.array([-3, -2, -1.5, -1.1, -0.8, -0.5, 0, 0.5, 1, 1.5, 2, 3, 5])
"""The logarithm of the scale is piecewise linear in the prediction, with bends at these values."""
SLOPE_PRECISION = 3.0
FEATURE_PRECISION = 100.0
"""The precisions of the normal priors on the coefficients, in rows."""
MIN_ERROR_SHARE = 0.05
"""Errors count as at least this share of their mean, so that no scale falls to zero."""
MASKED_ROWS = 2048
MAX_MASKED_COLUMNS = 256
NORMAL_MEAN_ERROR = float(np.sqrt(2 / np.pi))
"""The mean absolute value of a standard normal variable."""


@dataclass(frozen=True)
class ErrorScale:
    """A log-linear model of the error of complete rows, and the variance that absence adds."""

    of_prediction: np.ndarray
    """Coefficients of `prediction_basis`."""
    of_features: np.ndarray
    """Coefficients of the dense row."""
    absence_variance: np.ndarray
    """Coefficients of `_absence_design`."""

    @classmethod
    def unknown(cls, model: Model) -> Self:
        """For a model with no labelled rows: the error of always predicting the mean."""
        of_prediction = np.r_[np.log(NORMAL_MEAN_ERROR), np.zeros(len(KNOTS) - 1)]
        absence_variance = np.r_[np.zeros(len(model.schema.columns)), 1.0]
        return cls(of_prediction, np.zeros(model.schema.layout.width), absence_variance)

    @classmethod
    def fit(cls, model: Model, validation: Labelled, seed: int) -> Self:
        """Fit to the model's errors on rows that it was not trained on."""
        rows, labels = validation
        predictions = model.scores(rows)[:, 0]
        design = np.column_stack([prediction_basis(predictions), rows.dense])
        precision = np.r_[basis_precision(), np.full(rows.dense.shape[1], FEATURE_PRECISION)]
        fitted = fit_log_scale(design, np.abs(labels - predictions), precision)
        absence_variance = _fit_absence(model, rows, predictions, seed)
        return cls(fitted[: len(KNOTS)], fitted[len(KNOTS) :], absence_variance)

    def __call__(self, rows: Rows, predictions: np.ndarray) -> np.ndarray:
        logarithm = prediction_basis(predictions) @ self.of_prediction
        scale = np.exp(logarithm + rows.dense @ self.of_features)
        added_variance = _absence_design(_uninformative(rows)) @ self.absence_variance
        return np.sqrt(scale**2 + NORMAL_MEAN_ERROR**2 * added_variance)


def prediction_basis(predictions: np.ndarray) -> np.ndarray:
    """A constant, and for each pair of knots a ramp between them that is zero at zero."""
    low, high = KNOTS[:-1], KNOTS[1:]
    ramps = np.clip(predictions[:, None], low, high) - np.clip(0, low, high)
    return np.column_stack([np.ones(len(predictions)), ramps])


def basis_precision() -> np.ndarray:
    """The prior precision of each coefficient of `prediction_basis`. The constant is free."""
    return np.r_[1e-3, np.full(len(KNOTS) - 1, SLOPE_PRECISION)]


def fit_log_scale(design: np.ndarray, errors: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Coefficients for the log of the mean error (a gamma regression). Column 0 is the constant."""
    # A few gross errors are capped, since they would otherwise set the scale of their like.
    errors = np.minimum(errors, np.quantile(errors, 0.98, method="lower"))
    mean = errors.mean() + 1e-6
    relative = np.maximum(errors / mean, MIN_ERROR_SHARE)

    def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logarithm = np.clip(design @ coefficients, -30, 30)
        ratios = relative * np.exp(-logarithm)
        return float((logarithm + ratios).sum()), (1 - ratios) @ design

    coefficients = minimise(loss, precision)
    coefficients[0] += np.log(mean)
    return coefficients


def _uninformative(rows: Rows) -> np.ndarray:
    """Rows by columns: true where a column is absent, or holds what the source never did.

    A model has learnt nothing about a number or a date beyond the source's range, so such a cell
    widens an interval as an absent one does.
    """
    columns = rows.schema.columns
    low = np.array([getattr(column, "low", -np.inf) for column in columns])
    high = np.array([getattr(column, "high", np.inf) for column in columns])
    may_be_empty = np.array([getattr(column, "has_empties", False) for column in columns])
    values = rows.cells[:, rows.schema.starts]
    unfamiliar = (values < low) | (values > high) | (np.isnan(values) & ~may_be_empty)
    return unfamiliar if rows.absent is None else unfamiliar | rows.absent


def _absence_design(absent: np.ndarray) -> np.ndarray:
    """A flag for each absent column, and their share squared, for columns that are redundant."""
    return np.column_stack([absent, absent.mean(axis=1) ** 2])


def _fit_absence(model: Model, rows: Rows, predictions: np.ndarray, seed: int) -> np.ndarray:
    """Regress the squared change of the prediction on random masks, with no negative term."""
    columns = len(model.schema.columns)
    if columns > MAX_MASKED_COLUMNS or not model.backbone.can_rescore:
        return np.r_[np.full(columns, predictions.var() / columns), 0.0]
    rng = np.random.default_rng(seed)
    chosen = rng.integers(len(rows), size=min(MASKED_ROWS, model.backbone.probe_rows))
    rates = rng.uniform(0, 0.8, (len(chosen), 1)) ** 2
    masks = rng.random((len(chosen), columns)) < rates
    masks[np.arange(len(chosen)), rng.integers(columns, size=len(chosen))] = True
    masked = model.imputer("native").fill(rows[chosen].masked(masks))
    changes = model.scores(masked)[:, 0] - predictions[chosen]
    return scipy.optimize.nnls(_absence_design(masks), changes**2)[0]
