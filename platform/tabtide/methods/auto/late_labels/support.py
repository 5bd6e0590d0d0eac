"""How far the labelled rows represent a row, when labels come only for rows of certain scores."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tabtide.labels.buffer import compact

BINS = 8
MAX_ROWS = 100
"""More labels than this count as this many, so that a rare kind of row is not set apart."""
NO_TRUST, FULL_TRUST = 0.1, 0.3
"""Ratios of the labelled rows that a bin holds to those that it would hold by chance."""
MAX_OUTPUTS = 32


@dataclass(frozen=True)
class Support:
    """A histogram of the labelled rows' scores, for each output.

    Its edges are their quantiles, from the least to the greatest, so the two outer bins are empty.
    """

    edges: np.ndarray
    """(outputs, BINS + 1)"""
    counts: np.ndarray
    """(outputs, BINS + 2)"""

    @classmethod
    def fit(cls, scores: np.ndarray) -> Self:
        """Summarise the scores that the labelled rows had without labels."""
        by_output = _by_output(scores)
        edges = np.quantile(by_output, np.linspace(0, 1, BINS + 1), axis=1).T.astype(np.float32)
        edges[:, -1] = np.nextafter(edges[:, -1], np.float32(np.inf))
        counts = [_histogram(own, values) for own, values in zip(edges, by_output, strict=True)]
        return cls(edges, np.array(counts) * min(1, MAX_ROWS / len(scores)))

    def trust(self, scores: np.ndarray, recent_scores: np.ndarray) -> np.ndarray:
        """From 0, where rows with such scores get next to no labels, to 1.

        `recent_scores` are those of the latest rows, labelled or not.
        """
        ratios = np.ones(len(scores))
        outputs = zip(
            self.edges, self.counts, _by_output(scores), _by_output(recent_scores), strict=False
        )
        for edges, counts, values, recent in outputs:
            by_chance = _histogram(edges, recent) * counts.sum() / len(recent)
            ratio = (counts + 1) / (by_chance + 1)
            ratios = np.minimum(ratios, ratio[np.searchsorted(edges, values, side="right")])
        return np.clip((ratios - NO_TRUST) / (FULL_TRUST - NO_TRUST), 0, 1)


def _by_output(scores: np.ndarray) -> np.ndarray:
    """The scores by which rows may have been chosen for labelling, one row for each."""
    scores = compact(scores)
    if scores.shape[1] > MAX_OUTPUTS:
        return scores.max(axis=1)[None]
    return scores.T[1:] if scores.shape[1] == 2 else scores.T


def _histogram(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(np.searchsorted(edges, values, side="right"), minlength=len(edges) + 1)
