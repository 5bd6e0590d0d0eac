"""The class mix: its level over the long run, and its runs around that level."""

import numpy as np
from scipy.special import expit

from tabtide.methods.auto.running import CHUNK, Chunks, Stateful

PRIOR_ROWS = 16
"""Imagined rows with the source's class mix, which steady the first estimates."""
ODDS = np.exp([-4.5, -3, -2, -1.2, -0.6, 0, 0.6, 1.2, 2, 3, 4.5])
"""The states of a run: by how much it multiplies a class's odds."""
CHANGE = 1 / 32
"""The chance that a new run begins at a chunk."""
PROOF = 3.0
"""The log Bayes factor, of runs against a steady mix, at which runs are half believed."""
MAX_PROOF = 30.0
MIN_PROOF = -3.0


def likeliest_mix(p: np.ndarray, prior: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The class mix under which the rows are likeliest, by EM with SQUAREM's extrapolation."""
    rows = p.shape[1]

    def step(logs: np.ndarray) -> np.ndarray:
        weights = (np.exp(logs - logs.max()) / prior).astype(p.dtype)
        counts = weights * (p @ (1 / (weights @ p)))
        return np.log((counts + prior) / (rows + 1))

    logs = step(np.log(start))
    for _ in range(8):
        once = step(logs)
        move, bend = once - logs, step(once) - 2 * once + logs
        pace = np.clip(np.sqrt((move @ move) / (bend @ bend + 1e-18)), 1, 32)
        leap = (2 * pace * move + pace**2 * bend).clip(-1, 1)
        logs = step(logs + leap)
        if np.abs(leap).max() < 0.02:
            break
    return np.exp(logs)


def mean_mix(p: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The class mix that probabilities imply."""
    return (p.sum(axis=1) + PRIOR_ROWS * prior) / (p.shape[1] + PRIOR_ROWS)


class Runs(Stateful):
    """For each class against the rest, a hidden Markov model of its odds in the current run.

    Its likelihood ratio against a steady mix has a mean of one on any shuffled stream, however
    poor the model, so chance rarely makes it large.
    """

    def __init__(self, classes: int) -> None:
        # With two classes, one chain says it all.
        self._chains = slice(1 if classes == 2 else 0, classes)
        chains = classes - self._chains.start
        self.chunks = Chunks(chains * len(ODDS))
        self.belief = np.full((chains, len(ODDS)), 1 / len(ODDS))
        self.proof = np.zeros(chains)

    def follow(self, p: np.ndarray, level: np.ndarray) -> np.ndarray:
        """Take in a batch; the class mix in each chunk that it touches, by class and chunk."""
        share = level[self._chains, None]
        scale = 1 + share * (ODDS - 1)
        ratios = p[self._chains].T.astype(np.float32)[:, :, None] * (ODDS - 1).astype(np.float32)
        means = self.chunks.add(np.log(ratios + 1).reshape(p.shape[1], -1))
        if len(means):
            beliefs = self._smooth(CHUNK * (means.reshape(-1, *scale.shape) - np.log(scale)))
        else:
            beliefs = self.belief[None]
        shares = np.einsum("tks,ks->kt", beliefs, share * ODDS / scale)
        shares = share + self.credence * (shares - share)
        return np.vstack([1 - shares, shares]) if self._chains.start else shares

    @property
    def credence(self) -> float:
        """From 0 to 1: the belief that the class mix comes in runs at all."""
        return float(expit(self.proof.max() - PROOF - np.log(len(self.proof))))

    def _smooth(self, fits: np.ndarray) -> np.ndarray:
        """The belief in each state at each chunk given all of them, and at the chunk to come."""
        best = fits.max(axis=2, keepdims=True)
        fits = np.exp(fits - best)
        # The chain is reversible, so the backward pass is the same filter on the reversed chunks.
        both = np.stack([fits, fits[::-1]], axis=1)
        moves = (1 - CHANGE) * np.eye(len(ODDS)) + CHANGE / len(ODDS)
        before = np.empty((len(fits) + 1, *both.shape[1:]))
        before[0, 0], before[0, 1] = self.belief, 1 / len(ODDS)
        for chunk, fit in enumerate(both):
            after = (before[chunk] * fit) @ moves
            before[chunk + 1] = after / after.sum(axis=2, keepdims=True)
        beliefs = before[:, 0]
        self.belief = beliefs[-1].copy()
        beliefs[:-1] *= fits
        gains = np.log(beliefs[:-1].sum(axis=2)) + best[:, :, 0]
        # The bounds let a long past be outweighed: the sum restarts where it met the lower one.
        since = np.cumsum(gains[::-1], axis=0)
        restarted = MIN_PROOF + since.max(axis=0).clip(0)
        self.proof = np.maximum(self.proof + since[-1], restarted).clip(max=MAX_PROOF)
        beliefs[:-1] *= before[-2::-1, 1]
        return beliefs / beliefs.sum(axis=2, keepdims=True)
