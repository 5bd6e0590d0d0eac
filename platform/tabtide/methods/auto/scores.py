"""The backbone's outputs, calibrated for the columns that are left and repaired where they moved.

Here and in the other parts, probabilities have the classes as their first axis.
"""

from typing import Any

import numpy as np

from tabtide.data.rows import Rows
from tabtide.impute.conditional import Conditional
from tabtide.methods.auto.calibration import calibrated
from tabtide.methods.auto.foreign import set_aside
from tabtide.methods.auto.state import Stateful
from tabtide.models.model import Model

MAX_LOGIT = 30.0
WILD = 1e4
"""A number this many standard deviations out is a fault in the data, and counts as absent."""
MAX_LEAN = 0.7
"""The most weight that the linear model gets, if it was as good as the backbone on the source."""
FAR = 3.0
"""The squared distance from the source at which it has half of that weight."""
VERY_FAR = 9.0
"""Around this squared distance, the logits shrink to half."""


class Scores(Stateful):
    """A summary that lacks a part (`fill`, `calibration`, `linear`) goes without that step."""

    def __init__(self, model: Model, summary: dict[str, Any]) -> None:
        self._model, self._linear = model, summary.get("linear")
        self._filler = filler(model, summary.get("fill"))
        self._calibration = summary.get("calibration")
        self._telling = summary.get("telling", np.empty(0, dtype=bool))
        self._limits = np.array(
            [np.inf if f.levels else abs(f.mean) + WILD * f.scale for f in model.schema.features]
        )
        self.foreign, self.lean, self.sharpness = np.empty(0, dtype=np.int64), 0.0, 1.0

    def tamed(self, rows: Rows) -> Rows:
        """The rows without their wild numbers."""
        wild = np.abs(rows.cells) > self._limits
        return rows.masked(wild[:, rows.schema.starts]) if wild.any() else rows

    def drift_to(self, distance: float) -> None:
        """Trust the backbone less, the further the numbers are from the source."""
        assert self._linear
        self.lean = MAX_LEAN * self._linear["skill"] ** 0.5 * distance**2 / (distance**2 + FAR**2)
        self.sharpness = 1 - 0.5 * distance**4 / (distance**4 + VERY_FAR**4)

    def outputs(self, rows: Rows) -> np.ndarray:
        """Calibrated logits, or the standardised target in a single row."""
        absent = rows.absent
        if absent is not None and not np.isnan(rows.cells[:, rows.schema.starts][absent]).all():
            absent = None  # the user's own imputer has filled them
        if absent is not None and self._filler:
            rows = self._filler.fill(rows)
        outputs = raw_outputs(self._model, rows)
        if fit := self._calibration:
            outputs = calibrated(outputs, fit)
            if absent is not None:
                kept = np.exp(absent @ fit["absent"])
                outputs = fit["blind"] + kept * (outputs - fit["blind"])
        return outputs

    def probabilities(self, rows: Rows) -> np.ndarray:
        """The probabilities under the source's class mix."""
        if len(self.foreign):
            rows = set_aside(rows, self.foreign, self._telling)
        logits = self.outputs(rows)
        if self.lean:
            assert self._linear
            linear = self._linear["weights"] @ rows.dense.T + self._linear["offset"]
            logits = (logits + self.lean * (linear - logits)) * self.sharpness
        p = np.exp(np.maximum(logits - logits.max(axis=0), -MAX_LOGIT))
        return p / p.sum(axis=0)


def raw_outputs(model: Model, rows: Rows) -> np.ndarray:
    """The backbone's outputs, one row for each class."""
    return model.backbone.outputs(rows).T.astype(float, order="C")


def knows_masks(model: Model) -> bool:
    """Whether the backbone was trained to do without cells."""
    return getattr(model.backbone, "masking", False)


def filler(model: Model, summary: Any) -> Conditional | None:
    """The conditional imputer, if there is a summary for it."""
    if summary is None:
        return None
    imputer = Conditional()
    imputer.start(model.schema, summary, 0)
    return imputer
