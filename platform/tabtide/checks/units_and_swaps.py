"""Finds numbers in another unit, with a flipped sign, or in each other's columns.

Each candidate repair has a CUSUM (Page, 1954) of its rows' log-likelihood ratios, less a margin
that real drift may explain. Small batches therefore build evidence over time, and a fault that
begins within a batch is repaired from that row on.
"""

from typing import Any, NamedTuple

import numpy as np

from tabtide.checks import likelihood_ratios
from tabtide.checks.batch import CheckedBatch
from tabtide.checks.finding import Finding
from tabtide.checks.likelihood_ratios import Gains
from tabtide.checks.reference import Scores
from tabtide.checks.units import UNITS, Unit

MARGIN = 0.6
"""The gain for each row, in nats, below which a repair is no better an explanation than drift."""
SWAP_MARGIN = 0.4
ESTIMATED_MARGIN = 1.2
"""The further margin of a factor that is estimated from the batch."""
SLOW_COLUMN_MARGIN = 1.2
"""The further margin of a fully autocorrelated column, of which a batch shows only a part."""
MAX_DRIFT_MARGIN = 2.5
"""The most that is added because other columns have moved too."""
START_EVIDENCE = 25.0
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
            "active": [[c.finding.state_dict(), c.margin, c.evidence] for c in self.active],
            "pending": [[c.finding.state_dict(), c.margin, c.evidence] for c in self.pending],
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
        doubtful = []
        for candidate in earlier:
            if not batch.open[list(candidate.finding.columns)].all():
                continue
            gains = likelihood_ratios.of_finding(batch.reference, batch.scores, candidate.finding)
            if gains.changed.sum() >= TAIL_ROWS and np.median(gains.surprise[gains.changed]) > 1:
                doubtful.append(candidate)  # another repair may fit better
            else:
                self._continue(batch, candidate, gains)
        self._search(batch)
        for candidate in doubtful:
            if batch.open[list(candidate.finding.columns)].all():
                finding = candidate.finding
                gains = likelihood_ratios.of_finding(batch.reference, batch.scores, finding)
                self._continue(batch, candidate, gains)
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

    def _continue(self, batch: CheckedBatch, candidate: Candidate, gains: Gains) -> None:
        """Apply a repair in force up to the row at which its column heals, if it does."""
        finding = candidate.finding
        healing, _ = _cusum(-gains.total, candidate.evidence)
        stop = len(batch)
        if healing > CHANGE_POINT_COST:
            losses = -_gains_of_all_rows(batch, finding).total
            _, stop = _cusum(losses, candidate.evidence + CHANGE_POINT_COST)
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
            moved = batch.reference.marginal_surprise(batch.scores)
            for column in suspects:
                for candidate in _shortlist(batch, column, moved):
                    if candidate.finding not in known:
                        candidates.append(candidate)
                        known.append(candidate.finding)
            weighed = [_weigh(batch, candidate, moved) for candidate in candidates]
            self.pending = [candidate for candidate in weighed if candidate.evidence > 0]
            best = max(self.pending, key=lambda candidate: candidate.evidence, default=None)
            if best is None or best.evidence < START_EVIDENCE:
                return
            _, start = _cusum(_gains_of_all_rows(batch, best.finding).total, CHANGE_POINT_COST)
            restored = best.finding.restored(batch.values)
            batch.replace(best.finding, batch.rows_between(start), restored)
            batch.open[list(best.finding.columns)] = False
            self.active.append(best._replace(evidence=0.0))


def _suspects(batch: CheckedBatch) -> list[int]:
    """The open numbers whose sample, or the end of it, is surprising enough to hide a fault."""
    numbers = batch.layout.numbers
    surprise = batch.scores.surprise[numbers]
    excess = surprise - np.float32(MARGIN) * (surprise != 0)
    evidence = np.maximum(excess.sum(axis=1), excess[:, -TAIL_ROWS:].sum(axis=1) - TAIL_ROWS)
    suspects = np.flatnonzero((evidence > 0) & batch.open[numbers])
    return suspects[np.argsort(-evidence[suspects])][:MAX_SUSPECTS].tolist()


def _shortlist(batch: CheckedBatch, column: int, moved: np.ndarray) -> list[Candidate]:
    """The few units and swaps that best explain some of the column's surprising rows."""
    reference, scores = batch.reference, batch.scores
    rows = np.flatnonzero(scores.surprise[column] > MARGIN)
    rows = rows[:: len(rows) // PROBE_ROWS + 1]
    gains = likelihood_ratios.of_units(reference, scores, column, _FACTORS, _OFFSETS, rows)
    excess = gains.total.mean(axis=1) - _MARGINS - _margin(batch, (column,), moved)
    # Gains are bounded, so what is left of the surprise decides between the large ones.
    order = np.argsort(gains.surprise.mean(axis=1) - excess)[:SHORTLIST]
    candidates = [_conversion(column, UNITS[index]) for index in order if excess[index] > 0]
    factor = _estimated_factor(batch, column)
    if factor is not None:
        candidates.append(_conversion(column, Unit(factor, 0, ESTIMATED_MARGIN, "estimated")))

    others = np.flatnonzero(batch.open[batch.layout.numbers])
    others = others[others != column]
    if len(others):
        gains = likelihood_ratios.of_swaps(reference, scores, column, others, rows)
        total = gains.total.mean(axis=1)
        for index in np.argsort(gains.surprise.mean(axis=1) - total)[: SHORTLIST - 1]:
            pair = tuple(sorted((column, int(others[index]))))
            if total[index] > SWAP_MARGIN + _margin(batch, pair, moved):
                candidates.append(Candidate(Finding("swap", pair), SWAP_MARGIN))
    return candidates


def _conversion(column: int, unit: Unit) -> Candidate:
    details = {"factor": float(unit.factor), "offset": float(unit.offset), "unit": unit.name}
    return Candidate(
        Finding("sign" if unit.factor == -1 else "unit", (column,), details), unit.margin
    )


def _estimated_factor(batch: CheckedBatch, column: int) -> float | None:
    """The ratio of the sample's geometric mean to the usual one, if it is far from 1."""
    values = batch.scores.values[column]
    magnitudes = np.abs(values[np.isfinite(values) & (values != 0)])
    if len(magnitudes) < MIN_ESTIMATION_ROWS:
        return None
    log_factor = np.log(magnitudes).mean() - batch.reference.mean_log_magnitude(column)
    return float(f"{np.exp(log_factor):.3g}") if abs(log_factor) > np.log(1.3) else None


def _margin(batch: CheckedBatch, columns: tuple[int, ...], moved: np.ndarray) -> float:
    """The gain for each row that drift may explain: more in slow columns and if others moved."""
    slowness = batch.reference.order["autocorrelation"][list(columns)].clip(0).max() ** 2
    others = np.delete(moved, columns)
    drift = min((others - 0.5).clip(0, 2).sum() / 2, MAX_DRIFT_MARGIN)
    vagueness = 0 if batch.reference.informed else SLOW_COLUMN_MARGIN
    return float(MARGIN + SLOW_COLUMN_MARGIN * slowness + drift + vagueness)


def _weigh(batch: CheckedBatch, candidate: Candidate, moved: np.ndarray) -> Candidate:
    """The candidate with its CUSUM after this batch, or zero if its repair does not fit."""
    columns = candidate.finding.columns
    gains = likelihood_ratios.of_finding(batch.reference, batch.scores, candidate.finding)
    margin = candidate.margin + _margin(batch, columns, moved)
    _, start = _cusum(gains.total - margin * gains.changed, candidate.evidence)
    counted = gains.changed & (np.arange(len(gains.changed)) >= start)
    if counted.any():
        # A true repair makes the column as surprising as usual. What is left counts as drift.
        luck = 0.3 + 2 / np.sqrt(counted.sum())
        margin += max(abs(gains.surprise[counted].mean()) - luck, 0)
        if gains.density[counted].mean() < 0.4 - luck:
            return candidate._replace(evidence=0.0)
    slowness = batch.reference.order["autocorrelation"][list(columns)].clip(0).max()
    evidence = (gains.total - margin * gains.changed) * (1 - 0.6 * slowness)
    return candidate._replace(evidence=_cusum(evidence, candidate.evidence)[0])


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
