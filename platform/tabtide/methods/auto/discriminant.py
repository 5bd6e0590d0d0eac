"""Linear discriminant analysis with heavy tails: a Student-t for each class, with one covariance.

Far from the source, trees and networks give arbitrary answers with full confidence. This model
gives the nearest class, and it is less sure the further away a row lies.
"""

from typing import Any

import numpy as np

from tabtide.data.privacy import MIN_ROWS
from tabtide.data.source import Labelled, Source
from tabtide.models.calibration import TINY, cross_entropy
from tabtide.models.model import Model

DEGREES_OF_FREEDOM = 5.0
RIDGE = 0.01
"""Added to the variance of each standardised column."""
MAX_COLUMNS = 64
ROWS_PER_COLUMN = 10
MAX_ROWS = 16_384
OUTLIER_SHARE = 0.01
"""The share of source rows that lie beyond the outlier distance."""
WEIGHTS = np.linspace(0, 0.6, 13)
"""The weights that the discriminant model can have beside the backbone."""


class Discriminant:
    """The model on the columns that are present. `x` is (rows, its columns), standardised."""

    def __init__(
        self, summary: dict[str, Any], prior: np.ndarray, present: np.ndarray | None = None
    ) -> None:
        covariance = summary["covariance"]
        self.present = np.ones(len(covariance), dtype=bool) if present is None else present
        self.log_prior = np.log(prior)
        self.exponent = (DEGREES_OF_FREEDOM + summary["mean_distance"] * self.present.mean()) / 2
        precision = np.linalg.inv(covariance[np.ix_(self.present, self.present)])
        self.whitening = np.zeros((len(covariance), self.present.sum()))
        self.whitening[self.present] = np.linalg.cholesky(precision)

    def distances(self, x: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Squared Mahalanobis distances from each row to each mean: (rows, means)."""
        rows, centres = x @ self.whitening, means @ self.whitening
        squares = np.vecdot(centres, centres)[:, None] + np.vecdot(rows, rows)
        # Laid out by class, since NumPy reduces a short last axis slowly.
        return np.maximum(squares - 2 * centres @ rows.T, 0).T

    def log_density(self, distances: np.ndarray) -> np.ndarray:
        """The Student-t log-density at these squared distances, but for a constant."""
        return -self.exponent * np.log1p(distances / DEGREES_OF_FREEDOM)

    def pool(self, logits: np.ndarray, distances: np.ndarray, weight: float) -> np.ndarray:
        """The weighted average of the backbone's logits and this model's."""
        return (1 - weight) * logits + weight * (self.log_prior + self.log_density(distances))


def summarise(
    model: Model, source: Source, validation: Labelled, logits: np.ndarray
) -> dict[str, Any] | None:
    """Fit the model, and measure what each of `WEIGHTS` costs on the validation rows.

    `logits` are the backbone's calibrated ones on `validation`. Returns None without numbers.
    """
    rows, labels = source.train.sample(MAX_ROWS)
    x, held_out, held_out_labels = rows.dense, validation.rows.dense, validation.labels
    if source.train is source.validation:  # a wrapped model has one set of rows for both
        is_held_out = np.random.default_rng(0).random(len(held_out)) < 1 / 3
        x, labels = held_out[~is_held_out], held_out_labels[~is_held_out]
        held_out, held_out_labels = held_out[is_held_out], held_out_labels[is_held_out]
        logits = logits[is_held_out]
    if len(held_out) < ROWS_PER_COLUMN or len(x) < ROWS_PER_COLUMN:
        return None
    schema = model.schema
    kinds = [schema.columns[owner].kind for owner in schema.owners[schema.layout.numbers]]
    numbers = np.flatnonzero(np.array(kinds, dtype=str) == "number")
    if not len(numbers):
        return None

    means = _class_means(x[:, numbers], labels, len(model.classes))
    most = min(MAX_COLUMNS, len(x) // ROWS_PER_COLUMN)
    chosen = np.sort(np.argsort(-means.var(axis=0), kind="stable")[:most])
    columns, means = numbers[chosen], means[:, chosen]
    residuals = x[:, columns] - means[labels]
    covariance = residuals.T @ residuals / len(x) + RIDGE * np.eye(len(columns))
    summary = {"columns": columns, "means": means, "covariance": covariance, "mean_distance": 0.0}

    distances = Discriminant(summary, model.prior).distances(held_out[:, columns], means)
    nearest = distances.min(axis=1)
    summary["mean_distance"] = nearest.mean()
    summary["outlier_distance"] = max(np.quantile(nearest, 1 - OUTLIER_SHARE), TINY)
    discriminant = Discriminant(summary, model.prior)

    def log_loss(weight: float) -> float:
        pooled = discriminant.pool(logits, distances, weight)
        return cross_entropy(pooled, held_out_labels)[0] / len(pooled)

    summary["pooled_losses"] = np.array([log_loss(weight) for weight in WEIGHTS])
    summary["own_loss"] = log_loss(1.0)
    summary["prior_loss"] = -discriminant.log_prior[held_out_labels].mean()
    return summary


def _class_means(x: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    means = np.tile(x.mean(axis=0, dtype=float), (classes, 1))
    # The mean of a smaller class would give its rows away.
    for label in np.flatnonzero(np.bincount(labels) >= MIN_ROWS):
        means[label] = x[labels == label].mean(axis=0, dtype=float)
    return means
