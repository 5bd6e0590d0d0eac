"""Finds two categories whose cells are in each other's columns."""

from itertools import combinations
from typing import Any

import numpy as np

from tabtide.checks.batch import CheckedBatch
from tabtide.checks.finding import Finding

MIN_SURPRISE = 0.2
MAX_SUSPECTS = 4
MARGIN = 0.5
"""The gain in log-likelihood for each row, in nats, that drift may explain."""
START_EVIDENCE = 15.0
MAX_EVIDENCE = 2 * START_EVIDENCE
"""Evidence is held to this, so that a repair ends soon after the columns heal."""
KNOWN_LEVEL_GAIN = 5.0
"""The gain of a cell that becomes a known level, and the loss of one that ceases to be."""
MIN_CERTAIN_ROWS = 8

Pair = tuple[int, int]


class CategorySwaps:
    """Reads each of two surprising categories with the other's levels, and compares the fit."""

    def __init__(self) -> None:
        self.evidence: dict[Pair, float] = {}

    def state_dict(self) -> dict[str, Any]:
        """The evidence for each pair."""
        return {"evidence": [[*pair, evidence] for pair, evidence in self.evidence.items()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict`."""
        self.evidence = {(first, second): nats for first, second, nats in state["evidence"]}

    def check(self, batch: CheckedBatch) -> None:
        """Exchange back the pairs with enough evidence."""
        earlier, self.evidence = self.evidence, {}
        for pair in sorted({*combinations(_suspects(batch), 2), *earlier}):
            if batch.open[list(pair)].all() and _may_be_exchanged(batch, pair):
                self._check_pair(batch, pair, earlier.get(pair, 0.0))

    def repair_earlier(self, batch: CheckedBatch) -> None:
        """Exchange back rows of any age."""
        self.check(batch)

    def _check_pair(self, batch: CheckedBatch, pair: Pair, earlier: float) -> None:
        layout, columns = batch.layout, list(pair)
        given = batch.values[columns]
        exchanged = np.empty_like(given)
        for line, (own, other) in enumerate((pair, pair[::-1])):
            exchanged[line] = layout.columns[own].codes.of(batch.written(other))

        # A row whose two cells are unknown as given, and known once exchanged, speaks for itself.
        now_known = ~np.isnan(exchanged) & np.isnan(given)
        is_certain = now_known.any(axis=0) & np.isnan(given).all(axis=0)
        is_healthy = (np.isnan(exchanged) & ~np.isnan(given)).any(axis=0) & ~now_known.any(axis=0)
        certain = np.flatnonzero(is_certain)
        if len(certain) >= MIN_CERTAIN_ROWS and is_certain[certain[0] : certain[-1]].mean() > 0.5:
            self.evidence[pair] = 0.0 if is_healthy[-1] else MAX_EVIDENCE
            _exchange(batch, pair, ~is_healthy, exchanged)
            return

        table = batch.reference.log_probabilities[columns]
        before = np.take_along_axis(table, layout.category_bins(given), axis=1)
        after = np.take_along_axis(table, layout.category_bins(exchanged), axis=1)
        margin = MARGIN * len(batch) if earlier < START_EVIDENCE else 0
        # Where most levels are rare, "unknown" is the likeliest cell, yet no sign of a good fit.
        recognised = np.isnan(given).astype(float) - np.isnan(exchanged)
        gains = np.where(recognised == 0, after - before, KNOWN_LEVEL_GAIN * recognised)
        evidence = earlier + gains.sum() - margin
        surprise_left = (batch.reference.usual[columns] - after.mean(axis=1)).max()
        fits = now_known.mean() > 0.25 or surprise_left < 0.1 + 2 / np.sqrt(len(batch))
        if evidence <= 0 or not fits:
            return
        self.evidence[pair] = float(min(evidence, MAX_EVIDENCE))
        if evidence < START_EVIDENCE:
            batch.healthy[columns] = False
        elif not is_healthy.all():
            _exchange(batch, pair, ~is_healthy, exchanged)


def _suspects(batch: CheckedBatch) -> list[int]:
    """The most surprising categories, in ascending order, if any is surprising."""
    categories = batch.layout.categories
    surprise = batch.scores.surprise[categories].mean(axis=1)
    if surprise.max(initial=0) <= MIN_SURPRISE:
        return []
    # Unknown cells are no surprise in a column whose levels are often new.
    surprise += np.isnan(batch.scores.values[categories]).mean(axis=1)
    worst = np.argsort(-surprise)[:MAX_SUSPECTS]
    return sorted((worst[surprise[worst] > MIN_SURPRISE] + categories.start).tolist())


def _may_be_exchanged(batch: CheckedBatch, pair: Pair) -> bool:
    """Whether both hold unknown cells or they share levels, judged without reading them again."""
    unknown_cells = np.isnan(batch.values[list(pair)]).sum(axis=1)
    if unknown_cells.min() >= min(MIN_CERTAIN_ROWS, len(batch) / 2):
        return True
    first, second = batch.layout.columns[pair[0]], batch.layout.columns[pair[1]]
    return first.levels[0] in second.codes or second.levels[0] in first.codes


def _exchange(batch: CheckedBatch, pair: Pair, rows: np.ndarray, exchanged: np.ndarray) -> None:
    batch.replace(Finding("swap", pair), rows, exchanged)
    batch.open[list(pair)] = False
