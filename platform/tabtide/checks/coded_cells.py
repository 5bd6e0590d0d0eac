"""Finds a code for "missing", such as -999, in some rows of a number."""

from typing import Any

import numpy as np

from tabtide.checks.batch import CheckedBatch
from tabtide.checks.finding import Finding
from tabtide.data.missing_codes import MAX_CODES, MIN_CELLS, is_conventional, is_nines

MIN_GAP = 2.0
"""A code lies this many spreads beyond the source's range and the batch's other values."""
CERTAIN_GAP = 5.0
"""One cell is enough for a run of nines that lies this far out."""
MIN_SPIKE_CELLS = 6
SMALL_BATCH = 16


def _may_be_code(value: float) -> bool:
    return value == 0 or is_conventional(value)


class CodedCells:
    """Empties cells that hold a conventional code outside the column's range."""

    def __init__(self) -> None:
        self.counts: dict[tuple[int, float], int] = {}
        """How many cells of each column have held each possible code."""
        self.signed: set[int] = set()
        """The columns in which the stream has shown real negative values."""

    def state_dict(self) -> dict[str, Any]:
        """The counts of codes, and the columns that have turned negative."""
        counts = [[column, code, count] for (column, code), count in self.counts.items()]
        return {"counts": counts, "signed": sorted(self.signed)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict`."""
        self.counts = {(column, code): count for column, code, count in state["counts"]}
        self.signed = set(state["signed"])

    def check(self, batch: CheckedBatch) -> None:
        """Empty the codes in the batch."""
        layout = batch.layout
        numbers = batch.values[layout.numbers]
        lowest, highest = np.fmin.reduce(numbers, axis=1), np.fmax.reduce(numbers, axis=1)
        outside = (lowest < layout.code_bounds[0]) | (highest > layout.code_bounds[1])
        for column in np.flatnonzero(outside & batch.open[layout.numbers]).tolist():
            if not (_may_be_code(lowest[column]) or _may_be_code(highest[column])):
                if (numbers[column] < 0).sum() >= MIN_CELLS:
                    self.signed = self.signed | {column}
                continue
            codes = self._codes(batch, column)
            if not codes:
                continue
            finding = Finding("missing_code", (column,), {"values": codes})
            affected = np.isin(batch.values[column], codes)
            if layout.columns[column].has_empties and not affected.all():
                batch.replace(finding, affected, np.array(np.nan))
                batch.healthy[column] = False
            else:
                batch.remove(finding, affected)

    def repair_earlier(self, batch: CheckedBatch) -> None:
        """Empty the codes in rows of any age."""
        self.check(batch)

    def _codes(self, batch: CheckedBatch, column: int) -> list[float]:
        values = batch.values[column]
        low, high = batch.layout.code_bounds[:, column]
        outside = (values < low) | (values > high)
        distinct, counts = np.unique(values[outside], return_counts=True)
        commonest = np.argsort(-counts)[:MAX_CODES]
        possible = {
            float(distinct[index]): int(counts[index])
            for index in commonest
            if _may_be_code(distinct[index])
        }
        others = values[~np.isin(values, list(possible))] if possible else values
        if (others < 0).sum() >= MIN_CELLS:
            self.signed = self.signed | {column}
        # Where many other values are out of range too, the column has drifted or changed its unit.
        has_moved = sum(possible.values()) < 0.5 * outside.sum()
        codes = []
        for code, cells in possible.items():
            needed = self._cells_needed(batch, column, code, cells, others, has_moved)
            if needed is not None:
                seen = self.counts.get((column, code), 0) + cells
                self.counts = self.counts | {(column, code): seen}
                if seen >= needed:
                    codes.append(code)
        return sorted(codes)

    def _cells_needed(
        self,
        batch: CheckedBatch,
        column: int,
        code: float,
        cells: int,
        others: np.ndarray,
        has_moved: bool,
    ) -> int | None:
        """How many cells must have held this value for it to be a code. None if it is real."""
        number, spread = batch.layout.columns[column], batch.layout.spread[column, 0]
        to_range = max(number.low - code, code - number.high)
        to_batch = np.fmin.reduce(np.abs(others - code), initial=np.inf)
        gap = min(to_range, to_batch) / spread
        is_new = (column, code) not in self.counts
        if has_moved and is_new and (gap < 2 * CERTAIN_GAP or code == 0):
            return None
        is_impossible = code < 0 <= number.low and gap > MIN_GAP
        if is_nines(code) and (gap > CERTAIN_GAP or is_impossible) and not 0 < code < 100:
            return 1
        if is_new and batch.reference.share_near(column, code) > 0.01:
            return None
        if len(batch) >= SMALL_BATCH and not (np.abs(others) > 0).any():
            return None  # a stuck column, or counts whose sign is flipped
        if gap > (MIN_GAP if code >= 0 or number.low >= 0 else 2 * CERTAIN_GAP):
            return MIN_CELLS
        if code < 0 <= number.low and column not in self.signed:
            return MIN_SPIKE_CELLS
        # With no gap, a run of nines must stand far above the values around it.
        around = (np.abs(others - code) < spread).sum()
        return MIN_SPIKE_CELLS if is_nines(code) and cells >= MIN_SPIKE_CELLS + 5 * around else None
