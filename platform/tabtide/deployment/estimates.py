"""Estimate the score of periods whose labels have not all come."""

import numpy as np

RANGE = 0.9
"""The probability with which the range is meant to hold the real score."""
MAX_LABELLED_PERIODS = 400


def expected_scores(totals: np.ndarray) -> dict[str, float]:
    """The scores that the served probabilities imply, from `prediction_totals` of shape (3, K).

    This is confidence-based performance estimation (CBPE). A class that was never predicted
    counts in the means over classes with the Poisson probability that it occurs at all.
    """
    hits, true, predicted = totals
    occurs = -np.expm1(-true)
    recalls = hits / true.clip(1e-12)
    f1 = 2 * hits / (true + predicted).clip(1e-12)
    return {
        "accuracy": float(hits.sum() / predicted.sum()),
        "balanced_accuracy": float(np.average(recalls, weights=occurs)),
        "macro_f1": float(np.average(f1, weights=np.where(predicted > 0, 1, occurs))),
    }


def estimate_gaps(
    gaps: np.ndarray, labelled: np.ndarray, rows: np.ndarray, row_deviation: float, scale: float
) -> np.ndarray:
    """The median, low and high end of each period's gap between real and expected score: (3, T)."""
    periods = np.arange(1, len(rows) + 1)
    known = np.flatnonzero(np.isfinite(gaps))[-MAX_LABELLED_PERIODS:]
    sampling = row_deviation**2 * (1 / labelled[known] - 1 / rows[known])
    means, variances, weights = [], [], []
    for size in scale * np.geomspace(0.1, 3, 8):
        for walk in (0.02, 0.1, 0.5):
            own = size**2 * (1 - walk) + row_deviation**2 / rows
            prior = size**2 * (1 + walk * np.minimum.outer(periods, periods[known]))
            prior[known, np.arange(len(known))] += own[known]
            covariance = prior[known] + np.diag(sampling)
            solved = np.linalg.solve(covariance, prior.T)
            means.append(gaps[known] @ solved)
            total = size**2 * (1 + walk * periods) + own
            variances.append(total - (prior * solved.T).sum(axis=1))
            fit = gaps[known] @ np.linalg.solve(covariance, gaps[known])
            weights.append(-0.5 * (fit + np.linalg.slogdet(covariance)[1]))
    shares = np.exp(np.array(weights) - max(weights))
    shares /= shares.sum()
    mean = shares @ np.array(means)
    deviation = np.sqrt((shares @ (np.array(variances) + (np.array(means) - mean) ** 2)).clip(0))
    return np.stack([mean, mean - 1.645 * deviation, mean + 1.645 * deviation])
