"""Tells a run of one class from a drift of the columns, which moves the scores just as well."""

import math

import numpy as np

from tabtide.methods.auto.state import CHUNK, HORIZON, MIN_VARIANCE, Stateful

RECENT = 16_384
"""Rows over which swings are measured."""
CHANCE = 1.5
"""Standard errors of a column's swing that are put down to chance."""
TOLERANCE = 0.5
"""The columns' unexplained swing, as a share of the scores', at which a run is half trusted."""
MAX_REACH = 1.5
"""The same for the scores' swing, as a multiple of the most that a class mix can give."""


class Guard(Stateful):
    """Regresses the columns on the scores. A change of class mix leaves the residuals still.

    A series swings by as much as its gap from the mean lasts from one chunk to the next, against
    how much of it passes: sampling noise is new in each chunk, and a real move is in both.
    """

    def __init__(self, classes: int, width: int) -> None:
        self.gram, self.cross = np.zeros((classes, classes)), np.zeros((classes, width))
        self.slopes = np.zeros((classes, width))
        self.last, self.lasting, self.passing = np.zeros((3, classes + width))
        self.chunks, self.trust, self.worth = 0.0, 1.0, 1.0

    def add(self, p: np.ndarray, x: np.ndarray) -> None:
        """Take rows into the regression."""
        self.gram += p.dot(p.T)
        self.cross += p.astype(x.dtype).dot(x)

    def settle(self) -> None:
        """Solve the regression anew."""
        totals, rows = self.gram.sum(axis=1), self.gram.sum()
        centred = self.cross - np.outer(totals, self.cross.sum(axis=0) / rows)
        ridge = np.diag(1e-3 * self.gram.diagonal() + 1e-6)
        self.slopes = np.linalg.solve(self.gram + ridge, centred)
        self.gram *= min(1, HORIZON / rows)
        self.cross *= min(1, HORIZON / rows)

    def judge(self, p: np.ndarray, gaps: np.ndarray, present: np.ndarray) -> None:
        """Update `trust` and `worth` from whole chunks: their scores and their columns' gaps."""
        classes, rows = len(p), self.gram.sum()
        mean = self.gram.sum(axis=1) / rows
        variance = np.maximum(self.gram.diagonal() / rows - mean**2, 1e-12)
        scores = (p.reshape(classes, -1, CHUNK) @ np.full(CHUNK, 1 / CHUNK)).T - mean
        self._record(np.concatenate([scores, (gaps - scores @ self.slopes) * present], axis=1))

        lasting, passing = self.lasting[:classes], self.passing[:classes]
        swing = max((lasting / (passing + 1e-12)).max(), 1e-3)
        swings = self.lasting / (self.passing + MIN_VARIANCE * self.chunks / CHUNK)
        drift = np.maximum(swings[classes:] - CHANCE / self.chunks**0.5, 0).sum() / swing
        # No class mix moves the scores further than runs of a single class would.
        utmost = variance**2 @ (1 / (mean * (1 - mean) + 1e-12))
        reach = max(lasting.sum(), 0) / self.chunks / utmost
        self.trust = float(1 / (1 + (drift / TOLERANCE) ** 4 + (reach / MAX_REACH) ** 4))
        # Rows that come in clumps, as repeated ones do, make chunks noisier than they should be.
        due = variance.sum() / CHUNK
        self.worth = min(float(due * (self.chunks + 2) / (passing.sum() + 2 * due)), 1)

    def _record(self, gaps: np.ndarray) -> None:
        kept = math.exp(-len(gaps) * CHUNK / RECENT)
        before = np.concatenate([self.last[None], gaps[:-1]])
        self.lasting = kept * self.lasting + np.einsum("ij,ij->j", gaps, before)
        before -= gaps
        self.passing = kept * self.passing + np.einsum("ij,ij->j", before, before) / 2
        self.last, self.chunks = gaps[-1], kept * self.chunks + len(gaps)
