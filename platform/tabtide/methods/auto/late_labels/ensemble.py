"""Corrects `auto`'s scores with late labels, through a weighted average of five experts.

1. The scores as `auto` gives them without labels.
2. Those scores, recalibrated on the latest labels. The labels correct the level, and
   whatever the unlabelled rows have shown since then carries it up to today.
3. A linear model of the cells and the model's margins.
4. The same, fitted to the latest labels alone.
5. Trees that are boosted from the model's margins.

The weights are fitted to what each expert answered when a row was predicted, before its label was
known, so they allow for the delay. Where labels do not reach, the first expert answers alone.
"""

from dataclasses import asdict
from typing import Any

import numpy as np

from tabtide.data.rows import Rows
from tabtide.labels.buffer import compact
from tabtide.labels.feedback import Feedback, LabelWindow, recency_weights
from tabtide.methods.auto.late_labels.experts import FeatureExperts
from tabtide.methods.auto.late_labels.linear import Recalibration, independent_share
from tabtide.methods.auto.late_labels.margins import is_regression, to_margins, to_scores
from tabtide.methods.auto.late_labels.stacking import stacking_weights
from tabtide.methods.auto.late_labels.support import Support
from tabtide.models.model import Model
from tabtide.models.output import Output, widen

EXPERTS = ("no_labels", "recalibrated", "linear", "recent_linear", "trees")
MAX_WINDOW_ROWS = 6000
MAX_WINDOW_VALUES = 2**21
"""A table with many columns or classes gets a shorter window."""
MIN_LABELS = 10
"""Fewer labels than this change nothing. It is also how many new ones renew the weights."""
REFIT_SHARE = 0.2
"""The linear models and the trees are fitted anew when this share of a full window has changed.
A shorter window is cheaper to fit and has more to gain, so its share is smaller in proportion."""
QUANTITY_HALF_LIFE, CLASS_HALF_LIFE = 25, 500
"""In labelled rows, for the recalibration. A class says far less about the level than a number."""
STACKING_HALF_WEIGHT_AGE = 500
RECENT_ROWS = 2048
"""The latest rows whose scores are compared with those of the labelled rows."""


class LateLabels:
    """The window of labelled rows, the experts that are fitted to it, and their weights."""

    def __init__(self, model: Model, seed: int) -> None:
        self._schema, self._seed = model.schema, seed
        self._model_outputs = model.target.outputs
        self._outputs = self._model_outputs
        values = len(model.schema.features) + (len(EXPERTS) + 1) * self._outputs
        self._window = LabelWindow(int(np.clip(MAX_WINDOW_VALUES // values, 200, MAX_WINDOW_ROWS)))
        self._experts: FeatureExperts | None = None
        self._level = Recalibration(1.0, np.zeros(self._outputs))
        self._support = Support(np.empty((0, 0)), np.empty((0, 0)))
        self._weights = np.full(len(EXPERTS), 1 / len(EXPERTS))
        self._recent_scores = np.empty((0, self._outputs), dtype=np.float32)
        self._changes_since_fit = 0
        self._changes_since_weights = 0

    def step(self, rows: Rows, model_scores: np.ndarray, output: Output) -> Output:
        """Correct `output`, which is `auto`'s without labels. `model_scores` are not adapted."""
        corrected = self.infer(rows, model_scores, output)
        if len(self._window):
            self._recent_scores = self._with_recent(output.scores)
        return corrected

    def infer(self, rows: Rows, model_scores: np.ndarray, output: Output) -> Output:
        """`step`, with no change of state."""
        trace = {**output.trace, "model_scores": model_scores, "adapted_scores": output.scores}
        if self._experts is None:
            return output._replace(trace=trace)
        adapted = widen(output.scores, self._outputs)
        learnt = self._predict(self._experts, self._level, rows, model_scores, adapted)
        trace["expert_scores"] = np.stack(learnt, axis=1)
        trust = self._support.trust(output.scores, self._with_recent(output.scores))
        scores = adapted.astype(float)
        for weight, expert in zip(self._weights[1:], learnt, strict=True):
            scores += (weight * trust)[:, None] * (expert - adapted)
        prior = None
        if is_regression(scores):
            trace["disagreement"] = compact(np.hstack([adapted, *learnt])).std(axis=1)
        else:
            prior = scores.mean(axis=0)
        return output._replace(scores=scores, decisions=None, prior=prior, trace=trace)

    def learn(self, feedback: Feedback) -> None:
        """Add labels to the window, and renew whatever enough of them have made stale."""
        names = {"model_scores", "adapted_scores", "expert_scores"} & feedback.served.keys()
        served = {name: feedback.served[name] for name in sorted(names)}
        cells = compact(feedback.rows.cells)
        changes = self._window.add(feedback, {"cells": cells, **served})
        self._changes_since_fit += sum(changes)
        self._changes_since_weights += sum(changes)
        new_class = feedback.served["scores"].shape[1] > self._outputs
        self._outputs = feedback.served["scores"].shape[1]
        if self._changes_since_weights < MIN_LABELS and not (new_class and self._experts):
            return
        order = self._window.in_order()
        if self._outputs > 1 and np.ptp(self._window["labels"]) == 0:
            # Labels of one class may be all that is ever reported, such as the frauds.
            self._experts = None
            return
        share = REFIT_SHARE * min(len(order) / self._window.limit, 1)
        stale = self._changes_since_fit >= share * len(order)
        if stale or new_class or changes.corrected >= MIN_LABELS or self._experts is None:
            if "expert_scores" not in self._window.names:
                self._score_held_out(order)
            self._experts = self._fit_experts(order)
            self._support = Support.fit(self._window["adapted_scores"])
            self._changes_since_fit = 0
        self._level = self._fit_level(order)
        self._weights = self._fit_weights(order)
        self._changes_since_weights = 0

    def insights(self) -> dict[str, Any]:
        """How many labelled rows are held, and each expert's weight. Empty before any label."""
        if not len(self._window):
            return {}
        weights = self._weights if self._experts else np.eye(len(EXPERTS))[0]
        named = dict(zip(EXPERTS, weights.tolist(), strict=True))
        return {"late_labels": {"rows": len(self._window), "weights": named}}

    def state_dict(self) -> dict[str, Any]:
        """The window and all that was fitted to it. Empty before any label."""
        if not len(self._window):
            return {}
        return {
            "outputs": self._outputs,
            "window": self._window.to_dict(),
            "experts": self._experts.state_dict() if self._experts else None,
            "level": asdict(self._level),
            "support": asdict(self._support),
            "weights": self._weights,
            "recent_scores": self._recent_scores,
            "changes_since_fit": self._changes_since_fit,
            "changes_since_weights": self._changes_since_weights,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from where `state_dict` was taken."""
        self._outputs = state.get("outputs", self._model_outputs)
        self._window = LabelWindow(self._window.limit, state.get("window"))
        experts = state.get("experts")
        self._experts = FeatureExperts.from_state(experts) if experts else None
        self._recent_scores = state.get("recent_scores", self._recent_scores[:0])
        self._changes_since_fit = state.get("changes_since_fit", 0)
        self._changes_since_weights = state.get("changes_since_weights", 0)
        if state:
            self._level = Recalibration(**state["level"])
            self._support = Support(**state["support"])
            self._weights = state["weights"]

    def _predict(
        self,
        experts: FeatureExperts,
        level: Recalibration,
        rows: Rows,
        model_scores: np.ndarray,
        adapted: np.ndarray,
    ) -> list[np.ndarray]:
        """The scores of the experts that learn from labels."""
        recalibrated = to_scores(level(to_margins(adapted)))
        return [recalibrated, *experts.predict(rows, widen(model_scores, self._outputs))]

    def _with_recent(self, scores: np.ndarray) -> np.ndarray:
        """The latest scores and then a batch's. The batch is kept whole, however it is sorted."""
        stride = -(-len(scores) // RECENT_ROWS)
        joined = np.concatenate([self._recent_scores, compact(scores[::stride])])
        return joined[-RECENT_ROWS:]

    def _labelled(self, which: np.ndarray) -> tuple[Rows, np.ndarray, np.ndarray]:
        """Some of the window's rows, with the model's scores and the adapted ones."""
        rows = Rows(self._schema, self._window["cells"][which].astype(float))
        return rows, self._scores("model_scores", which), self._scores("adapted_scores", which)

    def _scores(self, name: str, which: np.ndarray) -> np.ndarray:
        return widen(self._window[name][which], self._outputs)

    def _fit_experts(self, order: np.ndarray) -> FeatureExperts:
        rows, model_scores, _ = self._labelled(order)
        return FeatureExperts.fit(rows, model_scores, self._window["labels"][order], self._seed)

    def _fit_level(self, order: np.ndarray) -> Recalibration:
        half_life = QUANTITY_HALF_LIFE if self._outputs == 1 else CLASS_HALF_LIFE
        latest = order[-6 * half_life :]
        weights = 0.5 ** (np.arange(len(latest))[::-1] / half_life)
        labels = self._window["labels"][latest]
        if self._outputs > 1:
            weights *= independent_share(labels)
        margins = to_margins(self._scores("adapted_scores", latest))
        return Recalibration.fit(margins, labels, weights)

    def _fit_weights(self, order: np.ndarray) -> np.ndarray:
        scored = order[~np.isnan(self._window["expert_scores"][order, 0, 0])]
        adapted = self._scores("adapted_scores", scored)[:, None]
        scores = np.concatenate([adapted, self._scores("expert_scores", scored)], axis=1)
        recency = recency_weights(len(scored), STACKING_HALF_WEIGHT_AGE)
        return stacking_weights(scores, self._window["labels"][scored], recency)

    def _score_held_out(self, order: np.ndarray) -> None:
        """No expert has predicted the first labelled rows, so one half predicts the other."""
        earlier, later = np.array_split(order, 2)
        experts, level = self._fit_experts(earlier), self._fit_level(earlier)
        learnt = self._predict(experts, level, *self._labelled(later))
        self._window.write(later, {"expert_scores": compact(np.stack(learnt, axis=1))})
