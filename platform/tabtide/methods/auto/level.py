"""The class mix over the long run."""

import numpy as np

from tabtide.methods.auto.columns import Columns
from tabtide.methods.auto.state import HORIZON, Stateful
from tabtide.models.output import normalise

SAMPLE = 4096
PRIOR_ROWS = 2
"""Imagined rows that say nothing of their class, which steady the first estimates."""
ACCURATE_ROWS = 1000
"""Beyond this many rows, the model's own errors limit an estimate of the mix, and not chance."""
BIAS = 0.1
"""How far a calibrated model's mean log-odds are expected to be from the prior's."""
MAX_LEAPS = 8


class Level(Stateful):
    """A sample of the stream's probabilities, the mix that they imply, and the weights for it."""

    def __init__(self, prior: np.ndarray, usual: dict[str, np.ndarray] | None) -> None:
        self._prior, self._usual = prior, usual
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
        if columns and self._usual:
            usual = self._usual["mean"]
            self.weights = np.ones_like(usual)
            if belief := significance(p, usual, self._usual["error"]):
                self.likeliest = likeliest_mix(p, usual, self.likeliest)
                belief *= columns.support(self._prior, self.likeliest)
                self.weights += belief * (self.likeliest / usual - 1)
            p = reweighted(p, self.weights[:, None].astype(p.dtype))
        self.mix = normalise(p.sum(axis=1) + PRIOR_ROWS * normalise(self._prior * self.weights))
        return p


def reweighted(p: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Probabilities after each class has become so many times as common."""
    p = p * weights
    p /= p.sum(axis=0)
    return p


def usual_mean(p: np.ndarray, prior: np.ndarray) -> dict[str, np.ndarray]:
    """The mean of the source's probabilities, and its variance, from the prior and these rows."""
    by_prior, by_rows = (BIAS * prior * (1 - prior)) ** 2, (p.var(axis=1) + 1e-9) / p.shape[1]
    share = by_prior / (by_prior + by_rows)
    return {"mean": normalise(prior + share * (p.mean(axis=1) - prior)), "error": share * by_rows}


def significance(p: np.ndarray, usual: np.ndarray, error: np.ndarray) -> float:
    """From 0 to 1: how surely the mean probability has left its usual value.

    A weak model turns a small move, and so a chance one too, into a large change of mix.
    """
    free = len(p) - 1
    squares = (p.mean(axis=1) - usual) ** 2 / (p.var(axis=1) / p.shape[1] + error)
    found, by_chance = free * squares.mean(), free + 4 * (2 * free) ** 0.5
    return float(1 - (by_chance / found) ** 2) if found > by_chance else 0.0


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
