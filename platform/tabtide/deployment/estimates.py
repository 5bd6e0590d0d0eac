"""Estimate the score of periods whose labels have not all come.

The estimate is an expected score plus a gap. For classes, the expected score is what the served
probabilities imply. For a regression it is the validation error, on a logarithmic scale. The gaps
between real and expected scores are a Gaussian process over periods, which is observed with
sampling noise wherever there are labels (Rasmussen and Williams, 2006, chapter 2).
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

RANGE_DEVIATIONS = 1.645
"""Half the range's width in standard deviations, which holds 90% of a normal distribution."""
MAX_LABELLED_PERIODS = 200
FADING = 0.7
"""The correlation between consecutive periods of the part of the gap that fades."""
VARIANCE_SHARES = ((0, 0.1, 0.9), (0, 0.5, 0.5), (0.5, 0.1, 0.4), (0.95, 0.02, 0.03))
"""The candidates for how much of the gap lasts, fades, and is new in each period."""
DISPERSIONS = (1000, 1, 0.3, 0.1, 0.03, 0.01)
"""Candidates for the negative binomial shape of a class's count in a period. The first is that of
independent rows. The others are for classes that come in runs, and are often absent altogether."""


class GapPrior(NamedTuple):
    """How large gaps may be before any label has come, and how noisy one row is."""

    smallest: float
    largest: float
    row_deviation: float


SCORE_PRIOR = GapPrior(0.02, 0.3, 0.45)
LOG_ERROR_PRIOR = GapPrior(0.1, 1.5, 1.0)


def expected_scores(totals: np.ndarray, dispersion: float = DISPERSIONS[0]) -> dict[str, float]:
    """The scores that the served probabilities imply, from `prediction_totals` of shape (3, K).

    This is confidence-based performance estimation (CBPE). The means over classes leave out a
    class that does not occur, so each class is weighted by the probability that it does.
    """
    hits, true, predicted = totals
    occurs = 1 - np.where(predicted > 0, np.exp(-true), _chance_of_none(true, dispersion))
    recalls = hits / true.clip(1e-12)
    f1 = 2 * hits / (true + predicted).clip(1e-12)
    return {
        "accuracy": float(hits.sum() / predicted.sum()),
        "balanced_accuracy": float(np.average(recalls, weights=occurs)),
        "macro_f1": float(np.average(f1, weights=np.where(predicted > 0, 1, occurs))),
    }


def fit_dispersion(periods: Iterable[tuple[np.ndarray, np.ndarray]]) -> float:
    """The likeliest of `DISPERSIONS`, going by whether unpredicted classes turned out to occur.

    Each period is the `prediction_totals` of its labelled rows, and their count of each class.
    """
    log_likelihoods = np.zeros(len(DISPERSIONS))
    for (_, expected, predicted), counts in periods:
        occurred = counts[: len(expected)] > 0
        none = _chance_of_none(expected, np.array(DISPERSIONS)[:, None]).clip(1e-6, 1 - 1e-6)
        log_likelihoods += np.log(np.where(occurred, 1 - none, none)) @ (predicted == 0)
    return DISPERSIONS[log_likelihoods.argmax()]


def _chance_of_none(mean: np.ndarray, dispersion: float | np.ndarray) -> np.ndarray:
    """The probability that a negative binomial count is zero."""
    return (1 + mean / dispersion) ** -dispersion


def estimate_gaps(
    gaps: np.ndarray, labelled: np.ndarray, rows: np.ndarray, prior: GapPrior
) -> np.ndarray:
    """The mean, low end and high end of the gap over all rows of each of T periods: (3, T).

    The size of the gaps and their `VARIANCE_SHARES` are unknown, so the posteriors under several
    candidates are averaged, with each weighted by its marginal likelihood.

    Args:
        gaps: Each period's gap on its labelled rows, or NaN if it has none.
        labelled: How many of each period's rows have labels.
        rows: How many rows each period has.
        prior: What is assumed before any label.
    """
    known = np.flatnonzero(np.isfinite(gaps))[-MAX_LABELLED_PERIODS:]
    distances = np.abs(np.arange(len(rows))[:, None] - known)
    own_rows = prior.row_deviation**2 / rows
    sampling = np.diag(prior.row_deviation**2 / labelled[known] - own_rows[known])
    sizes = np.geomspace(prior.smallest, prior.largest, 6)

    means, variances, log_likelihoods = [], [], []
    for size, (lasting, fading, new) in itertools.product(sizes, VARIANCE_SHARES):
        covariance = size**2 * (lasting + fading * FADING**distances)
        covariance += (distances == 0) * (size**2 * new + own_rows[:, None])
        observed = covariance[known] + sampling
        precision = np.linalg.inv(observed)
        gains = covariance @ precision
        means.append(gains @ gaps[known])
        variances.append(size**2 + own_rows - (gains * covariance).sum(axis=1))
        misfit = gaps[known] @ precision @ gaps[known]
        log_likelihoods.append(-(misfit + np.linalg.slogdet(observed)[1]) / 2)

    weights = np.exp(np.array(log_likelihoods) - max(log_likelihoods))
    mean = np.average(means, axis=0, weights=weights)
    variance = np.average(variances + (means - mean) ** 2, axis=0, weights=weights)
    margin = RANGE_DEVIATIONS * np.sqrt(variance.clip(0))
    return np.stack([mean, mean - margin, mean + margin])
