"""Runs: stretches of the stream in which the class mix departs from its long-run level."""

import math

import numpy as np

from tabtide.methods.auto.state import CHUNK, Stateful

ODDS = np.exp([-4.5, -3, -2, -1.2, -0.6, 0, 0.6, 1.2, 2, 3, 4.5])
"""The states of a run: by how much it multiplies a class's odds."""
CHANGE = 1 / 32
"""The chance that a new run begins at a chunk."""
PROOF = 3.0
"""The log Bayes factor, of runs against a steady mix, at which runs are half believed."""
MIN_PROOF, MAX_PROOF = -3.0, 30.0
"""Bounds on it, so that a long past can be outweighed."""
ASLEEP = 0.05
"""Below this credence, the filter runs only when there is a sign of a run."""

_USUAL = np.exp(-np.abs(np.log(ODDS)) / 2)
_USUAL /= _USUAL.sum()
_MOVES = (1 - CHANGE) * np.eye(len(ODDS)) + CHANGE * _USUAL
_EXCESS = (ODDS - 1).astype(np.float32)[:, None]


class Runs(Stateful):
    """For each class against the rest, a hidden Markov model of its odds in the current run.

    Its likelihood ratio against a steady mix has a mean of one on any shuffled stream, however
    poor the model, so chance rarely makes it large.
    """

    def __init__(self, classes: int) -> None:
        self._first = int(classes == 2)  # with two classes, one chain says it all
        self.belief = np.tile(_USUAL, (classes - self._first, 1))
        self.proof, self.alarm = np.zeros(len(self.belief)), np.zeros_like(self.belief)

    def follow(self, p: np.ndarray, level: np.ndarray, worth: float) -> np.ndarray | None:
        """The class mix in each of these whole chunks, and in the one to come; None if steady.

        `worth` is the share of the rows that count as independent.
        """
        share = level[self._first :, None]
        scale = 1 + share * (ODDS - 1)
        logs = p[self._first :, None].astype(np.float32) * _EXCESS
        logs += 1
        sums = np.log(logs, out=logs).reshape(-1, CHUNK) @ np.ones(CHUNK, np.float32)
        fits = sums.reshape(*scale.shape, -1).transpose(2, 0, 1) - CHUNK * np.log(scale)
        fits *= worth
        if not self._stirred(fits) and self.credence < ASLEEP:
            return None
        shares = np.einsum("tks,ks->kt", self._smooth(fits), share * ODDS / scale)
        return np.concatenate([1 - shares, shares]) if self._first else shares

    @property
    def credence(self) -> float:
        """From 0 to 1: the belief that the class mix comes in runs at all."""
        return 1 / (1 + len(self.proof) * math.exp(PROOF - self.proof.max()))

    def _stirred(self, fits: np.ndarray) -> bool:
        """Page's test for each state, which is far cheaper than the filter that it wakes."""
        sums = fits.cumsum(axis=0)
        sums -= np.minimum(np.minimum.accumulate(sums), -self.alarm)
        self.alarm = sums[-1]
        return sums.max() > PROOF + math.log(len(self.proof))

    def _smooth(self, fits: np.ndarray) -> np.ndarray:
        """The belief in each state at each chunk given all of them, and at the chunk to come."""
        best = fits.max(axis=2, keepdims=True)
        fits = np.exp(fits - best)
        # The chain is reversible, so the backward pass is the same filter on the reversed chunks.
        chains, ones = len(self.belief), np.ones((len(ODDS), 1))
        before = np.empty((len(fits) + 1, 2 * chains, len(ODDS)))
        before[0, :chains], before[0, chains:] = self.belief, _USUAL
        for chunk, fit in enumerate(np.concatenate([fits, fits[::-1]], axis=1)):
            fit *= before[chunk]
            np.divide(fit.dot(_MOVES), fit.dot(ones), out=before[chunk + 1])
        beliefs = before[:, :chains]
        self.belief = beliefs[-1].copy()
        beliefs[:-1] *= fits
        self._weigh((np.log(beliefs[:-1] @ ones) + best)[:, :, 0])
        beliefs[:-1] *= before[-2::-1, chains:] / _USUAL
        return beliefs / (beliefs @ ones)

    def _weigh(self, gains: np.ndarray) -> None:
        """Add each chunk's log Bayes factor. The sum starts anew wherever it met its floor."""
        since = gains[::-1].cumsum(axis=0)
        anew = MIN_PROOF + np.maximum(since.max(axis=0), 0)
        self.proof = np.minimum(np.maximum(self.proof + since[-1], anew), MAX_PROOF)
