"""The class mix over the long run."""

import numpy as np

from tabtide.methods.auto.columns import Columns
from tabtide.methods.auto.state import HORIZON, Stateful

SAMPLE = 4096
PRIOR_ROWS = 2
"""Imagined rows that say nothing of their class, which steady the first estimates."""
ACCURATE_ROWS = 1000
"""Beyond this many rows, the model's own errors limit an estimate of the mix, and not chance."""
MAX_LEAPS = 8


class Level(Stateful):
    """A sample of the stream's probabilities, the mix that they imply, and the weights for it."""

    def __init__(self, prior: np.ndarray) -> None:
        self._prior = prior
        self.slots, self.seen = np.zeros((len(prior), SAMPLE), np.float32), 0
        self.mix, self.likeliest, self.weights = prior, prior, np.ones(len(prior))

    def add(self, p: np.ndarray, rng: np.random.Generator) -> None:
        """Reservoir sampling, in which rows beyond the horizon fade."""
        places = np.arange(self.seen, self.seen + p.shape[1])
        draws = (rng.random(len(places)) * np.minimum(places, HORIZON)).astype(np.intp)
        slots = np.where(places < SAMPLE, places, draws)
        kept = np.flatnonzero(slots < SAMPLE)
        self.slots[:, slots[kept]] = p[:, kept]
        self.seen += len(places)

    def settle(self, columns: Columns | None) -> np.ndarray:
        """Move toward the likeliest mix as far as the columns bear it out; the sample under it."""
        p = self.slots[:, : self.seen]
        if columns:
            self.likeliest = likeliest_mix(p, self._prior, self.likeliest)
            support = columns.support(self._prior, self.likeliest)
            self.weights = 1 + support * (self.likeliest / self._prior - 1)
            p = reweighted(p, self.weights[:, None].astype(p.dtype))
        counts = p.sum(axis=1) + PRIOR_ROWS * reweighted(self._prior, self.weights)
        self.mix = counts / counts.sum()
        return p


def reweighted(p: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Probabilities after each class has become so many times as common."""
    p = p * weights
    p /= p.sum(axis=0)
    return p


def likeliest_mix(p: np.ndarray, prior: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The class mix under which the rows are likeliest: EM, with SQUAREM's extrapolation."""
    imagined = len(prior) * (1 + p.shape[1] / ACCURATE_ROWS)

    def step(logs: np.ndarray) -> np.ndarray:
        weights = (np.exp(logs) / prior).astype(p.dtype)
        counts = weights * (p @ (1 / (weights @ p)))
        return np.log((counts + imagined * prior) / (p.shape[1] + imagined))

    logs = np.log(start)
    for _ in range(MAX_LEAPS):
        once = step(logs)
        move, bend = once - logs, step(once) - 2 * once + logs
        pace = min(max((move @ move / (bend @ bend + 1e-18)) ** 0.5, 1), 32)
        leap = (2 * pace * move + pace**2 * bend).clip(-1, 1)
        logs = step(logs + leap)
        if np.abs(leap).max() < 0.05:
            break
    return np.exp(logs)
