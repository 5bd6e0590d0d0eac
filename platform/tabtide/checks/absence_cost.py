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
"""Random masks on one row. More would mostly measure the same luck again."""
MIN_SINGLE_ROWS = 128
KNOTS = 16

Scores = Callable[[Rows], np.ndarray]


def prepare(scores: Scores, source: Source, budget: int) -> dict[str, Any]:
    """Measure each column's loss alone, and a curve for sets, with about `budget` predictions."""
    count, target = len(source.schema.columns), source.target
    half = max(min(budget, MAX_CELLS // source.schema.layout.width) // 2, KNOTS)
    rows, labels = source.validation.sample(half // 4)
    whole = _losses(scores(rows), labels, target)

    def extra(chosen: np.ndarray, masks: np.ndarray) -> np.ndarray:
        losses = _losses(scores(rows[chosen].masked(masks)), labels[chosen], target, labels)
        return losses - whole[chosen]

    rng = np.random.default_rng(0)
    order = rng.permutation(len(rows))
    singles = None
    if len(few := order[: half // count]) >= min(MIN_SINGLE_ROWS, len(rows)):
        masks = np.eye(count, dtype=bool).repeat(len(few), axis=0)
        singles = extra(np.tile(few, count), masks).reshape(count, len(few), -1).mean(axis=1)
    chosen = np.resize(order, min(half, MAX_REPEATS * len(rows)))
    rates = rng.random((len(chosen), 1)) ** 1.5  # few absent columns are the commoner case
    masks = rng.random((len(chosen), count)) < rates
    curves = [_curve(masks, rates, losses) for losses in extra(chosen, masks).T]
    return {"whole": whole.mean(axis=0), "singles": singles, "curves": curves}


def expected(summary: dict[str, Any], target: Target, absent: np.ndarray) -> dict[str, float]:
    """By how much each metric is expected to get worse without these columns."""
    loss = np.array([np.interp(weights @ absent, x, y) for weights, x, y in summary["curves"]])
    if summary["singles"] is not None:
        worst = summary["singles"][absent].max(axis=0)
        loss = worst if absent.sum() == 1 else np.maximum(loss, worst)
    loss = loss.clip(0)
    if not (quantity := target.quantity):
        return {"accuracy": float(loss[0]), "balanced_accuracy": float(loss[1])}
    rmse = quantity.scale * float(np.sqrt(summary["whole"] + loss)[0] - summary["whole"][0] ** 0.5)
    return {"rmse": rmse, "nrmse": rmse / (quantity.high - quantity.low)}


def _losses(
    scores: np.ndarray, labels: np.ndarray, target: Target, population: np.ndarray | None = None
) -> np.ndarray:
    """Each row's squared error; or its mistake, plain and weighted as in balanced accuracy."""
    if target.quantity:
        return (scores - labels[:, None]) ** 2
    counts = np.bincount(labels if population is None else population)
    wrong = scores.argmax(axis=1) != labels
    return np.column_stack([wrong, wrong * counts.sum() / (counts[labels] * (counts > 0).sum())])


def _curve(masks: np.ndarray, rates: np.ndarray, losses: np.ndarray) -> tuple[np.ndarray, ...]:
    """A weight for each column, and the loss as a rising function of the absent ones' sum."""
    # Given the rate, columns go independently: no regression on all of them at once is needed.
    surprise = losses - np.polyval(np.polyfit(rates[:, 0], losses, 2), rates[:, 0])
    weights = (surprise @ (masks - rates)).clip(0) + 1e-9
    load = masks @ (weights := weights / weights.sum())
    # Columns stand in for each other and losses level off, so the sum is not yet the loss.
    order = np.flatnonzero(load)[np.argsort(load[load > 0], kind="stable")]
    bins = np.array_split(order, min(KNOTS, len(order)))
    x = np.array([0, *(load[members].mean() for members in bins)])
    rising = scipy.optimize.isotonic_regression([losses[members].mean() for members in bins])
    return weights, x, np.array([0, *rising.x])
