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
TAIL_ROWS = 16
MIN_ESTIMATION_ROWS = 64

_FACTORS, _OFFSETS, _MARGINS = np.array([unit[:3] for unit in UNITS]).T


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
    numbers = batch.layout.numbers
    surprise = batch.scores.surprise[numbers]
    # A repair gains about as much as the surprise, and must gain more than the margin.
    least_margin = (
        margins.BASE + margins.SLOW_COLUMN * batch.reference.autocorrelation[numbers] ** 2
    )
    excess = surprise - least_margin[:, None].astype(np.float32) * (surprise != 0)
    tail = excess[:, -TAIL_ROWS:].sum(axis=1) - 2 * TAIL_ROWS
    evidence = np.maximum(excess.sum(axis=1), tail)
    columns = np.flatnonzero((evidence > 0) & (batch.open & ~batch.was_stuck)[numbers])
    return columns[np.argsort(-evidence[columns])][:MAX_SUSPECTS].tolist()


def shortlist(batch: CheckedBatch, column: int) -> list[Candidate]:
    """The few units and swaps that best explain some of the column's surprising rows."""
    reference, scores = batch.reference, batch.scores
    excess_surprise = scores.surprise[column] - margins.BASE
    _, start = cusum(excess_surprise * (scores.surprise[column] != 0), 0.0)
    rows = start + np.flatnonzero(excess_surprise[start:] > 0)
    if not len(rows):
        return []
    rows = rows[:: len(rows) // PROBE_ROWS + 1]
    gains = likelihood_ratios.of_units(reference, scores, column, _FACTORS, _OFFSETS, rows)
    excess = gains.total.mean(axis=1) - _MARGINS - margins.for_drift(batch, (column,))
    # Gains are bounded, so what is left of the surprise decides between the large ones.
    order = np.argsort(gains.surprise.mean(axis=1) - excess)[:SHORTLIST]
    if reference.autocorrelation[column] > 0.9 and reference.rows_seen:
        # In a slow column, the unit that continues the series may fit the histogram poorly.
        level = batch.layout.unwarp(reference.level[column], column)
        steps = np.abs((scores.values[column, rows[0]] - _OFFSETS) / _FACTORS - level)
        order = np.union1d(order, np.argsort(steps)[:2])
    candidates = [_conversion(column, UNITS[index]) for index in order if excess[index] > 0]
    candidates += _estimated_conversions(batch, column)

    others = _possible_partners(batch, column, rows)
    if len(others):
        gains = likelihood_ratios.of_swaps(reference, scores, column, others, rows)
        total = gains.total.mean(axis=1)
        for index in np.argsort(gains.surprise.mean(axis=1) - total)[: SHORTLIST - 1]:
            pair = tuple(sorted((column, int(others[index]))))
            if total[index] > SWAP_MARGIN + margins.for_drift(batch, pair):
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
    possible[column] = False
    return np.flatnonzero(possible)


def _conversion(column: int, unit: Unit) -> Candidate:
    details = {"factor": float(unit.factor), "offset": float(unit.offset), "unit": unit.name}
    return Candidate(
        Finding("sign" if unit.factor == -1 else "unit", (column,), details), unit.margin
    )


def _estimated_conversions(batch: CheckedBatch, column: int) -> list[Candidate]:
    """Factors that no list holds: from the values' common divisor, and from their size."""
    values = batch.scores.values[column]
    known = np.isfinite(values) & (values != 0)
    surprising = known & (batch.scores.surprise[column] > margins.BASE)
    if known.sum() < MIN_ESTIMATION_ROWS or surprising.sum() < 0.6 * known.sum():
        return []
    units = []
    exact = common_divisor(values[known]) / batch.layout.summary["divisor"][column]
    if np.isfinite(exact) and not (np.abs(_FACTORS - exact) < 1e-3 * exact).any():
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
    large = [unit for unit in units if abs(np.log(unit.factor)) > np.log(MIN_ESTIMATED_FACTOR)]
    return [_conversion(column, unit) for unit in large]
