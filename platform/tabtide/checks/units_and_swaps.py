"""Finds numbers in another unit, with a flipped sign, or in each other's columns.

Each candidate repair has a CUSUM (Page, 1954) of its rows' log-likelihood ratios, less a margin
that real drift may explain. Small batches therefore build evidence over time, and a fault that
begins within a batch is repaired from that row on.
"""

from typing import Any, NamedTuple

import numpy as np

from tabtide.checks import likelihood_ratios, margins
from tabtide.checks.batch import CheckedBatch
from tabtide.checks.column_layout import common_divisor
from tabtide.checks.finding import Finding
from tabtide.checks.likelihood_ratios import Gains
from tabtide.checks.reference_model import Scores
from tabtide.checks.units import UNITS, Unit
from tabtide.data.missing_codes import is_conventional

SWAP_MARGIN = 0.4
ESTIMATED_MARGIN = 1.0
"""The further margin of a factor that is estimated from the batch."""
EXACT_MARGIN = 0.35
"""The same, if the values' digits show that they were multiplied."""
MIN_ESTIMATED_FACTOR = 1.5
RIVAL_MARGIN = 1.0
"""The gain for each row by which another repair must beat the one in force, to replace it."""
START_EVIDENCE = 25.0
EVIDENCE_ROWS = 64
"""Evidence that so many rows have not completed is forgotten."""
END_EVIDENCE = 15.0
CHANGE_POINT_COST = 5.0
"""What rows must lose by a repair before they are left out of it."""
MAX_SUSPECTS = 4
PROBE_ROWS = 12
"""Every candidate is tried on this many rows, and only the best few on the whole sample."""
SHORTLIST = 3
TAIL_ROWS = 16
MIN_ESTIMATION_ROWS = 64
MAX_REMEMBERED = 16

_FACTORS, _OFFSETS, _MARGINS = np.array([unit[:3] for unit in UNITS]).T


class Candidate(NamedTuple):
    """A repair that may apply, with its CUSUM at the end of the latest batch."""

    finding: Finding
    margin: float
    evidence: float = 0.0
    jump: float = 0.0
    """What the step at its first row says for it, as `margins.jump_evidence` gives it."""


class UnitsAndSwaps:
    """Starts, applies and ends the repairs that restore numbers exactly."""

    def __init__(self) -> None:
        self.active: list[Candidate] = []
        """The repairs in force. Their evidence is that for the column having healed."""
        self.pending: list[Candidate] = []
        self.past: list[Finding] = []

    def state_dict(self) -> dict[str, Any]:
        """The repairs in force, those that are gathering evidence, and those that have ended."""
        return {
            "active": [[c.finding.state_dict(), *c[1:]] for c in self.active],
            "pending": [[c.finding.state_dict(), *c[1:]] for c in self.pending],
            "past": [finding.state_dict() for finding in self.past],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict`."""
        self.active = [Candidate(Finding.from_state_dict(f), *rest) for f, *rest in state["active"]]
        self.pending = [
            Candidate(Finding.from_state_dict(f), *rest) for f, *rest in state["pending"]
        ]
        self.past = [Finding.from_state_dict(finding) for finding in state["past"]]

    def check(self, batch: CheckedBatch) -> None:
        """Repair the batch, and update the evidence."""
        earlier, self.active = self.active, []
        for candidate in earlier:
            if batch.open[list(candidate.finding.columns)].all():
                self._continue(batch, candidate)
        self._search(batch)
        for candidate in self.pending:
            batch.healthy[list(candidate.finding.columns)] = False

    def repair_earlier(self, batch: CheckedBatch) -> None:
        """Repair each row that a fault of the past or present explains, whatever their order."""
        for finding in [candidate.finding for candidate in self.active] + self.past[::-1]:
            if not batch.open[list(finding.columns)].all():
                continue
            gains = _gains_of_all_rows(batch, finding)
            # Each row's posterior, under the share of broken rows that fits the batch best.
            share = 0.5
            for _ in range(10):
                posterior = 1 / (1 + np.exp(-gains.total) * (1 - share) / share)
                share = (posterior.sum() + 0.5) / (len(posterior) + 1)
            if (posterior > 0.5).any():
                batch.replace(finding, posterior > 0.5, finding.restored(batch.values))

    def _continue(self, batch: CheckedBatch, candidate: Candidate) -> None:
        """Apply a repair in force up to the row at which its column heals, if it does."""
        finding = candidate.finding
        gains = likelihood_ratios.of_finding(batch.reference, batch.scores, finding)
        if _has_better_rival(batch, candidate, gains):
            return
        healing, start = _cusum(-gains.total, candidate.evidence)
        stop = len(batch)
        if healing > CHANGE_POINT_COST:
            losses = -_gains_of_all_rows(batch, finding).total
            _, stop = _cusum(losses, candidate.evidence + CHANGE_POINT_COST)
            # A slow column that drifts under the repair has not healed, unless it has jumped.
            slowness = margins.slowness(batch, finding, start)
            margin = max(margins.jump_evidence(batch, finding, stop, slowness, healing=True), 0)
            healing, _ = _cusum(-gains.total - margin * gains.changed, candidate.evidence)
            if healing <= CHANGE_POINT_COST:
                stop = len(batch)
        if healing > END_EVIDENCE:
            others = [past for past in self.past if past != finding]
            self.past = [*others[-MAX_REMEMBERED:], finding]
        else:
            self.active.append(candidate._replace(evidence=healing))
        if stop:
            batch.replace(finding, batch.rows_between(0, stop), finding.restored(batch.values))
            batch.open[list(finding.columns)] = False

    def _search(self, batch: CheckedBatch) -> None:
        """Start the repair with the most evidence, and look again, until none has enough."""
        carried = self.pending
        while True:
            candidates = [c for c in carried if batch.open[list(c.finding.columns)].all()]
            known = [candidate.finding for candidate in candidates]
            suspects = _suspects(batch)
            if not suspects and not candidates:
                self.pending = []
                return
            for column in suspects:
                for candidate in _shortlist(batch, column):
                    if candidate.finding not in known:
                        candidates.append(candidate)
                        known.append(candidate.finding)
            weighed = [_weigh(batch, candidate) for candidate in candidates]
            self.pending = [candidate for candidate in weighed if candidate.evidence > 0]
            proven = [c for c in self.pending if c.evidence >= START_EVIDENCE]
            if not proven:
                return
            best = _best_of(batch, proven)
            start = _first_broken_row(batch, best.finding)
            restored = best.finding.restored(batch.values)
            batch.replace(best.finding, batch.rows_between(start), restored)
            batch.open[list(best.finding.columns)] = False
            self.active.append(best._replace(evidence=0.0))


def _suspects(batch: CheckedBatch) -> list[int]:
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
    suspects = np.flatnonzero((evidence > 0) & (batch.open & ~batch.was_stuck)[numbers])
    return suspects[np.argsort(-evidence[suspects])][:MAX_SUSPECTS].tolist()


def _shortlist(batch: CheckedBatch, column: int) -> list[Candidate]:
    """The few units and swaps that best explain some of the column's surprising rows."""
    reference, scores = batch.reference, batch.scores
    rows = np.flatnonzero(scores.surprise[column] > margins.BASE)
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


def _has_better_rival(batch: CheckedBatch, incumbent: Candidate, gains: Gains) -> bool:
    """Whether a repair in force is doubtful, and another one would start in its place."""
    column = incumbent.finding.columns[0]
    if gains.changed.sum() < TAIL_ROWS or batch.scores.surprise[column].max() <= margins.BASE:
        return False
    fits_well = np.median(gains.surprise[gains.changed]) < RIVAL_MARGIN
    if fits_well and (incumbent.margin == 0 or incumbent.finding.kind != "unit"):
        return False
    # The incumbent has paid for its prior once.
    needed = _merit(batch, incumbent._replace(margin=incumbent.margin / 2), gains) + RIVAL_MARGIN
    for rival in _shortlist(batch, column):
        of_rival = likelihood_ratios.of_finding(batch.reference, batch.scores, rival.finding)
        if (
            _merit(batch, rival, of_rival) > needed
            and _weigh(batch, rival).evidence >= START_EVIDENCE
        ):
            return True
    return False


def _merit(batch: CheckedBatch, candidate: Candidate, gains: Gains, start: int = 0) -> float:
    """How repairs of one column compare, from `start` on. Drift blurs densities, but not digits."""
    digits = gains.total - gains.density
    fit = (gains.density + 2 * digits - gains.surprise.clip(0) / 2)[start:][gains.changed[start:]]
    sample = batch.scores.values[:, start + start % 2 :]
    mismatch = max(margins.step_mismatch(batch, candidate.finding, sample) - 1, 0)
    return float(fit.sum() / max(len(fit), 1) - mismatch - 4 * candidate.margin)


def _best_of(batch: CheckedBatch, proven: list[Candidate]) -> Candidate:
    """The candidate with the most evidence, or a conversion of its column that has more merit."""
    leader = max(proven, key=lambda candidate: candidate.evidence)
    rivals = [c for c in proven if c.finding.columns == leader.finding.columns]
    if len(rivals) == 1 or len(batch) < TAIL_ROWS:
        return leader
    gains = [likelihood_ratios.of_finding(batch.reference, batch.scores, c.finding) for c in rivals]
    _, start = _cusum(gains[rivals.index(leader)].total, CHANGE_POINT_COST)
    merits = [
        _merit(batch, rival, of_rival, start) + rival.jump
        for rival, of_rival in zip(rivals, gains, strict=True)
    ]
    return rivals[int(np.argmax(merits))]


def _weigh(batch: CheckedBatch, candidate: Candidate) -> Candidate:
    """The candidate with its CUSUM after this batch, or zero if its repair does not fit."""
    finding = candidate.finding
    gains = likelihood_ratios.of_finding(batch.reference, batch.scores, finding)
    margin = candidate.margin + margins.for_drift(batch, finding.columns)
    evidence, start = _cusum(gains.total - margin * gains.changed, candidate.evidence)
    counted = gains.changed & (np.arange(len(gains.changed)) >= start)
    if not evidence or not counted.any():
        return candidate._replace(evidence=evidence)
    if _is_constant(batch, finding, counted):
        return candidate
    luck = 0.3 + 2 / np.sqrt(counted.sum())
    if gains.density[counted].mean() < 0.5 - luck:
        return candidate._replace(evidence=0.0)

    slowness = margins.slowness(batch, finding, start)
    jump = candidate.jump
    if not candidate.evidence:
        _, first = _cusum(gains.total, CHANGE_POINT_COST)
        row = _first_broken_row(batch, finding) if first else 0
        jump = margins.jump_evidence(batch, finding, row, slowness)
    # A true repair makes the column as surprising as usual. What is left counts as drift.
    left = max(abs(gains.surprise[counted].mean()) - luck, 0)
    left *= 1.5 if finding.kind == "swap" else 1 - slowness / 2
    of_slowness = margins.for_slow_columns(batch, finding, start, slowness)
    # The fewer independent rows there are, the more an unlikely repair owes to chance.
    of_slowness += 2 * slowness**2 * candidate.margin
    margin += max(left + of_slowness - jump, -margins.BASE / 2)
    increments = (gains.total - margin * gains.changed) * (1 - 0.6 * slowness)
    carried = candidate.evidence * np.exp(-counted.sum() / EVIDENCE_ROWS)
    evidence, _ = _cusum(increments, carried)
    if counted.sum() >= EVIDENCE_ROWS and evidence < START_EVIDENCE:
        evidence = 0.0
    return candidate._replace(evidence=evidence, jump=jump)


def _is_constant(batch: CheckedBatch, finding: Finding, rows: np.ndarray) -> bool:
    """Whether a conversion would only change a code for "missing", or a stuck value."""
    column = finding.columns[0]
    values = batch.scores.values[column, rows]
    if finding.kind == "swap" or values.min() < values.max():
        return False
    if is_conventional(values[0]):
        return True
    if len(values) < TAIL_ROWS or values[0] == finding.details["offset"]:
        return False
    return bool(batch.reference.order["tie_probability"][column] < 0.05)


def _first_broken_row(batch: CheckedBatch, finding: Finding) -> int:
    return _cusum(_gains_of_all_rows(batch, finding).total, CHANGE_POINT_COST)[1]


def _gains_of_all_rows(batch: CheckedBatch, finding: Finding) -> Gains:
    sampled_whole = len(batch.sample) == len(batch)
    scores: Scores = batch.scores if sampled_whole else batch.reference.score(batch.values)
    return likelihood_ratios.of_finding(batch.reference, scores, finding)


def _cusum(increments: np.ndarray, carried: float) -> tuple[float, int]:
    """A CUSUM that starts at `carried`: its last value, and the row after its last zero."""
    suffix_sums = np.append(np.cumsum(increments[::-1])[::-1], 0.0)
    suffix_sums[0] += carried
    start = int(suffix_sums.argmax())
    return float(suffix_sums[start]), start
