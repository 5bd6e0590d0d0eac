"""What the columns say: how far they moved, and whether a change of class mix explains it."""

from typing import Any

import numpy as np

from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.methods.auto.running import MIN_VARIANCE, Stateful, Swing

FOREIGN = 3.0
"""A category is foreign once it is this many times as common as in any class of the source."""
SUSPICION = 3.0
"""How much a move that the class mix leaves unexplained counts against one that it explains."""
MIN_REPORTED = 0.1
MAX_REPORTED = 10


class Columns(Stateful):
    """The stream's dense rows against the source's class means, if the model has those."""

    def __init__(self, schema: Schema, source: dict[str, np.ndarray] | None) -> None:
        layout = schema.layout
        self._names, self._owners = schema.names, schema.owners[layout.origins]
        self._slots = np.arange(layout.width) >= layout.flags.stop
        self._source = source
        if source:
            self._weights = 1 / np.maximum(source["variance"], MIN_VARIANCE)
            self._ceiling = FOREIGN * (source["means"].max(axis=0) + 1 / source["counts"].sum())
        self.swing = Swing(layout.width, MIN_VARIANCE)
        self.foreign = np.empty(0, dtype=np.int64)

    def add(self, rows: Rows) -> bool:
        """Take in a batch. True if that changed anything that is known of the columns."""
        present = True if rows.absent is None else ~rows.absent.any(axis=0)[self._owners]
        if not self.swing.add(rows.dense, present):
            return False
        if self._source:
            shares = self.swing.mean
            least = shares - 2 * np.sqrt(np.abs(shares) / np.maximum(self.swing.rows, 1))
            self.foreign = np.flatnonzero(self._slots & (least > self._ceiling))
        return True

    def without_foreign(self, rows: Rows) -> Rows:
        """The rows, with foreign categories made unknown."""
        if not len(self.foreign):
            return rows
        found, slots = np.nonzero(rows.dense[:, self.foreign])
        absent = np.zeros((len(rows), len(self._names)), dtype=bool)
        absent[found, self._owners[self.foreign[slots]]] = True
        return rows.masked(absent) if len(found) else rows

    def unexplained(self, mix: np.ndarray) -> tuple[float, float]:
        """The squared move, beyond chance, that is left under a class mix; and its error."""
        gaps, chance = self._gaps(mix)
        return max(float((gaps - chance).sum()), 0), float(np.sqrt(2 * chance @ chance))

    def support(self, prior: np.ndarray, mix: np.ndarray) -> float:
        """From 0 to 1: how well a change of class mix, and nothing else, explains the columns."""
        if not self._source:
            return 0.0
        moves = (mix - prior) @ self._source["means"]
        explained = float(moves**2 @ (self._weights * (self.swing.rows > 0)))
        return explained / (explained + SUSPICION * sum(self.unexplained(mix)) + 1e-12)

    def moved(self, prior: np.ndarray) -> list[dict[str, Any]]:
        """The columns that moved most, in the source's standard deviations."""
        if not self._source:
            return []
        gaps, chance = (np.bincount(self._owners, each) for each in self._gaps(prior))
        shifts = np.sqrt((gaps - chance).clip(0)) * (gaps > 9 * chance)
        return [
            {"column": self._names[i], "shift": float(shifts[i])}
            for i in np.argsort(-shifts)[:MAX_REPORTED]
            if shifts[i] >= MIN_REPORTED
        ]

    def _gaps(self, mix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Squared standardised gaps from the source under a class mix, and those of chance."""
        assert self._source
        rows, counts = self.swing.rows, self._source["counts"]
        weights = self._weights * (rows > 0)
        sampling = 1 / np.maximum(rows, 1) + mix**2 @ (1 / np.maximum(counts, 1))
        gaps = self.swing.mean - mix @ self._source["means"]
        return gaps**2 * weights, sampling * self._source["variance"] * weights
