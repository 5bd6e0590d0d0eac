"""What the columns say against the source: how far they moved, and whether the classes did it."""

from typing import Any

import numpy as np

from tabtide.data.schema import Schema
from tabtide.methods.auto.chunks import Chunks, of_values
from tabtide.methods.auto.foreign import ceilings
from tabtide.methods.auto.state import MIN_VARIANCE

SUSPICION = 3.0
"""How much a move that the class mix leaves unexplained counts against one that it explains."""
MAX_MOVE = 4.0
"""The most that one column adds to the squared distance from the source."""
MIN_RELEVANCE = 0.5
"""The weight of a column that says nothing of the class. The most telling one has one more."""
RIDGE = 0.1
MIN_REPORTED = 0.1
MAX_REPORTED = 10


class Columns:
    """The long-run mean of the stream's dense rows, read against the source's class means."""

    def __init__(self, schema: Schema, source: dict[str, np.ndarray], stream: Chunks) -> None:
        layout = schema.layout
        self.stream, self.names, self.owners = stream, schema.names, schema.owners[layout.origins]
        self.means, self.counts = source["means"], source["counts"]
        self.variance = np.maximum(source["variance"], MIN_VARIANCE)
        self.noise = source["variance"] / self.variance
        self.numbers, self.flags = np.arange(layout.flags.start), layout.flags

        between = self.means.var(axis=0) / self.variance
        self.relevance = (between / (between.max() + 1e-12) + MIN_RELEVANCE) * of_values(schema)
        self.ceiling = ceilings(schema, self.means, self.counts.sum())

    def foreign(self) -> np.ndarray:
        """The one-hot slots that are surely above their ceiling."""
        shares = self.stream.mean
        error = np.sqrt(np.abs(shares) / np.maximum(self.stream.rows, 1))
        return np.flatnonzero(shares - 2 * error > self.ceiling)

    def distance(self, prior: np.ndarray) -> float:
        """The squared move of the numbers, beyond chance, that no class mix can explain."""
        seen = self.numbers[self.stream.rows[self.numbers] > 0]
        gaps, chance = (each[seen] for each in self._gaps(prior))
        axes = ((self.means - prior @ self.means) / np.sqrt(self.variance)).T[seen]
        # The ridge stands for the bounds on a class's share, and spares axes that are only noise.
        gram = axes.T @ axes + RIDGE * np.eye(len(prior))
        left = gaps - axes @ np.linalg.solve(gram, gaps @ axes)
        return max(float((np.minimum(left**2, MAX_MOVE) - 2 * chance).sum()), 0)

    def support(self, prior: np.ndarray, mix: np.ndarray) -> float:
        """From 0 to 1: how well this class mix, and nothing else, explains the columns' move."""
        weights = self.relevance * (self.stream.rows > 0)
        gaps, chance = self._gaps(mix)
        explained = max((self._gaps(prior)[0] ** 2 - gaps**2) @ weights, 1e-12)
        error = np.sqrt(2) * np.linalg.norm(chance * weights)
        left = max((gaps**2 - chance) @ weights - error, 0)
        # A weak model explains any move by an extreme mix, so such a mix needs a closer fit.
        surprise = np.exp(mix @ np.log(mix / prior))
        return float(1 / (1 + ((SUSPICION * surprise * left + error) / explained) ** 2))

    def moved(self, prior: np.ndarray) -> list[dict[str, Any]]:
        """The columns that moved most, in the source's standard deviations."""
        gaps, chance = self._gaps(prior)
        squares, chance = np.bincount(self.owners, gaps**2), np.bincount(self.owners, chance)
        shifts = np.sqrt(np.where(squares > 9 * chance, squares - chance, 0))
        return [
            {"column": self.names[i], "shift": float(shifts[i])}
            for i in np.argsort(-shifts)[:MAX_REPORTED]
            if shifts[i] >= MIN_REPORTED
        ]

    def _gaps(self, mix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Standardised gaps from the source under a class mix, and their variance by chance."""
        rows, found, due = self.stream.rows, self.stream.mean.copy(), mix @ self.means
        # An unknown number counts as zero, so more of them would look like a move toward it.
        found[self.numbers] *= (1 - due[self.flags]) / np.maximum(1 - found[self.flags], 0.1)
        gaps = (found - due) / np.sqrt(self.variance)
        sampling = 1 / np.maximum(rows, 1) + mix**2 @ (1 / np.maximum(self.counts, 1))
        return gaps * (rows > 0), sampling * self.noise * (rows > 0)
