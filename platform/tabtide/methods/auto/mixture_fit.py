"""Can a change of class mix alone turn some reference rows into the rows at hand?

Under label shift, each class keeps its distribution. So the histogram of the scores, and the mean
of each column, must be a mixture of the reference's classes. The mixture is fitted to the
histogram, as in black-box shift estimation (Lipton et al., 2018), and tested on both. A sorted
file, a review queue and a repeated row give histograms that no mixture fits, and one segment gives
columns that none fits.
"""

from typing import NamedTuple

import numpy as np

from tabtide.methods.auto.moving_sums import MovingSums

WEIGHT_PRIOR_SD = 2.0
"""The standard deviation of the normal prior on each class's weight, around one."""
CHANCE = 6.0
"""The squared z-score that is put down to chance in each bin and each column."""
MIN_VARIANCE = 0.02
"""Keeps a rare level from looking like a large misfit."""


class Layout(NamedTuple):
    """A row's features, in order: its score bins, its columns, some values, and their squares.

    The columns are numbers and then indicators. The values are those whose spread is measured.
    """

    bins: int
    numbers: int
    relevance: np.ndarray
    """From 0 to 1 for each number and indicator: how much its misfit counts."""
    watched: np.ndarray
    """For each of the values, whether its spread counts."""


class MixtureFit(NamedTuple):
    """The best mixture for some rows. Misfits are sums of squared z-scores beyond chance."""

    weights: np.ndarray
    """How many times as common as in the reference each class is."""
    classes: np.ndarray
    """The reference's joint distribution of classes and bins: (classes, bins)."""
    rows: float
    """The effective number of rows of the comparison, which allows for the reference's noise."""
    score_misfit: float
    column_misfit: float
    least_spread: float
    """The smallest ratio of a watched value's variance to the one that the mixture has."""

    def change_from(self, weights: np.ndarray) -> float:
        """The chi-squared between the histogram of this mixture and that of other weights."""
        differences = _stabilised(self.weights @ self.classes, self.rows)
        differences -= _stabilised(weights @ self.classes, self.rows)
        return float(differences @ differences)

    def explains(self, score_tolerance: float, column_tolerance: float) -> bool:
        """Whether the misfits are small, by themselves or beside the change that is claimed."""
        change = self.change_from(np.ones_like(self.weights))
        by_chance = CHANCE + self.classes.shape[1] / 10
        fits_scores = self.score_misfit <= by_chance + score_tolerance * change
        return fits_scores and self.column_misfit <= 2 * CHANCE + column_tolerance * change


def fit_mixture(sample: MovingSums, reference: MovingSums, layout: Layout) -> MixtureFit:
    """Fit class weights by weighted least squares on the histogram.

    Both hold the sums of each class's probability times each feature: (classes, features).
    """
    bins, joint = layout.bins, reference.mean
    observed, before = sample.mean.sum(axis=0), joint.sum(axis=0)
    sample_noise, reference_noise = 1 / sample.effective_rows, 1 / reference.effective_rows
    rows = 1 / (sample_noise + reference_noise)
    classes = joint[:, :bins]
    mix = classes.sum(axis=1)

    slopes = classes - mix[:, None] * before[:bins]
    weighted = slopes * (rows / ((observed[:bins] + before[:bins]) / 2 + 1 / rows))
    precision = weighted @ slopes.T + np.eye(len(mix)) / WEIGHT_PRIOR_SD**2
    change = np.linalg.solve(precision, weighted @ (observed[:bins] - before[:bins]))
    weights = np.maximum(1 + change - change @ mix, 0)
    weights /= weights @ mix

    fitted = weights @ joint
    # Many small bins can each lack a few rows, so their totals by class are tested as well.
    histograms = np.array([observed[:bins], fitted[:bins], before[:bins]])
    totals = histograms.reshape(3, len(mix), -1).sum(axis=2)
    seen, expected, usual = np.concatenate([histograms, totals], axis=1)
    # The reference's own noise grows with the weight that its rows get.
    bin_rows = 1 / (sample_noise + reference_noise * (expected + 1 / rows) / (usual + 1 / rows))
    bin_errors = _stabilised(seen, bin_rows) - _stabilised(expected, bin_rows)
    columns = slice(bins, bins + len(layout.relevance))
    variances = np.abs(fitted[columns] * (1 - fitted[columns])) + MIN_VARIANCE
    variances[: layout.numbers] = 1
    variances *= sample_noise + (weights**2 @ mix) * reference_noise
    column_squares = (observed[columns] - fitted[columns]) ** 2 / variances
    score_misfit = np.maximum(bin_errors**2 - CHANCE, 0).sum()
    column_misfit = np.maximum(column_squares - CHANCE, 0) @ layout.relevance
    spreads = _variances(observed[columns.stop :]) / _variances(fitted[columns.stop :])
    least_spread = spreads[layout.watched].min(initial=1)
    return MixtureFit(weights, classes, rows, score_misfit, column_misfit, least_spread)


def _variances(moments: np.ndarray) -> np.ndarray:
    """The variances of some values, from their means followed by their mean squares."""
    means, mean_squares = moments.reshape(2, len(moments) // 2)
    return mean_squares - means**2 + MIN_VARIANCE / 10


def _stabilised(shares: np.ndarray, rows: float | np.ndarray) -> np.ndarray:
    """Counts on the square-root scale, on which a Poisson count has a variance of about one."""
    return 2 * np.sqrt(rows * shares + 1)
