"""What a model or a method says about a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabtide.data.target import Target


class Output(NamedTuple):
    """Scores for each row and, from methods that have them, decisions and a class mix."""

    scores: np.ndarray
    """Probabilities, one column per class, or the standardised target in a single column."""
    decisions: np.ndarray | None = None
    """Class codes, where they are not simply the likeliest class."""
    prior: np.ndarray | None = None
    """The method's estimate of the batch's class mix."""

    @property
    def predictions(self) -> np.ndarray:
        """Class codes, or standardised numbers."""
        if self.decisions is not None:
            return self.decisions
        return self.scores.argmax(axis=1) if self.scores.shape[1] > 1 else self.scores[:, 0]

    @classmethod
    def join(cls, parts: Sequence["Output"]) -> "Output":
        """The outputs of consecutive batches as one, with the last estimate of the class mix."""
        if len(parts) == 1:
            return parts[0]
        scores = np.concatenate([part.scores for part in parts])
        return cls(scores, np.concatenate([part.predictions for part in parts]), parts[-1].prior)

    def frame(self, target: Target, index: pd.Index | None = None) -> pd.DataFrame:
        """The table that users get: `prediction`, and `p_<class>` for each class."""
        return target.table(self.predictions, self.scores, index)


def softmax(logits: np.ndarray) -> np.ndarray:
    """Probabilities from logits, in double precision."""
    # NumPy reduces a short last axis slowly, so the classes go first.
    by_class = logits.T.astype(float, order="C")
    by_class -= by_class.max(axis=0)
    np.exp(by_class, out=by_class)
    by_class /= by_class.sum(axis=0)
    return by_class.T


def normalise(weights: np.ndarray) -> np.ndarray:
    """Scale the last axis to sum to one."""
    return weights / weights.sum(axis=-1, keepdims=True)
