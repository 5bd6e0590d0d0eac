"""Finds a category whose levels have new names, or have taken each other's names."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from tabtide.checks import level_matching
from tabtide.checks.batch import CheckedBatch
from tabtide.checks.column_layout import EMPTY, FIRST_BIN
from tabtide.checks.finding import Finding
from tabtide.checks.reference_model import BLOCK_ROWS
from tabtide.data.columns import scalar
from tabtide.data.privacy import MIN_ROWS, is_personal

MIN_EXPECTED_CELLS = 10
"""A level has vanished if this many cells were expected to hold it, and next to none do."""
MIN_SHARE = 0.03
MIN_PERMUTED_DISTANCE = 0.25
"""The total variation distance at which known levels may have been permuted."""
MIN_PERMUTED_ROWS = BLOCK_ROWS // 2
MAX_OTHER_SURPRISE = 0.25
MAX_NAMES = 32

Codes = dict[Any, int]
"""The code of the level that each name stands for."""


class RecodedLevels:
    """Follows the mix of each category's levels over about one block of rows.

    Its arrays are categories by bins. A column's line in them is its index less the numbers.
    """

    def __init__(self, always_present: np.ndarray) -> None:
        self.always_present = always_present
        """Whether each healthy block of rows so far has held the level."""
        self.counts = np.zeros(always_present.shape)
        self.unseen_rows = np.zeros(always_present.shape)
        """The sampled rows since the last batch that held the level."""
        self.name_counts: dict[int, dict[Any, float]] = {}
        """For a column whose levels have vanished, decayed counts of its unknown names."""
        self.renames: dict[int, Codes] = {}
        self.permutations: dict[int, Codes] = {}

    def state_dict(self) -> dict[str, Any]:
        """The recent mix of levels, and the repairs in force."""
        return {
            "always_present": self.always_present,
            "counts": self.counts,
            "unseen_rows": self.unseen_rows,
            "name_counts": self.name_counts,
            "renames": self.renames,
            "permutations": self.permutations,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict`."""
        self.always_present, self.counts = state["always_present"], state["counts"]
        self.unseen_rows, self.name_counts = state["unseen_rows"], state["name_counts"]
        self.renames, self.permutations = state["renames"], state["permutations"]

    def check(self, batch: CheckedBatch) -> None:
        """Map names back to their levels where that is clear, and make the others absent."""
        categories = batch.layout.categories
        if not len(self.counts):
            return
        counts = batch.layout.level_counts(batch.scores.bins[categories])
        self.counts = self.counts * (1 - len(batch.sample) / BLOCK_ROWS) + counts
        rows = self.counts[0].sum()
        shares, usual = self.counts / rows, batch.reference.shares[categories]
        vanished = (shares <= 0.1 * usual) & (usual >= max(MIN_SHARE, MIN_EXPECTED_CELLS / rows))
        vanished[:, EMPTY] = False
        more_unknown = shares[:, EMPTY] - usual[:, EMPTY]
        # Small batches show that a level is gone long before its decayed count has fallen.
        self.unseen_rows = (self.unseen_rows + len(batch.sample)) * (counts == 0)
        overdue = (self.unseen_rows * usual >= MIN_EXPECTED_CELLS) & (usual >= MIN_SHARE)
        may_be_renamed = (vanished | overdue)[:, FIRST_BIN:].any(axis=1)
        may_be_renamed &= more_unknown > MIN_SHARE / 2
        is_steady = (usual * self.always_present).sum(axis=1) > 0.8
        distance = np.abs(shares - usual).sum(axis=1) / 2
        may_be_permuted = is_steady & (distance > MIN_PERMUTED_DISTANCE)

        name_counts, self.name_counts = self.name_counts, {}
        permutations, self.permutations = self.permutations, {}
        suspects = np.flatnonzero(may_be_renamed | may_be_permuted) + categories.start
        for column in sorted({*suspects.tolist(), *self.renames, *permutations}):
            line = column - categories.start
            if not batch.open[column]:
                continue
            if may_be_renamed[line]:
                self._map_new_names(batch, column, vanished[line], name_counts.get(column, {}))
            elif may_be_permuted[line] and column not in self.renames:
                self._map_known_levels(batch, column, permutations.get(column, {}))
            else:
                self._map_as_before(batch, column)

        if rows >= 0.9 * BLOCK_ROWS:
            is_healthy = (batch.healthy & batch.open)[categories] & (more_unknown < MIN_SHARE)
            self.always_present = self.always_present & ~(is_healthy[:, None] & vanished)

    def repair_earlier(self, batch: CheckedBatch) -> None:
        """Map new names in rows of any age. A permuted column's rows cannot be dated."""
        for column in np.flatnonzero(batch.open).tolist():
            if column in self.renames:
                self._map_as_before(batch, column)
            elif column in self.permutations:
                batch.remove(Finding("recoded", (column,), {"mapping": {}}), batch.rows_between(0))

    def _map_as_before(self, batch: CheckedBatch, column: int) -> None:
        """Map the new names that are known from earlier batches, whenever they come."""
        if column in self.renames and np.isnan(batch.values[column]).any():
            _apply(batch, column, _written(batch, column), self.renames[column])

    def _map_new_names(
        self, batch: CheckedBatch, column: int, vanished: np.ndarray, earlier: dict[Any, float]
    ) -> None:
        """Assign the unknown names to the levels that have vanished."""
        line, known = column - batch.layout.number_count, batch.layout.columns[column].levels
        rows, written = self.counts[line].sum(), _written(batch, column)
        name_counts = self._count_names(batch, column, written, earlier)
        mapping = self.renames.get(column, {})
        names = [name for name in name_counts if name not in mapping]
        shares = np.array([name_counts[name] for name in names]) / rows
        usual = batch.reference.shares[column]
        is_overdue = self.unseen_rows[line] * usual >= MIN_EXPECTED_CELLS
        is_missed = vanished | is_overdue
        is_gone = (is_missed | (self.counts[line] < 1))[FIRST_BIN:][: len(known)]
        is_gone[list(mapping.values())] = False
        levels = np.flatnonzero(is_gone)[:MAX_NAMES]

        # Levels that come and go, as seasons do, are mapped by their spelling alone.
        lost = vanished & self._steady_levels(batch, column)
        more_unknown = self.counts[line, EMPTY] / rows - usual[EMPTY]
        is_replaced = lost.any() and more_unknown > 0.4 * usual[lost].sum()
        if is_replaced and not _has_held(batch, column, lost):
            # A stream that starts with other levels may be of another group of rows.
            others = np.delete(batch.marginal_surprise, column)
            is_replaced = (
                lost.sum() > 1
                and usual[lost].sum() > 0.5
                and others.max(initial=0) < MAX_OTHER_SURPRISE
            )
        costs = np.full((len(names), len(levels)), 2 * level_matching.MAX_COST)
        if is_replaced:
            of_shares = level_matching.share_costs(batch, column, shares, levels, rows)
            of_relations = level_matching.relation_costs(batch, column, written, names, levels)
            costs = np.where(lost[FIRST_BIN + levels], of_shares + of_relations, costs)
        # Among many rare levels, some are spelt alike by chance.
        of_spelling = level_matching.spelling_costs(names, [known[level] for level in levels])
        if mapping or of_spelling[:, is_missed[FIRST_BIN + levels]].any():
            costs += of_spelling
        pairs = level_matching.clear_pairs(costs)
        if pairs and _are_personal(names):
            pairs = {}
        mapping = mapping | {names[name]: int(levels[level]) for name, level in pairs.items()}

        if mapping:
            self.renames = self.renames | {column: mapping}
            _apply(batch, column, written, mapping)
        unknown = np.isnan(batch.values[column])
        if is_replaced and unknown.mean() > (MIN_SHARE if mapping else 0):
            batch.remove(Finding("recoded", (column,), {"mapping": {}}), unknown)
            batch.open[column] = False

    def _count_names(
        self, batch: CheckedBatch, column: int, written: np.ndarray, earlier: dict[Any, float]
    ) -> dict[Any, float]:
        """The decayed counts of the commonest unknown names, with those of this batch."""
        decay = 1 - len(batch.sample) / BLOCK_ROWS
        counts: Counter[Any] = Counter({name: decay * count for name, count in earlier.items()})
        counts.update(written[batch.sample][np.isnan(batch.scores.values[column])].tolist())
        del counts[None]
        commonest = dict((+counts).most_common(MAX_NAMES))
        # A full block needs no earlier counts, so only small batches store any.
        if decay > 0:
            least = MIN_ROWS if len(batch) >= MIN_PERMUTED_ROWS else 0
            stored = {name: float(count) for name, count in commonest.items() if count >= least}
            if stored.keys() - earlier.keys() and _are_personal(list(counts)):
                return {}
            self.name_counts[column] = stored
        return {name: float(count) for name, count in commonest.items()}

    def _steady_levels(self, batch: CheckedBatch, column: int) -> np.ndarray:
        """The bins of the levels that any block of healthy rows is known to hold."""
        always_present = self.always_present[column - batch.layout.number_count]
        is_slow = batch.reference.autocorrelation[column] > 0.9
        is_mixed = always_present[FIRST_BIN:].sum() > 1 or not is_slow
        return always_present & (is_mixed and batch.order_is_known())

    def _map_known_levels(self, batch: CheckedBatch, column: int, mapping: Codes) -> None:
        """Undo a permutation of the common levels. A small batch keeps the one in force."""
        levels = np.arange(len(batch.layout.features_of(column)))
        written = _written(batch, column)
        if len(batch) >= MIN_PERMUTED_ROWS and len(levels) > 1:
            names = batch.layout.columns[column].levels[: len(levels)]
            counts = self.counts[column - batch.layout.number_count]
            shares = counts[FIRST_BIN + levels] / counts.sum()
            moved = level_matching.permutation(
                level_matching.share_costs(batch, column, shares, levels, counts.sum()),
                level_matching.relation_costs(batch, column, written, names, levels),
                in_force=bool(mapping),
            )
            mapping = {names[level]: code for level, code in moved.items()}
        if mapping:
            self.permutations[column] = mapping
            _apply(batch, column, written, mapping)


def _are_personal(names: list[Any]) -> bool:
    """Whether names must not be stored, as when a shifted file puts addresses in a category."""
    return is_personal(pd.Series(names, dtype=object))


def _has_held(batch: CheckedBatch, column: int, bins: np.ndarray) -> bool:
    """Whether the healthy stream has held these levels, about as often as the source did."""
    recent, source = batch.reference.recent["bins"][column], batch.reference.source["bins"][column]
    return bool(recent.sum() > 0.2 and recent[bins].sum() > 0.5 * recent.sum() * source[bins].sum())


def _written(batch: CheckedBatch, column: int) -> np.ndarray:
    """A category's cells as plain values, with each known level in the source's spelling."""
    positions, distinct = batch.written(column).array.factorize(use_na_sentinel=False)
    names = np.array([scalar(value) for value in distinct.tolist()], dtype=object)
    levels = batch.layout.columns[column].decode(batch.given[column])
    return np.where(np.isnan(batch.given[column]), names[positions], levels)


def _apply(batch: CheckedBatch, column: int, written: np.ndarray, mapping: Codes) -> None:
    """Give the mapped names their levels' codes."""
    codes = np.array([mapping.get(name, np.nan) for name in written], dtype=float)
    mapped = ~np.isnan(codes)
    if mapped.any():
        levels = batch.layout.columns[column].levels
        details = {"mapping": {str(name): levels[code] for name, code in mapping.items()}}
        batch.replace(Finding("recoded", (column,), details), mapped, codes)
        batch.open[column] = False
