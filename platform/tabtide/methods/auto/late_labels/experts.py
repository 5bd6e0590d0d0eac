"""The two experts that read a row's cells, fitted together on the window of labelled rows."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from tabtide.data.rows import Rows
from tabtide.labels.feedback import recency_weights
from tabtide.methods.auto.late_labels.features import Features
from tabtide.methods.auto.late_labels.linear import LinearModel, Recalibration
from tabtide.methods.auto.late_labels.margins import to_margins, to_scores
from tabtide.methods.auto.late_labels.trees import Trees

HALF_WEIGHT_AGE = 2000
"""A label has half the weight of the latest when this many labelled rows have followed it."""


@dataclass(frozen=True)
class FeatureExperts:
    """A linear model, and trees that are boosted from the model's recalibrated margins."""

    features: Features
    linear: LinearModel
    start: Recalibration
    trees: Trees

    @classmethod
    def fit(cls, rows: Rows, model_scores: np.ndarray, labels: np.ndarray, seed: int) -> Self:
        """Fit to labelled rows, given from the oldest to the latest."""
        margins, weights = to_margins(model_scores), recency_weights(len(labels), HALF_WEIGHT_AGE)
        features = Features.fit(rows)
        outputs = margins.shape[1]
        linear = LinearModel.fit(features.for_lines(rows, margins), labels, weights, outputs)
        start = Recalibration.fit(margins, labels, weights)
        trees = Trees.fit(features.for_trees(rows, margins), start(margins), labels, weights, seed)
        return cls(features, linear, start, trees)

    def predict(self, rows: Rows, model_scores: np.ndarray) -> list[np.ndarray]:
        """The scores of the linear model and of the trees."""
        margins = to_margins(model_scores)
        linear = self.linear(self.features.for_lines(rows, margins))
        boosted = self.trees(self.features.for_trees(rows, margins), self.start(margins))
        return [to_scores(linear), to_scores(boosted)]

    def state_dict(self) -> dict[str, Any]:
        """The fitted parameters."""
        return asdict(self)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """The experts that `state_dict` describes."""
        return cls(
            features=Features(**state["features"]),
            linear=LinearModel(**state["linear"]),
            start=Recalibration(**state["start"]),
            trees=Trees(**state["trees"]),
        )
