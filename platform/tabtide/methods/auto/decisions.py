"""From honest probabilities to the predictions that serve an objective best."""

import numpy as np

from tabtide.methods.auto.level import PRIOR_ROWS
from tabtide.methods.method import Objective

ROUNDS = 6


def rule(objective: Objective, p: np.ndarray, mix: np.ndarray) -> np.ndarray:
    """A gain and a cost for each class, given a sample of the stream and its class mix."""
    if objective == "macro_f1":
        return _best_f1(p, mix)
    gains = 1 / mix if objective == "balanced_accuracy" else np.ones_like(mix)
    return np.stack([gains, np.zeros_like(mix)])


def decide(p: np.ndarray, rule: np.ndarray) -> np.ndarray:
    """For each row, the class with the largest expected gain less its cost."""
    worth = _worth(p, rule)
    # NumPy finds the largest of a short axis slowly.
    return (worth[1] > worth[0]).astype(np.intp) if len(p) == 2 else worth.argmax(axis=0)


def _worth(p: np.ndarray, rule: np.ndarray) -> np.ndarray:
    gains, costs = rule[:, :, None].astype(p.dtype)
    return p * gains - costs


def _best_f1(p: np.ndarray, mix: np.ndarray) -> np.ndarray:
    """Frank-Wolfe on the expected confusion counts.

    Predicting class k for one more row adds (2 p - F) / (true + predicted) to its score F.
    """
    true, imagined = mix * (p.shape[1] + PRIOR_ROWS), mix * PRIOR_ROWS
    hits, predicted = true / 2, true
    for turn in range(ROUNDS + 1):
        sizes = true + predicted
        slopes = np.array([1 / sizes, hits / sizes**2])
        if turn < ROUNDS:
            worth = _worth(p, slopes)
            chosen = (worth == worth.max(axis=0)).astype(p.dtype)
            pace = 2 / (turn + 3)
            hits = hits + pace * (np.vecdot(chosen, p) + imagined / 2 - hits)
            predicted = predicted + pace * (np.vecdot(chosen, chosen) + imagined - predicted)
    return slopes
