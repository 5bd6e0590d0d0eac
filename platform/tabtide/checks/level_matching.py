"""Which known level of a category each name in a batch stands for.

Costs are negative log-likelihood ratios in nats, in arrays of names by levels.
"""

from typing import Any

import numpy as np
import scipy

from tabtide.checks.batch import CheckedBatch
from tabtide.checks.column_layout import FIRST_BIN
from tabtide.checks.spelling import abbreviates

SHARE_DRIFT = 0.04
"""The standard deviation by which the square root of a level's share drifts in healthy rows."""
MIN_RELATION_ROWS = 64
MAX_EFFECTIVE_ROWS = 30
"""Drift moves the other columns' means too, so a name's rows count for no more than this."""
MAX_COST = 6.0
SPELLING_COST = -2 * MAX_COST
CLEAR_MARGIN = 3.0
"""A name is mapped to a level if every assignment without that pair costs this much more."""


def share_costs(
    batch: CheckedBatch, column: int, shares: np.ndarray, levels: np.ndarray, rows: float
) -> np.ndarray:
    """How far each name's share of `rows` rows lies from each level's usual one."""
    usual = batch.reference.shares[column, FIRST_BIN + levels]
    variance = 1 / (4 * rows) + SHARE_DRIFT**2
    return (np.sqrt(shares)[:, None] - np.sqrt(usual)) ** 2 / (2 * variance)


def relation_costs(
    batch: CheckedBatch, column: int, written: np.ndarray, names: list[Any], levels: np.ndarray
) -> np.ndarray:
    """How badly the other columns of each name's rows fit each level, by linear discriminants."""
    layout, relations = batch.layout, batch.reference.relations
    costs = np.zeros((len(names), len(levels)))
    own = layout.features_of(column)
    others = np.flatnonzero(layout.feature_owners[: layout.related] != column)
    if not len(own) or not len(others) or len(batch) < MIN_RELATION_ROWS:
        return costs
    # A level that has no feature of its own is taken to have the overall mean.
    means = np.zeros((len(others), len(levels)))
    has_feature = levels < len(own)
    features = own[levels[has_feature]]
    level_shares = relations.mean[features, 0].clip(0.01)
    means[:, has_feature] = relations.covariance[np.ix_(others, features)] / level_shares
    directions = np.linalg.solve(relations.covariance[np.ix_(others, others)], means)
    squared_lengths = (means * directions).sum(axis=0)
    centred = batch.scores.features[others] - relations.mean[others]
    for line, name in enumerate(names):
        members = np.equal(written[batch.sample], name)
        if members.any():
            effective_rows = 1 / (1 / members.sum() + 1 / MAX_EFFECTIVE_ROWS)
            projections = centred[:, members].mean(axis=1) @ directions
            of_name = effective_rows * (squared_lengths / 2 - projections)
            costs[line] = of_name - of_name.min(initial=0)
    return costs


def spelling_costs(names: list[Any], level_names: list[Any]) -> np.ndarray:
    """A negative cost where a name abbreviates a level, or the other way round."""
    costs = np.zeros((len(names), len(level_names)))
    for line, name in enumerate(names):
        costs[line] = [SPELLING_COST * abbreviates(str(name), str(level)) for level in level_names]
    return costs


def clear_pairs(costs: np.ndarray) -> dict[int, int]:
    """The pairs of the cheapest assignment that fit, and that no other assignment rivals."""
    savings = np.minimum(costs - MAX_COST, 0)
    if not savings.any():
        return {}
    assign = scipy.optimize.linear_sum_assignment
    names, levels = assign(savings)
    best = savings[names, levels].sum()
    pairs = {}
    for name, level in zip(names.tolist(), levels.tolist(), strict=True):
        without = savings.copy()
        without[name, level] = 0
        if without[assign(without)].sum() - best >= CLEAR_MARGIN:
            pairs[name] = level
    return pairs


def permutation(of_shares: np.ndarray, of_relations: np.ndarray, in_force: bool) -> dict[int, int]:
    """The levels that a permutation moves, if it restores both their mix and their relations."""
    levels = np.arange(len(of_shares))
    costs = of_shares + of_relations - CLEAR_MARGIN * np.eye(len(levels))
    if costs.min(axis=1).max() >= MAX_COST:
        return {}
    _, assigned = scipy.optimize.linear_sum_assignment(costs)
    # The mix alone may have drifted, so the other columns must favour the permutation too.
    relation_gain = np.trace(of_relations) - of_relations[levels, assigned].sum()
    needed = 0 if in_force else 2 * CLEAR_MARGIN
    if relation_gain <= needed or costs[levels, assigned].max() >= MAX_COST:
        return {}
    return {level: int(assigned[level]) for level in np.flatnonzero(assigned != levels).tolist()}
