"""Margins: the scale on which corrections add up. Logits for classes, the value for a quantity.

Scores and margins have the shape (rows, outputs). A single output means a regression.
"""

import numpy as np

from tabtide.models.output import softmax

FLOOR = 2e-3
"""Shared among the classes and added to their probabilities, so that labels can overturn a
certain model, and so that a new class has a finite logit."""


def is_regression(scores: np.ndarray) -> bool:
    """Whether scores or margins are those of a quantity."""
    return scores.shape[-1] == 1


def to_margins(scores: np.ndarray) -> np.ndarray:
    """Centred logits from probabilities. A quantity is its own margin."""
    if is_regression(scores):
        return scores.astype(float)
    classes = scores.shape[1]
    logits = np.log(scores.astype(float) + FLOOR / classes)
    return logits - logits @ np.full((classes, 1), 1 / classes)


def to_scores(margins: np.ndarray) -> np.ndarray:
    """Probabilities from logits. A quantity is its own score."""
    return margins if is_regression(margins) else softmax(margins)
