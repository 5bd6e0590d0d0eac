"""The conversions and swaps of numbers that are worth weighing in a batch."""

from typing import Any, NamedTuple

import numpy as np

from tabtide.checks import likelihood_ratios, margins
from tabtide.checks.batch import CheckedBatch
from tabtide.checks.column_layout import common_divisor
from tabtide.checks.finding import Finding
from tabtide.checks.likelihood_ratios import cusum
from tabtide.checks.units import UNITS, Unit

SWAP_MARGIN = 0.4
ESTIMATED_MARGIN = 1.0
"""The further margin of a factor that is estimated from the batch."""
EXACT_MARGIN = 0.35
"""The same, if the values' digits show that they were multiplied."""
MIN_ESTIMATED_FACTOR = 1.5
MAX_SUSPECTS = 4
PROBE_ROWS = 12
"""Every candidate is tried on this many rows, and only the best few on the whole sample."""
SHORTLIST = 3
PLAIN_SURPRISE = 5.0
TAIL_ROWS = 16
MIN_ESTIMATION_ROWS = 64

_LISTED = np.array([(unit.factor, unit.offset, unit.margin) for unit in UNITS])


class Candidate(NamedTuple):
    """A repair that may apply, with its CUSUM at the end of the latest batch."""

    finding: Finding
    margin: float
    """The further gain for each row that so unlikely a repair must bring."""
    evidence: float = 0.0
    jump: float = 0.0
    """What the step at its first row says for it, as `margins.jump_evidence` gives it."""

    def state_dict(self) -> dict[str, Any]:
        """The candidate as plain values."""
        return self._asdict() | {"finding": self.finding.state_dict()}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> "Candidate":
        """Rebuild what `state_dict` gave."""
        finding = Finding.from_state_dict(state["finding"])
        return cls(finding, state["margin"], state["evidence"], state["jump"])


def suspects(batch: CheckedBatch) -> list[int]:
    """The open numbers whose sample, or the end of it, is surprising enough to hide a fault."""
    numbers, reference = batch.layout.numbers, batch.reference
    surprise = batch.scores.surprise[numbers]
    # A repair gains about as much as the surprise, and must gain more than the margin.
    of_slowness = margins.SLOW_COLUMN + 2 * reference.order["tie_probability"][numbers].clip(
        max=0.5
    )
    least_margin = margins.BASE + of_slowness * reference.autocorrelation[numbers] ** 2
    least_margin += margins.least_for_others(batch)[numbers]
    excess = surprise - least_margin[:, None].astype(np.float32) * (surprise != 0)
    tail = excess[:, -TAIL_ROWS:].sum(axis=1) - 2 * TAIL_ROWS
    evidence = np.maximum(excess.sum(axis=1), tail)
    columns = np.flatnonzero((evidence > 0) & (batch.open & ~batch.was_stuck)[numbers])
    return columns[np.argsort(-evidence[columns])][:MAX_SUSPECTS].tolist()


def shortlist(batch: CheckedBatch, column: int) -> list[Candidate]:
    """The few units and swaps that best explain some of the column's surprising rows."""
    surprise = batch.scores.surprise[column]
    excess = (surprise - margins.BASE) * (surprise != 0)
    _, start = cusum(excess, 0.0)
    rows = start + np.flatnonzero(excess[start:] > 0)
    if not len(rows):
        return []
    rows = rows[:: len(rows) // PROBE_ROWS + 1]
    return _best_conversions(batch, column, rows) + _best_swaps(batch, column, rows)


def _best_conversions(batch: CheckedBatch, column: int, rows: np.ndarray) -> list[Candidate]:
    reference, estimated = batch.reference, _estimated_units(batch, column)
    units = UNITS + estimated
    factors, offsets, priors = np.vstack([_LISTED, *(unit[:3] for unit in estimated)]).T
    gains = likelihood_ratios.of_units(reference, batch.scores, column, factors, offsets, rows)
    slowness = reference.autocorrelation[column] ** 2
    least_margin = margins.for_drift(batch, (column,)) + priors * (1 + slowness) + slowness / 2
    excess = gains.total.mean(axis=1) - least_margin
    # Large gains are tempered, so what is left of the surprise decides between them.
    best = np.argsort(gains.surprise.mean(axis=1) - excess)[:SHORTLIST].tolist()
    if slowness > 0.8 and reference.rows_seen:
        # In a slow column, the unit that continues the series may fit the histogram poorly.
        level = batch.layout.unwarp(reference.level[column], column)
        steps = np.abs((batch.scores.values[column, rows[0]] - offsets) / factors - level)
        best += np.argsort(steps)[:2].tolist()
    chosen = sorted({*best, *range(len(UNITS), len(units))})
    return [_conversion(column, units[index]) for index in chosen if excess[index] > 0]


def _best_swaps(batch: CheckedBatch, column: int, rows: np.ndarray) -> list[Candidate]:
    others = _possible_partners(batch, column, rows)
    if not len(others):
        return []
    gains = likelihood_ratios.of_swaps(batch.reference, batch.scores, column, others, rows)
    total, candidates = gains.total.mean(axis=1), []
    for index in np.argsort(gains.surprise.mean(axis=1) - total)[: SHORTLIST - 1]:
        pair = tuple(sorted((column, int(others[index]))))
        slowness = batch.reference.autocorrelation[list(pair)].min() ** 2
        if total[index] > SWAP_MARGIN + slowness + margins.for_drift(batch, pair):
            candidates.append(Candidate(Finding("swap", pair), SWAP_MARGIN))
    return candidates


def _possible_partners(batch: CheckedBatch, column: int, rows: np.ndarray) -> np.ndarray:
    """The open numbers whose range holds most of these cells of the column, and conversely."""
    numbers = batch.layout.numbers
    values = batch.scores.values[numbers][:, rows]
    low, high = batch.layout.wide_bounds[..., None]
    outside = (values[column] < low) | (values[column] > high)
    outside |= (values < low[column]) | (values > high[column])
    possible = (2 * outside.sum(axis=1) < len(rows)) & (batch.open & ~batch.was_stuck)[numbers]
    # A swap that the other column does not show must show plainly in this one.
    surprise = batch.scores.surprise[numbers][:, rows].mean(axis=1)
    possible &= (surprise > margins.BASE / 2) | (surprise[column] > PLAIN_SURPRISE)
    possible[column] = False
    return np.flatnonzero(possible)


def _conversion(column: int, unit: Unit) -> Candidate:
    details = {"factor": float(unit.factor), "offset": float(unit.offset), "unit": unit.name}
    return Candidate(
        Finding("sign" if unit.factor == -1 else "unit", (column,), details), unit.margin
    )


def _estimated_units(batch: CheckedBatch, column: int) -> list[Unit]:
    """Factors that no list holds: from the values' common divisor, and from their size."""
    values = batch.scores.values[column]
    known = np.isfinite(values) & (values != 0)
    surprising = known & (batch.scores.surprise[column] > margins.BASE)
    if known.sum() < MIN_ESTIMATION_ROWS or surprising.sum() < 0.6 * known.sum():
        return []
    units = []
    exact = common_divisor(values[known]) / batch.layout.summary["divisor"][column]
    if np.isfinite(exact) and not (np.abs(_LISTED[:, 0] - exact) < 1e-3 * exact).any():
        units.append(Unit(float(f"{exact:.6g}"), 0, EXACT_MARGIN, ""))

    reference = batch.reference
    factor = np.exp(np.log(np.abs(values[known])).mean() - reference.mean_log_magnitude(column))
    if reference.autocorrelation[column] > 0.9 and known[:4].all() and reference.rows_seen:
        level = batch.layout.unwarp(reference.level[column], column)
        if abs(level) > batch.layout.spread[column, 0] / 2 and values[:4].mean() * level > 0:
            factor = values[:4].mean() / level
    # Values that have left the column's grid were computed from others, which drift does not do.
    off_grid = reference.log_digits[column, batch.scores.digits[column, known]].mean() < -3
    margin = EXACT_MARGIN if off_grid else ESTIMATED_MARGIN
    units.append(Unit(float(f"{factor:.3g}"), 0, margin, "estimated"))
    return [unit for unit in units if abs(np.log(unit.factor)) > np.log(MIN_ESTIMATED_FACTOR)]
