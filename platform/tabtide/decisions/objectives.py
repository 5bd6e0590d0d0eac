"""The objectives that predictions can be chosen for: their spelling, and their scores.

An objective is a plain value, the same in Python, in YAML and in JSON:

    macro_f1, balanced_accuracy, accuracy
    {f1: fraud}                         the F1 of one class
    {cost: {fraud: 5}}                  missing a fraud costs 5, and any other mistake 1
    {cost: {fraud: {ok: 5}}}            the same, by true and then by predicted class
    {budget: 0.05, class: fraud}        flag the 5% of the rows that are likeliest to be fraud
    {precision: 0.8, class: fraud}      a floor on precision
    {recall: 0.9, class: fraud}         a floor on recall
    {threshold: 0.3, class: fraud}      flag from this probability on
    threshold                           a wrapped classifier's own threshold

Without `class`, and in a bare `f1`, the class is the one that was rarest in the source.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from tabtide.arguments import checked
from tabtide.data.columns import Codes, scalar
from tabtide.data.target import Target
from tabtide.errors import TabtideError, unknown
from tabtide.registry import NonNegative
from tabtide.storage import parse_yaml

NAMES = ("macro_f1", "balanced_accuracy", "accuracy", "f1", "threshold")
"""The objectives that need no value."""
EXAMPLES = {
    "f1": "{f1: CLASS}",
    "cost": "{cost: {CLASS: 5}}",
    "budget": "{budget: 0.05}",
    "precision": "{precision: 0.8}",
    "recall": "{recall: 0.9}",
    "threshold": "{threshold: 0.3}",
}
"""The objectives that take a value."""
_Fraction = Annotated[float, Field(gt=0, lt=1)]


def parse_objective(given: Any) -> str | dict[str, Any]:
    """Check an objective, or its YAML text, and return it as a value that JSON keeps unchanged."""
    if isinstance(given, str) and (":" in given or "{" in given):
        given = parse_yaml(given, "the objective")
    if isinstance(given, Mapping):
        return _parse_mapping(given)
    if not isinstance(given, str) or given not in (*NAMES, *EXAMPLES):
        raise unknown("objective", given, {*NAMES, *EXAMPLES})
    if given not in NAMES:
        raise TabtideError(f"The objective {given!r} needs a value, as in {EXAMPLES[given]}.")
    return given


Objective = Annotated[str | dict[str, Any], BeforeValidator(parse_objective)]
"""The type of an objective. As the type of a pydantic field, it checks the value."""


def objective_kind(objective: Objective) -> str:
    """The objective's name without its value, such as `macro_f1` or `budget`."""
    if isinstance(objective, str):
        return objective
    return next(key for key in objective if key != "class")


def describe_objective(objective: Objective) -> str:
    """One line of text for labels and tables, which `parse_objective` reads back."""
    return objective if isinstance(objective, str) else json.dumps(objective, ensure_ascii=False)


def positive_class(objective: Objective, target: Target) -> int:
    """The code of the class that an objective is about. Of equally rare classes it is the last."""
    name = objective.get("class", objective.get("f1")) if isinstance(objective, dict) else None
    if name is None:
        return len(target.prior) - 1 - int(np.argmin(target.prior[::-1]))
    return _class_code(name, target.classes)


def cost_matrix(costs: Mapping[str, Any], target: Target, classes: int) -> np.ndarray:
    """The cost by true class (rows) and predicted class (columns). Unlisted mistakes cost 1."""
    matrix = 1 - np.eye(classes)
    for true_name, cost in costs.items():
        true = _class_code(true_name, target.classes)
        if isinstance(cost, Mapping):
            for predicted_name, value in cost.items():
                matrix[true, _class_code(predicted_name, target.classes)] = value
        else:
            matrix[true] *= cost
    return matrix


def objective_scores(
    objective: Objective | None, target: Target, labels: np.ndarray, predictions: np.ndarray
) -> dict[str, float]:
    """The scores that an objective adds to the usual metrics, from class codes.

    A cost adds `cost`, the mean over rows. An objective about one class adds that class's
    `precision`, `recall` and `f1`, and `flagged`, the share of the rows predicted as it.
    """
    if objective is None or not target.classes or not len(labels):
        return {}
    objective = parse_objective(objective)
    if objective_kind(objective) not in EXAMPLES:
        return {}
    if isinstance(objective, dict) and "cost" in objective:
        classes = max(len(target.classes), labels.max() + 1, predictions.max() + 1)
        costs = cost_matrix(objective["cost"], target, classes)
        return {"cost": float(costs[labels, predictions].mean())}
    positive = positive_class(objective, target)
    flagged, actual = predictions == positive, labels == positive
    hits = (flagged & actual).sum()
    return {
        "precision": float(hits / max(flagged.sum(), 1)),
        "recall": float(hits / max(actual.sum(), 1)),
        "f1": float(2 * hits / max(flagged.sum() + actual.sum(), 1)),
        "flagged": float(flagged.mean()),
    }


def _parse_mapping(given: Mapping[Any, Any]) -> dict[str, Any]:
    kinds = [key for key in given if key != "class"]
    for kind in kinds:
        if kind not in EXAMPLES:
            raise unknown("key of an objective:", kind, [*EXAMPLES, "class"])
    if len(kinds) != 1:
        raise TabtideError(f"An objective takes exactly one of: {', '.join(EXAMPLES.values())}.")
    kind = kinds[0]
    if kind in ("f1", "cost") and "class" in given:
        raise TabtideError(f"The objective {kind!r} takes no `class`: write {EXAMPLES[kind]}.")
    if kind == "f1":
        return {kind: scalar(given[kind])}
    if kind == "cost":
        return {kind: _parse_costs(given[kind])}
    parsed = {kind: checked(f"The objective's {kind}", given[kind], _Fraction)}
    if "class" in given:
        parsed["class"] = scalar(given["class"])
    return parsed


def _parse_costs(given: Any, may_nest: bool = True) -> dict[str, Any]:
    """Class names become text, since JSON has no other keys."""
    if not isinstance(given, Mapping) or not given:
        raise TabtideError(f"Costs are given for each true class, as in {EXAMPLES['cost']}.")
    costs: dict[str, Any] = {}
    for name, cost in given.items():
        if may_nest and isinstance(cost, Mapping):
            costs[str(scalar(name))] = _parse_costs(cost, may_nest=False)
        else:
            costs[str(scalar(name))] = checked(f"The cost of {name!r}", cost, NonNegative)
    return costs


def _class_code(name: Any, classes: Sequence[Any]) -> int:
    code = Codes(classes)[name]
    if np.isnan(code):
        raise unknown("class in the objective:", name, map(str, classes))
    return int(code)
