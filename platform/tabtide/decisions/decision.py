"""The adapter's decision stage, which turns any method's probabilities into predictions."""

from typing import Any

import numpy as np

from tabtide.data.rows import Rows
from tabtide.decisions import rules
from tabtide.decisions.objectives import (
    Objective,
    cost_matrix,
    objective_kind,
    parse_objective,
    positive_class,
)
from tabtide.errors import TabtideError, UnsupportedError
from tabtide.models.calibration import TINY, Calibration
from tabtide.models.model import Model
from tabtide.models.output import Output


class Decision:
    """Chooses each row's class for an objective. It never changes the probabilities.

    Args:
        model: The model whose method is decided for.
        objective: As `objectives` spells it. None leaves the method's own predictions.
        calibrated: Whether the method applies the model's calibration. A wrapped classifier's own
            threshold is then calibrated too, so that it selects the same rows.
    """

    def __init__(self, model: Model, objective: Objective | None, calibrated: bool = False) -> None:
        self.objective = None if objective is None else parse_objective(objective)
        self._rule = _choose_rule(model, self.objective, calibrated)
        self._state: rules.State = {}

    def step(self, rows: Rows, output: Output) -> Output:
        """Decide a batch, and adjust the rule to it."""
        output, self._state = self._decide(output)
        return output

    def infer(self, rows: Rows, output: Output) -> Output:
        """The decisions that `step` would give, with no change of state."""
        return self._decide(output)[0]

    def state_dict(self) -> dict[str, Any]:
        """The rule's running counts, and for a budget the latest scores."""
        return dict(self._state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict`. An empty state starts from the source's rule."""
        self._state = dict(state)

    def _decide(self, output: Output) -> tuple[Output, rules.State]:
        if self._rule is None or not len(output.scores):
            return output, self._state
        decisions, state = self._rule.decide(output.scores, self._state)
        return output._replace(decisions=decisions), state


def default_objective(model: Model, of_method: Objective | None) -> Objective | None:
    """The objective where the user names none, given the method's default.

    A wrapped classifier's own threshold takes the place of that default.
    """
    if of_method is not None and model.backbone.threshold is not None:
        return "threshold"
    return of_method


def _choose_rule(model: Model, objective: Objective | None, calibrated: bool) -> rules.Rule | None:
    if objective is None:
        return None
    kind = objective_kind(objective)
    if not model.classes:
        if kind in ("macro_f1", "balanced_accuracy", "accuracy"):
            return None  # one spec or call may name these for tasks of both kinds
        raise UnsupportedError(f"The objective {kind!r} needs classes, and this is a regression.")
    calibration = Calibration.of(model)
    value: Any = objective[kind] if isinstance(objective, dict) else None
    match kind:
        case "accuracy":
            return rules.Likeliest()
        case "balanced_accuracy":
            return rules.BalancedAccuracy(calibration.source_scores, model.prior)
        case "macro_f1":
            return rules.MacroF1(calibration.source_scores, model.prior)
        case "cost":
            return rules.LeastCost(cost_matrix(value, model.target, len(model.classes)))
        case "threshold" if value is None:
            return _own_threshold_rule(model, calibration if calibrated else None)
    positive = positive_class(objective, model.target)
    if kind == "threshold":
        return rules.Threshold(positive, value)
    if kind == "budget":
        return rules.Budget(positive, value)
    floor = 0.0 if kind == "f1" else value
    return rules.FittedThreshold(kind, floor, positive, calibration.source_scores, model.prior)


def _own_threshold_rule(model: Model, calibration: Calibration | None) -> rules.Rule:
    threshold = model.backbone.threshold
    if threshold is None:
        raise TabtideError("This model has no threshold of its own. Give one: {threshold: 0.3}.")
    if calibration:
        logits = np.log(np.array([[1 - threshold, threshold]]) + TINY)
        threshold = calibration.probabilities(logits)[0, 1]
    # Probabilities that a forest gives exactly at its threshold must not be lost to rounding.
    return rules.Threshold(1, threshold * (1 - 1e-6))
