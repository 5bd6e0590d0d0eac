"""Finds categories that are exchanged with each other, renamed or recoded."""

from typing import Any

import numpy as np
import pandas as pd
import scipy

from tabtide.checks.batch import CheckedBatch
from tabtide.checks.column_layout import EMPTY, FIRST_BIN
from tabtide.checks.finding import Finding
from tabtide.checks.reference_model import BLOCK_ROWS, MEMORY_ROWS
from tabtide.checks.spelling import abbreviates
from tabtide.data.columns import scalar

SWAP_GAIN = 0.5
"""The gain in log-likelihood for each row that an exchange of two categories must bring."""
SWAP_EVIDENCE = 15.0
MAX_SUSPECTS = 4
MIN_EXPECTED_CELLS = 8
"""A level has vanished if this many cells were expected to hold it, and next to none do."""
MIN_SHARE = 0.03
MIN_RECODED_DISTANCE = 0.25
"""The total variation distance at which known levels may have been permuted."""
MAX_NAMES = 16
SHARE_DRIFT = 0.04
"""The standard deviation by which the square root of a level's share drifts in healthy rows."""
SPELLING_BONUS = 12.0
MAX_COST = 6.0
CLEAR_MARGIN = 3.0
"""A name is mapped to a level if every assignment without that pair costs this much more."""


class Categories:
    """Follows the mix of each category's levels over about one block of rows."""

    def __init__(self, always_present: np.ndarray) -> None:
        self.always_present = always_present
        """Categories by bins: whether each healthy block of rows so far has held the level."""
        self.counts = np.zeros(always_present.shape)
        self.new_names: dict[int, dict[Any, float]] = {}
        """For a column whose levels have vanished, decayed counts of its unknown names."""
        self.mappings: dict[int, dict[Any, int]] = {}
        """The repairs in force: the code of the level that each name stands for."""
        self.swaps: dict[tuple[int, int], float] = {}

    def state_dict(self) -> dict[str, Any]:
        """The recent mix of levels, and the repairs in force."""
        return {
            "always_present": self.always_present,
            "counts": self.counts,
            "new_names": self.new_names,
            "mappings": self.mappings,
            "swaps": [[*pair, evidence] for pair, evidence in self.swaps.items()],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict`."""
        self.always_present, self.counts = state["always_present"], state["counts"]
        self.new_names, self.mappings = state["new_names"], state["mappings"]
        self.swaps = {(first, second): evidence for first, second, evidence in state["swaps"]}

    def check(self, batch: CheckedBatch) -> None:
        """Exchange categories back, and map renamed levels back."""
        layout = batch.layout
        if not len(self.counts):
            return
        self._check_swaps(batch)
        counts = layout.level_counts(batch.scores.bins[layout.categories])
        self.counts = self.counts * (1 - len(batch.sample) / BLOCK_ROWS) + counts
        rows = self.counts[0].sum()
        usual = batch.reference.shares[layout.categories]
        seldom = self.counts <= 0.1 * rows * usual
        vanished = seldom & (usual >= max(MIN_SHARE, MIN_EXPECTED_CELLS / rows))
        vanished[:, EMPTY] = False
        excess_unknown = self.counts[:, EMPTY] / rows - usual[:, EMPTY]
        renamed = vanished.any(axis=1) & (excess_unknown > 0.5 * MIN_SHARE)
        distance = np.abs(self.counts / rows - usual).sum(axis=1) / 2
        steady = (usual * self.always_present).sum(axis=1) > 0.8
        permuted = steady & (distance > MIN_RECODED_DISTANCE) & (len(batch) >= BLOCK_ROWS // 2)

        suspects = set((np.flatnonzero(renamed | permuted) + layout.number_count).tolist())
        earlier, earlier_names = self.mappings, self.new_names
        self.mappings, self.new_names = {}, {}
        for column in sorted(suspects | earlier.keys()):
            index = column - layout.number_count
            if not batch.open[column]:
                continue
            if renamed[index]:
                names = earlier_names.get(column, {})
                self._map_new_names(batch, column, vanished[index], names, earlier.get(column, {}))
            elif column in earlier and not permuted[index]:
                self._continue(batch, column, earlier[column])
            else:
                self._map_known_levels(batch, column, earlier.get(column, {}))
        if rows >= 0.9 * BLOCK_ROWS:
            healthy = (batch.healthy & batch.open)[layout.categories, None]
            healthy = healthy & (excess_unknown < MIN_SHARE)[:, None]
            self.always_present = self.always_present & ~(healthy & vanished)

    def repair_earlier(self, batch: CheckedBatch) -> None:
        """Map the new names of the repairs in force, in rows of any age."""
        self._check_swaps(batch)
        for column, mapping in self.mappings.items():
            codes = batch.layout.columns[column].codes
            if batch.open[column]:
                _apply(batch, column, {n: c for n, c in mapping.items() if np.isnan(codes[n])})

    def _check_swaps(self, batch: CheckedBatch) -> None:
        layout, reference = batch.layout, batch.reference
        surprise = batch.scores.surprise[layout.categories].mean(axis=1)
        if surprise.max(initial=0) <= 0.2 and not self.swaps:
            return
        # Unknown cells are no surprise in a column whose levels are often new.
        surprise += np.isnan(batch.scores.values[layout.categories]).mean(axis=1)
        suspects = np.argsort(-surprise)[:MAX_SUSPECTS]
        suspects = sorted((suspects[surprise[suspects] > 0.2] + layout.number_count).tolist())
        pairs = {(a, b) for a in suspects for b in suspects if a < b} | self.swaps.keys()
        earlier, self.swaps = self.swaps, {}
        for pair in sorted(pairs):
            columns = list(pair)
            if not batch.open[columns].all() or not _share_levels_or_are_unknown(batch, pair):
                continue
            exchanged = np.array(
                [
                    layout.columns[own].codes.of(batch.written(other))
                    for own, other in (pair, pair[::-1])
                ]
            )
            log_probabilities = reference.log_probabilities[columns]
            after = np.take_along_axis(log_probabilities, layout.category_bins(exchanged), axis=1)
            bins = layout.category_bins(batch.values[columns])
            gains = after - np.take_along_axis(log_probabilities, bins, axis=1)
            evidence = (
                earlier.get(pair, 0.0)
                + gains.sum()
                - SWAP_GAIN * len(batch) * (earlier.get(pair, 0.0) < SWAP_EVIDENCE)
            )
            certain = (np.isnan(batch.values[columns]) & ~np.isnan(exchanged)).any(axis=0)
            partial = certain.sum() >= SWAP_EVIDENCE and certain.mean() < 0.9
            left = (reference.usual[columns] - after.mean(axis=1)).max()
            if partial and (bins[:, certain] == EMPTY).all(axis=0).mean() > 0.5:
                batch.replace(Finding("swap", pair), certain, exchanged)
                self.swaps[pair] = 2 * SWAP_EVIDENCE * float(certain[-1])
            elif evidence > 0 and (certain.any() or left < 0.1 + 2 / np.sqrt(len(batch))):
                self.swaps[pair] = float(min(evidence, 2 * SWAP_EVIDENCE))
                if evidence < SWAP_EVIDENCE:
                    batch.healthy[columns] = False
                    continue
                batch.replace(Finding("swap", pair), batch.rows_between(0), exchanged)
            else:
                continue
            batch.open[columns] = False

    def _continue(self, batch: CheckedBatch, column: int, mapping: dict[Any, int]) -> None:
        """Keep a mapping of new names while they come, and one of known levels in small batches."""
        codes = batch.layout.columns[column].codes
        of_new_names = all(np.isnan(codes[name]) for name in mapping)
        if of_new_names or len(batch) < BLOCK_ROWS // 2:
            still_unknown = self.counts[column - batch.layout.number_count, EMPTY] >= 1
            if still_unknown or not of_new_names:
                self.mappings[column] = mapping
            _apply(batch, column, mapping)

    def _map_new_names(
        self,
        batch: CheckedBatch,
        column: int,
        vanished: np.ndarray,
        earlier_counts: dict[Any, float],
        earlier: dict[Any, int],
    ) -> None:
        """Assign the unknown names to the levels that have vanished."""
        decay = 1 - len(batch.sample) / BLOCK_ROWS
        counts = {name: decay * count for name, count in earlier_counts.items()}
        written = _written(batch, column)
        for name, count in (
            written[batch.sample][np.isnan(batch.scores.values[column])].value_counts().items()
        ):
            counts[name] = counts.get(name, 0.0) + count
        names = sorted(counts, key=counts.__getitem__, reverse=True)[:MAX_NAMES]
        self.new_names[column] = {name: counts[name] for name in names}
        rows = self.counts[0].sum()
        shares = np.array([counts[name] / rows for name in names])
        levels = np.flatnonzero(self.counts[column - batch.layout.number_count, FIRST_BIN:] < 1)
        levels = np.union1d(levels, np.flatnonzero(vanished[FIRST_BIN:]))
        levels = levels[levels < len(batch.layout.columns[column].levels)][:MAX_NAMES]
        index = column - batch.layout.number_count
        of_shares, of_relations, of_spelling = _costs(
            batch, column, written, names, shares, levels, rows
        )
        # Levels that come and go, as seasons do, are mapped by their spelling alone.
        always_present = self.always_present[index]
        is_mixed = (
            always_present[FIRST_BIN:].sum() > 1 or batch.reference.autocorrelation[column] < 0.9
        )
        always_present = always_present & (is_mixed and batch.order_is_known())
        steady = always_present[FIRST_BIN + levels]
        costs = np.where(steady, of_shares + of_relations, 2 * MAX_COST) + of_spelling
        mapping = earlier | {
            names[name]: int(levels[level])
            for name, level in _clear_pairs(costs).items()
            if names[name] not in earlier and levels[level] not in earlier.values()
        }
        has_history = batch.reference.rows_seen >= MEMORY_ROWS // 2
        lost = vanished & always_present
        lost_share = batch.reference.shares[column, lost].sum()
        unknown_share = self.counts[index, EMPTY] / rows - batch.reference.shares[column, EMPTY]
        replaced = lost.any() and unknown_share > 0.4 * lost_share
        replaced &= has_history or min(lost.sum(), (shares >= MIN_SHARE).sum()) >= 2
        if mapping or replaced:
            self.mappings[column] = mapping
            _apply(batch, column, mapping, others_unknown=replaced)

    def _map_known_levels(self, batch: CheckedBatch, column: int, earlier: dict[Any, int]) -> None:
        """Find a permutation of the common levels that restores both their mix and relations."""
        levels = np.arange(len(batch.layout.features_of(column)))
        if len(levels) < 2:
            return
        names = batch.layout.columns[column].levels[: len(levels)]
        rows = self.counts[0].sum()
        shares = self.counts[column - batch.layout.number_count, FIRST_BIN + levels] / rows
        written = _written(batch, column)
        of_shares, of_relations, _ = _costs(batch, column, written, names, shares, levels, rows)
        costs = of_shares + of_relations - CLEAR_MARGIN * np.eye(len(levels))
        _, assigned = scipy.optimize.linear_sum_assignment(costs)
        moved = assigned != levels
        relation_gain = np.trace(of_relations) - of_relations[levels, assigned].sum()
        needed = 0 if earlier else 2 * CLEAR_MARGIN
        if moved.any() and relation_gain > needed and costs[levels, assigned].max() < MAX_COST:
            mapping = {names[level]: int(assigned[level]) for level in levels[moved]}
            self.mappings[column] = mapping
            _apply(batch, column, mapping)


def _share_levels_or_are_unknown(batch: CheckedBatch, pair: tuple[int, int]) -> bool:
    """Whether two categories could hold each other's cells, judged without reading them."""
    if np.isnan(batch.values[list(pair)]).any(axis=1).all():
        return True
    first, second = (batch.layout.columns[column] for column in pair)
    return first.levels[0] in second.codes or second.levels[0] in first.codes


def _written(batch: CheckedBatch, column: int) -> pd.Series:
    """A category's cells as plain values, indexed by position."""
    positions, distinct = batch.written(column).array.factorize(use_na_sentinel=False)
    names = np.array([scalar(value) for value in distinct.tolist()], dtype=object)
    return pd.Series(names[positions], dtype=object)


def _costs(
    batch: CheckedBatch,
    column: int,
    written: pd.Series,
    names: list[Any],
    shares: np.ndarray,
    levels: np.ndarray,
    rows: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Names by levels: the costs in nats of their shares, other columns and spelling."""
    layout, relations = batch.layout, batch.reference.relations
    usual = batch.reference.shares[column, FIRST_BIN + levels]
    variance = 1 / (4 * rows) + SHARE_DRIFT**2
    of_shares = (np.sqrt(shares)[:, None] - np.sqrt(usual)) ** 2 / (2 * variance)

    # Linear discriminant analysis: the mean of the other features, given each level.
    of_relations = np.zeros(of_shares.shape)
    own = layout.features_of(column)
    others = np.flatnonzero(layout.feature_owners[: layout.related] != column)
    if len(own) and len(others) and len(batch) >= BLOCK_ROWS // 4:
        means = np.zeros((len(others), len(levels)))
        described = levels < len(own)
        features = own[levels[described]]
        level_shares = relations.mean[features, 0].clip(0.01)
        means[:, described] = relations.covariance[np.ix_(others, features)] / level_shares
        directions = np.linalg.solve(relations.covariance[np.ix_(others, others)], means)
        sample = batch.scores.features[others] - relations.mean[others]
        cells = written.to_numpy()[batch.sample]
        lengths = (means * directions).sum(axis=0)
        for line, name in enumerate(names):
            members = np.equal(cells, name)
            if members.any():
                # Drift moves the means too, so rows beyond a few dozen add little.
                weight = 1 / (1 / members.sum() + 1 / 30)
                projections = sample[:, members].mean(axis=1) @ directions
                costs = weight * (lengths / 2 - projections)
                of_relations[line] = costs - min(costs.min(), 0)

    known = layout.columns[column].levels
    alike = [[abbreviates(str(name), str(known[level])) for level in levels] for name in names]
    return of_shares, of_relations, -SPELLING_BONUS * np.reshape(alike, of_shares.shape)


def _clear_pairs(costs: np.ndarray) -> dict[int, int]:
    """The pairs of the cheapest assignment that fit, and that no other assignment rivals."""
    savings = np.minimum(costs - MAX_COST, 0)

    def cheapest(matrix: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        names, levels = scipy.optimize.linear_sum_assignment(matrix)
        return matrix[names, levels].sum(), names, levels

    best, names, levels = cheapest(savings)
    pairs = {}
    for name, level in zip(names.tolist(), levels.tolist(), strict=True):
        without = savings.copy()
        without[name, level] = 0
        if cheapest(without)[0] - best >= CLEAR_MARGIN:
            pairs[name] = level
    return pairs


def _apply(
    batch: CheckedBatch, column: int, mapping: dict[Any, int], others_unknown: bool = False
) -> None:
    """Give the mapped names their levels' codes, and make other unknown names absent if asked."""
    written, levels = _written(batch, column), batch.layout.columns[column].levels
    codes = np.array([mapping.get(name, np.nan) for name in written], dtype=float)
    mapped = ~np.isnan(codes)
    unknown = np.isnan(batch.values[column]) & ~mapped
    if mapped.any():
        details = {"mapping": {str(name): levels[code] for name, code in mapping.items()}}
        batch.replace(Finding("recoded", (column,), details), mapped, codes)
    if others_unknown and unknown.sum() > (MIN_SHARE * len(batch) if mapping else 0):
        batch.remove(Finding("recoded", (column,), {"mapping": {}}), unknown)
    batch.open[column] = False
