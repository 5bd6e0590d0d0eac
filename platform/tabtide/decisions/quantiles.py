"""The threshold on a nonconformity score, from the source's histogram and from late labels.

A nonconformity score says how badly a label fits a prediction. Here it is on a logarithmic scale,
so one grid serves every task, and a model keeps counts on that grid and no row's own score.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tabtide.labels.feedback import Feedback, LabelWindow, recency_weights

LIMIT = 14.0
EDGES = np.linspace(-LIMIT, LIMIT, 561)
CENTRES = (EDGES[:-1] + EDGES[1:]) / 2
WINDOW_ROWS = 8000
MIN_LABELS = 10
"""The threshold is renewed whenever this many labels are new or corrected."""
SOURCE_ROWS = 20
"""Once labels have come, the source's histogram counts as this many of them."""
HALF_WEIGHT_AGE = 3000
REPAYMENT_SHARE = 0.25
MIN_REPAYMENT_ROWS = 100
"""Excess misses are made up for over this share of the labels so far, and at least so many."""
MIN_MISS_SHARE = 0.25
"""The miss rate that is aimed at falls no lower than this share of the one that is allowed."""


def bins(scores: np.ndarray) -> np.ndarray:
    """The bin of each score. Those beyond the grid are in its first or last."""
    return np.searchsorted(EDGES[1:-1], scores)


def histogram(scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The count or the weight of the scores in each bin."""
    return np.bincount(bins(scores), weights, minlength=len(CENTRES)).astype(float)


def conformal_quantile(counts: np.ndarray, level: float) -> float:
    """The quantile at level * (n + 1) / n of n scores, as split conformal prediction takes it.

    With too few scores for that level, it is the upper edge of the last bin that holds any.
    """
    cumulative = np.cumsum(counts)
    rank = min(level * (cumulative[-1] + 1), cumulative[-1])
    return float(EDGES[np.searchsorted(cumulative, rank) + 1])


class LabelledScores:
    """The latest labelled rows' nonconformity scores, and the coverage to aim at next.

    As in adaptive conformal inference (Gibbs and Candès, 2021), the aim rises after more misses
    than were allowed, until they are made up for. It is computed from the window and not updated
    label by label, so repeats, corrections and the order of arrival leave no trace.
    """

    def __init__(self, coverage: float) -> None:
        self.coverage = coverage
        self.window = LabelWindow(WINDOW_ROWS)
        self._counts = np.zeros(0)
        self._level = coverage
        self._changes = 0

    def add(self, feedback: Feedback, **arrays: np.ndarray) -> bool:
        """Store labels with arrays for their rows. True if it is time to call `renew`."""
        self._changes += sum(self.window.add(feedback, arrays, outcomes=arrays.keys()))
        return self._changes >= MIN_LABELS

    def renew(self, scores: np.ndarray, covered: np.ndarray) -> None:
        """Take the window's scores, from the oldest row to the latest, and which were covered."""
        self._counts = histogram(scores, recency_weights(len(scores), HALF_WEIGHT_AGE))
        allowed = 1 - self.coverage
        excess_misses = (~covered).sum() - allowed * len(covered)
        horizon = max(REPAYMENT_SHARE * len(covered), MIN_REPAYMENT_ROWS)
        miss_rate = np.clip(allowed - excess_misses / horizon, MIN_MISS_SHARE * allowed, allowed)
        self._level = 1 - float(miss_rate)
        self._changes = 0

    def threshold(self, source_counts: np.ndarray) -> float:
        """The largest score that an interval or a set is to admit."""
        if not len(self._counts):
            return conformal_quantile(source_counts, self.coverage)
        counts = self._counts + SOURCE_ROWS * source_counts / max(source_counts.sum(), 1e-9)
        return conformal_quantile(counts, self._level)

    def state_dict(self) -> dict[str, Any]:
        """The window, and what was last computed from it."""
        return {
            "window": self.window.to_dict(),
            "counts": self._counts,
            "level": self._level,
            "changes": self._changes,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from where `state_dict` was taken."""
        self.window = LabelWindow(WINDOW_ROWS, state["window"])
        self._counts = state["counts"]
        self._level = state["level"]
        self._changes = state["changes"]
