"""The stages that a batch of encoded rows goes through, in their order, and their joint state."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tabtide.checks.alerts import Alert
from tabtide.checks.fault_check import FaultCheck
from tabtide.data.columns import Scalar
from tabtide.data.rows import Rows
from tabtide.decisions.conformal import ConformalStage
from tabtide.decisions.decision import Decision
from tabtide.impute.imputer import Imputer
from tabtide.labels.encoding import encode_labels, with_classes
from tabtide.labels.prediction_log import PredictionLog
from tabtide.methods import METHODS
from tabtide.methods.method import Method
from tabtide.models.model import Model
from tabtide.models.output import Output, widen

MAX_BATCH = 8192
"""A larger batch is taken in equal parts, since some methods compare every pair of rows."""


class Pipeline:
    """Checks and repairs the rows, imputes absent columns, scores, adapts, decides, adds intervals.

    Each stage has `step`, which answers and learns, and `infer`, which only answers.
    """

    def __init__(
        self,
        model: Model,
        checks: FaultCheck | None,
        imputer: Imputer,
        method: Method,
        decision: Decision,
        conformal: ConformalStage | None,
    ) -> None:
        self.model = model
        self.checks = checks
        self.imputer = imputer
        self.method = method
        self.method_name = METHODS.name(method)
        self.decision = decision
        self.conformal = conformal
        self.log = PredictionLog()
        self.rows_seen = 0
        self.new_classes: list[Scalar] = []
        """The classes that late labels have added to the model's."""
        self.target = model.target

    def step(self, rows: Rows, ids: np.ndarray | None = None) -> Output:
        """Predict a batch and learn from it. With `ids`, its labels can later be given by id."""
        output = self._run(rows, learn=True)
        if len(rows):
            self.log.record(rows, ids, output)
            self.rows_seen += len(rows)
        return output

    def infer(self, rows: Rows) -> Output:
        """Predict a batch, and learn nothing."""
        return self._run(rows, learn=False)

    def learn(self, rows: Rows, labels: pd.Series, ids: np.ndarray | None = None) -> None:
        """Learn from earlier rows' labels, as the user spells them. Empty ones are skipped."""
        known, encoded, new_classes = encode_labels(self.model.target, self.new_classes, labels)
        if not len(known):
            return
        self.set_new_classes(new_classes)
        if not (self.method.uses_labels or self.conformal):
            return
        rows = rows[known]
        ids = None if ids is None else ids[known]
        prepared = self._impute(self.checks.repair_earlier(rows) if self.checks else rows)
        predict = partial(self._predict, prepared, learn=False)
        feedback = self.log.join(rows, ids, encoded, prepared, predict, self.target.outputs)
        self.method.learn(feedback)
        if self.conformal:
            self.conformal.learn(feedback)

    def _run(self, rows: Rows, learn: bool) -> Output:
        if not len(rows):
            return self._add_uncertainty(rows, Output(np.empty((0, self.target.outputs))), False)
        alerts: list[Alert] = []
        if self.checks:
            rows, alerts = self.checks.step(rows) if learn else self.checks.infer(rows)
        return self._predict(self._impute(rows), learn)._replace(alerts=alerts)

    def _impute(self, rows: Rows) -> Rows:
        if rows.frame is not None and not self.model.backbone.reads_frame:
            rows = rows.bare()
        return self.imputer.fill(rows)

    def _predict(self, rows: Rows, learn: bool) -> Output:
        output = self._score(rows, learn)
        output = self.decision.step(rows, output) if learn else self.decision.infer(rows, output)
        return self._add_uncertainty(rows, output, learn)

    def _score(self, rows: Rows, learn: bool) -> Output:
        if len(rows) > MAX_BATCH and not self.method.takes_any_size:
            size = math.ceil(len(rows) / math.ceil(len(rows) / MAX_BATCH))
            return Output.join([self._score(part, learn) for part in rows.batches(size)])
        with self.model.backbone.gradients():
            output = self.method.step(rows) if learn else self.method.infer(rows)
        output.check_finite(self.method_name)
        return output._replace(scores=widen(output.scores, self.target.outputs))

    def _add_uncertainty(self, rows: Rows, output: Output, learn: bool) -> Output:
        """Add prediction intervals or sets, if the user asked for a coverage."""
        if not self.conformal:
            return output
        respond = self.conformal.step if learn else self.conformal.infer
        return respond(rows, output, self.target)

    def set_new_classes(self, new_classes: list[Scalar]) -> None:
        """Name the classes that labels have added, in the order of their columns."""
        if new_classes != self.new_classes:
            self.new_classes = new_classes
            self.target = with_classes(self.model.target, new_classes)

    def state_dict(self) -> dict[str, Any]:
        """All that has changed since the start."""
        return {
            "rows_seen": self.rows_seen,
            "new_classes": self.new_classes,
            "stages": {name: stage.state_dict() for name, stage in self._stages().items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from a `state_dict`. One from an older format may lack a stage."""
        self.rows_seen = state["rows_seen"]
        self.set_new_classes(state["new_classes"])
        for name, stage in self._stages().items():
            if name in state["stages"]:
                stage.load_state_dict(state["stages"][name])

    def _stages(self) -> dict[str, Any]:
        """The stages that have a state, under the names by which it is stored."""
        stages = {
            "checks": self.checks,
            "method": self.method,
            "decision": self.decision,
            "conformal": self.conformal,
            "log": self.log,
        }
        return {name: stage for name, stage in stages.items() if stage is not None}
