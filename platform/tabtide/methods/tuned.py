"""A control: what a careful user does without adaptation, a decision rule that is tuned once."""

from dataclasses import dataclass

import numpy as np

from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.methods.label_shift import validation_probabilities
from tabtide.methods.method import Context, Method
from tabtide.models.calibration import TINY, reweight
from tabtide.models.model import Model
from tabtide.models.output import Output

OFFSETS = np.linspace(-4, 4, 81)
"""The candidates for a class's offset. Of equally good ones, the middle one is taken."""
PASSES = 2


@dataclass(kw_only=True)
class Tuned(Method):
    """Add to each class's log-probability an offset, chosen for macro-F1 on validation rows."""

    needs = ("classes", "summary")

    @classmethod
    def prepare(cls, model: Model, source: Source, seed: int) -> np.ndarray:
        """The offset of each class."""
        (_, labels), p = validation_probabilities(model, source)
        return tune_offsets(np.log(p + TINY), labels)

    def start(self, context: Context) -> None:
        super().start(context)
        self.weights = np.exp(context.summary)

    def step(self, rows: Rows) -> Output:
        p = self.model.scores(rows)
        return Output(p, reweight(p, self.weights).argmax(axis=1))


def tune_offsets(log_p: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Coordinate ascent on macro-F1, one class at a time."""
    classes = log_p.shape[1]
    offsets = np.zeros(classes)
    for label in np.tile(np.unique(labels), PASSES):
        others = log_p + offsets
        others[:, label] = -np.inf
        wins = log_p[:, label] + OFFSETS[:, None] > others.max(axis=1)
        predictions = np.where(wins, label, others.argmax(axis=1))
        scores = _macro_f1(predictions, labels, classes)
        best = OFFSETS[scores == scores.max()]
        offsets[label] = best[len(best) // 2]
    return offsets


def _macro_f1(predictions: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Macro-F1 for each row of `predictions`, which has the shape (candidates, rows)."""
    candidates = len(predictions)
    cells = predictions + classes * np.arange(candidates)[:, None]
    predicted = np.bincount(cells.ravel(), minlength=candidates * classes)
    hits = np.bincount(cells[predictions == labels], minlength=candidates * classes)
    sizes = predicted.reshape(candidates, classes) + np.bincount(labels, minlength=classes)
    f1 = 2 * hits.reshape(candidates, classes) / np.maximum(sizes, 1)
    return f1.sum(axis=1) / (sizes > 0).sum(axis=1)
