"""The experts that read a row's cells, fitted together on the window of labelled rows."""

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
RECENT_ROWS = 500
"""The second linear model sees only so many of the latest labelled rows, for abrupt changes."""


@dataclass(frozen=True)
class FeatureExperts:
    """Two linear models, and trees that are boosted from the model's recalibrated margins."""

    features: Features
    linear: LinearModel
    recent_linear: LinearModel
    start: Recalibration
    trees: Trees

    @classmethod
    def fit(cls, rows: Rows, model_scores: np.ndarray, labels: np.ndarray, seed: int) -> Self:
        """Fit to labelled rows, given from the oldest to the latest."""
        margins, weights = to_margins(model_scores), recency_weights(len(labels), HALF_WEIGHT_AGE)
        features = Features.fit(rows)
        outputs = margins.shape[1]
        x = features.for_lines(rows, margins)
        linear = LinearModel.fit(x, labels, weights, outputs)
        recent = slice(-RECENT_ROWS, None)
        recent_linear = LinearModel.fit(x[recent], labels[recent], weights[recent], outputs)
        start = Recalibration.fit(margins, labels, weights)
        trees = Trees.fit(features.for_trees(rows, margins), start(margins), labels, weights, seed)
        return cls(features, linear, recent_linear, start, trees)

    def predict(self, rows: Rows, model_scores: np.ndarray) -> list[np.ndarray]:
        """The scores of the two linear models and of the trees."""
        margins = to_margins(model_scores)
        x = self.features.for_lines(rows, margins)
        boosted = self.trees(self.features.for_trees(rows, margins), self.start(margins))
        return [to_scores(self.linear(x)), to_scores(self.recent_linear(x)), to_scores(boosted)]

    def state_dict(self) -> dict[str, Any]:
        """The fitted parameters."""
        return asdict(self)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """The experts that `state_dict` describes."""
        return cls(
            features=Features(**state["features"]),
            linear=LinearModel(**state["linear"]),
            recent_linear=LinearModel(**state["recent_linear"]),
            start=Recalibration(**state["start"]),
            trees=Trees(**state["trees"]),
        )
