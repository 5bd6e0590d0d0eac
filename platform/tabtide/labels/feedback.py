"""Late labels as a method receives them, and a bounded window of the latest."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tabtide.data.rows import Rows
from tabtide.labels.buffer import RowBuffer
from tabtide.labels.keys import last_positions


@dataclass(frozen=True)
class Feedback:
    """Labels for at least one earlier row, with what was predicted for each."""

    rows: Rows
    """Repaired and imputed, as `Method.step` gets them."""
    labels: np.ndarray
    """Class codes, or standardised numbers. New classes follow the model's."""
    keys: np.ndarray
    """A distinct key for each row. One that came before marks a repeat or a correction."""
    positions: np.ndarray
    """The place of each row in the stream."""
    served: Mapping[str, np.ndarray]
    """The `scores` and the `Output.trace` of each row, from when it was predicted."""
    logged: np.ndarray
    """False where the row is not in the prediction log. Then `served` is what the adapter
    answered just before it got this label, and `positions` is an estimate."""


class Changes(NamedTuple):
    """How many labels were added to a window, and how many replaced another."""

    new: int
    corrected: int


class LabelWindow(RowBuffer):
    """The labelled rows that are latest in the stream, each held once with its latest label."""

    def __init__(self, limit: int, arrays: Mapping[str, np.ndarray] | None = None) -> None:
        super().__init__(arrays)
        self.limit = limit

    def add(
        self, feedback: Feedback, arrays: Mapping[str, np.ndarray], outcomes: Collection[str] = ()
    ) -> Changes:
        """Store the labels, with these arrays for their rows.

        The window holds `keys`, `positions` and `labels` beside `arrays`. A correction replaces
        the label and the arrays named in `outcomes`, and a repeat changes nothing.
        """
        places = np.full(len(feedback.keys), -1)
        if len(self):
            places = last_positions(self["keys"], feedback.keys)
        new = places < 0
        corrected = np.zeros_like(new)
        if not new.all():
            corrected = ~new & (self["labels"][places] != feedback.labels)
            self["labels"][places[corrected]] = feedback.labels[corrected]
            for name in outcomes:
                self[name][places[corrected]] = arrays[name][corrected]
        if len(self) >= self.limit and new.any():
            # Older rows have left the window, or would leave it at once.
            new &= feedback.positions >= self["positions"].min()
        if new.any():
            own = {"keys": feedback.keys, "positions": feedback.positions}
            own["labels"] = feedback.labels
            self.append({name: values[new] for name, values in {**own, **arrays}.items()})
        # Rows are dropped a tenth at a time, so that one label does not copy the whole window.
        if len(self) > self.limit + self.limit // 10:
            self.keep(self.in_order()[-self.limit :])
        return Changes(int(new.sum()), int(corrected.sum()))

    def in_order(self) -> np.ndarray:
        """The window's rows from the oldest to the latest, however their labels arrived."""
        return np.lexsort((self["keys"], self["positions"]))


def recency_weights(count: int, half_weight_age: float) -> np.ndarray:
    """Weights for rows from the oldest to the latest. They fall slowly, as one over the age."""
    return 1 / (1 + np.arange(count)[::-1] / half_weight_age)
