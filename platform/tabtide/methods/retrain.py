"""Periodic retraining: LightGBM, fitted anew on the source and on the labels that have come."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tabtide.data.rows import Rows
from tabtide.data.source import Labelled, Source
from tabtide.labels.feedback import Feedback, LabelWindow
from tabtide.methods.method import Context, Method
from tabtide.models.model import Model
from tabtide.models.output import Output
from tabtide.registry import Count, Positive

MAX_SOURCE_ROWS = 100_000
MAX_LABELLED_ROWS = 100_000


@dataclass(kw_only=True)
class PeriodicRetraining(Method):
    """Retrain LightGBM on the source rows and all late labels. It ignores the model's backbone.

    This is common practice, and the baseline for `auto` with late labels. Its summary is the
    source rows themselves, so a model that is prepared for it is as confidential as they are.
    """

    rounds: Count = 100
    lr: Positive = 0.08
    every: Count = 1
    """Retrain once this many labels are new or corrected."""

    needs = ("summary",)
    predicts = "before"
    costly = True

    @classmethod
    def prepare(cls, model: Model, source: Source, seed: int) -> Any:
        parts = [source.pooled()]
        if source.validation is not source.train:  # a wrapped model has one set of rows as both
            parts.append(source.validation)
        cells = np.concatenate([part.rows.cells for part in parts])
        labels = np.concatenate([part.labels for part in parts])
        sample = Labelled(Rows(model.schema, cells), labels).sample(MAX_SOURCE_ROWS, seed)
        return {"cells": sample.rows.cells, "labels": sample.labels}

    def start(self, context: Context) -> None:
        super().start(context)
        self.source, self.seed = context.summary, context.seed
        self.window = LabelWindow(MAX_LABELLED_ROWS)
        self.changes = 0
        self.booster = self._fit()

    def step(self, rows: Rows) -> Output:
        return self.infer(rows)

    def infer(self, rows: Rows) -> Output:
        scores = self.booster.predict(rows.cells, num_threads=1).reshape(len(rows), -1)
        if self.model.classes and scores.shape[1] == 1:
            scores = np.column_stack([1 - scores, scores])
        return Output(scores)

    def learn(self, feedback: Feedback) -> None:
        self.changes += sum(self.window.add(feedback, {"cells": feedback.rows.cells}))
        if self.changes >= self.every:
            self.booster = self._fit()
            self.changes = 0

    def state_dict(self) -> dict[str, Any]:
        trees = self.booster.model_to_string()
        return {"window": self.window.to_dict(), "changes": self.changes, "trees": trees}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        import lightgbm

        self.window = LabelWindow(MAX_LABELLED_ROWS, state["window"])
        self.changes = state["changes"]
        self.booster = lightgbm.Booster(model_str=state["trees"])

    def _fit(self) -> Any:
        import lightgbm  # a second to import, which listing the methods should not wait for

        cells, labels = self.source["cells"], self.source["labels"]
        if len(self.window):
            order = self.window.in_order()
            cells = np.concatenate([cells, self.window["cells"][order]])
            labels = np.concatenate([labels, self.window["labels"][order]])
        parameters: dict[str, Any] = {"objective": "regression"}
        if self.model.classes:
            classes = max(len(self.model.classes), int(labels.max()) + 1)
            many = {"objective": "multiclass", "num_class": classes}
            parameters = many if classes > 2 else {"objective": "binary"}
        parameters |= {"learning_rate": self.lr, "seed": self.seed % 2**31, "verbosity": -1}
        parameters |= {"deterministic": True, "force_row_wise": True, "num_threads": 1}
        categories = self.model.schema.layout.categories.tolist()
        data = lightgbm.Dataset(cells, labels, categorical_feature=categories)
        return lightgbm.train(parameters, data, self.rounds)
