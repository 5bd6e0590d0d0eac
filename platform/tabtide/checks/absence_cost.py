"""What absent columns are expected to cost a model, from removing them on validation rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.data.target import Target

KEY = "absence/cost"
MAX_CELLS = 2**23
MAX_REPEATS = 32
"""The most random masks that are tried on one validation row."""
MIN_SINGLE_ROWS = 128
"""With fewer rows for each column, columns are not measured one at a time."""
KNOTS = 16


def prepare(scores: Callable[[Rows], np.ndarray], source: Source, budget: int) -> dict[str, Any]:
    """Measure the loss without each column, and without random sets, in `budget` predictions.

    Returns the loss with every column (`whole`), the increase without each column (`singles`,
    columns by losses), and for each loss a curve that predicts the increase for a set (`curves`).
    """
    column_count, target = len(source.schema.columns), source.target
    half_budget = max(min(budget, MAX_CELLS // source.schema.layout.width) // 2, KNOTS)
    rows, labels = source.validation.sample(half_budget // 4)
    full_losses = _losses(scores(rows), labels, target)

    def loss_increase(chosen: np.ndarray, masks: np.ndarray) -> np.ndarray:
        losses = _losses(scores(rows[chosen].masked(masks)), labels[chosen], target, labels)
        return losses - full_losses[chosen]

    rng = np.random.default_rng(0)
    order = rng.permutation(len(rows))
    singles = None
    chosen = order[: half_budget // column_count]
    if len(chosen) >= min(MIN_SINGLE_ROWS, len(rows)):
        masks = np.eye(column_count, dtype=bool).repeat(len(chosen), axis=0)
        increases = loss_increase(np.tile(chosen, column_count), masks)
        singles = increases.reshape(column_count, len(chosen), -1).mean(axis=1)

    chosen = np.resize(order, min(half_budget, MAX_REPEATS * len(rows)))
    rates = rng.random((len(chosen), 1)) ** 1.5  # few absent columns are the commoner case
    masks = rng.random((len(chosen), column_count)) < rates
    curves = [_fit_curve(masks, rates, increases) for increases in loss_increase(chosen, masks).T]
    return {"whole": full_losses.mean(axis=0), "singles": singles, "curves": curves}


def expected(summary: dict[str, Any], target: Target, absent: np.ndarray) -> dict[str, float]:
    """By how much each metric is expected to get worse without the columns in the mask."""
    increase = np.array([np.interp(weights @ absent, x, y) for weights, x, y in summary["curves"]])
    if summary["singles"] is not None:
        worst = summary["singles"][absent].max(axis=0)
        increase = worst if absent.sum() == 1 else np.maximum(increase, worst)
    increase = increase.clip(0)
    quantity = target.quantity
    if quantity is None:
        return {"accuracy": float(increase[0]), "balanced_accuracy": float(increase[1])}
    squared_error = summary["whole"][0]
    rmse = quantity.scale * float(np.sqrt(squared_error + increase[0]) - np.sqrt(squared_error))
    return {"rmse": rmse, "nrmse": rmse / target.span}


def describe_cost(cost: dict[str, float]) -> str:
    """What `expected` returned, as a phrase."""
    if "rmse" in cost:
        return f"{cost['rmse']:.3g} more RMSE ({cost['nrmse']:.1%} of the target's range)"
    accuracy, balanced = 100 * cost["accuracy"], 100 * cost["balanced_accuracy"]
    return f"{accuracy:.1f} points of accuracy and {balanced:.1f} of balanced accuracy"


def _losses(
    scores: np.ndarray, labels: np.ndarray, target: Target, all_labels: np.ndarray | None = None
) -> np.ndarray:
    """Each row's squared error; or its 0-1 loss, plain and weighted as in balanced accuracy."""
    if target.quantity:
        return (scores - labels[:, None]) ** 2
    counts = np.bincount(labels if all_labels is None else all_labels)
    wrong = scores.argmax(axis=1) != labels
    class_weights = counts.sum() / (counts[labels] * (counts > 0).sum())
    return np.column_stack([wrong, wrong * class_weights])


def _fit_curve(masks: np.ndarray, rates: np.ndarray, losses: np.ndarray) -> tuple[np.ndarray, ...]:
    """A single-index model: column weights, and the knots of a rising function of their sum."""
    # Given its rate, a mask's columns are independent, so each weight is a simple covariance.
    residuals = losses - np.polyval(np.polyfit(rates[:, 0], losses, 2), rates[:, 0])
    weights = (residuals @ (masks - rates)).clip(0) + 1e-9
    weights /= weights.sum()
    # Correlated columns replace each other and the loss saturates, so the link is not linear.
    index = masks @ weights
    order = np.flatnonzero(index)[np.argsort(index[index > 0], kind="stable")]
    bins = np.array_split(order, min(KNOTS, len(order)))
    knots = [index[members].mean() for members in bins]
    rising = scipy.optimize.isotonic_regression([losses[members].mean() for members in bins])
    return weights, np.array([0, *knots]), np.array([0, *rising.x])
