"""The evidence for a conversion or a swap of numbers, and the choice between rival repairs.

Each candidate has a CUSUM (Page, 1954) of its rows' log-likelihood ratios, less a margin that real
drift may explain. Small batches therefore build evidence over time.
"""

import numpy as np

from tabtide.checks import likelihood_ratios, margins
from tabtide.checks.batch import CheckedBatch
from tabtide.checks.candidates import TAIL_ROWS, Candidate, shortlist
from tabtide.checks.column_layout import ZERO
from tabtide.checks.finding import Finding
from tabtide.checks.likelihood_ratios import Gains, cusum
from tabtide.data.missing_codes import is_conventional

RIVAL_MARGIN = 1.0
"""The gain for each row by which another repair must beat the one in force, to replace it."""
START_EVIDENCE = 25.0
EVIDENCE_ROWS = 64
"""Evidence that so many rows have not completed is forgotten."""
SMALL_FACTOR = 3
SMALL_FACTOR_MARGIN = 0.7
"""Real drift reaches a small factor too, so one that the digits do not show must gain more."""
CHANGE_POINT_COST = 5.0
"""What rows must lose by a repair before they are left out of it."""


def has_better_rival(batch: CheckedBatch, incumbent: Candidate, gains: Gains) -> bool:
    """Whether a repair in force is doubtful, and another one would start in its place."""
    column = incumbent.finding.columns[0]
    if gains.changed.sum() < TAIL_ROWS or batch.scores.surprise[column].max() <= margins.BASE:
        return False
    fits_well = np.median(gains.surprise[gains.changed]) < RIVAL_MARGIN
    if fits_well and (incumbent.margin == 0 or incumbent.finding.kind != "unit"):
        return False
    # The incumbent has paid for its prior once.
    needed = _merit(batch, incumbent._replace(margin=incumbent.margin / 2), gains) + RIVAL_MARGIN
    for rival in shortlist(batch, column):
        of_rival = likelihood_ratios.of_finding(batch.reference, batch.scores, rival.finding)
        if (
            _merit(batch, rival, of_rival) > needed
            and weigh(batch, rival).evidence >= START_EVIDENCE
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


def best_of(batch: CheckedBatch, proven: list[Candidate]) -> Candidate:
    """The candidate with the most evidence, or a conversion of its column that has more merit."""
    leader = max(proven, key=lambda candidate: candidate.evidence)
    rivals = [c for c in proven if c.finding.columns == leader.finding.columns]
    if len(rivals) == 1 or len(batch) < TAIL_ROWS:
        return leader
    gains = [likelihood_ratios.of_finding(batch.reference, batch.scores, c.finding) for c in rivals]
    _, start = cusum(gains[rivals.index(leader)].total, CHANGE_POINT_COST)
    merits = [
        _merit(batch, rival, of_rival, start) + rival.jump
        for rival, of_rival in zip(rivals, gains, strict=True)
    ]
    return rivals[int(np.argmax(merits))]


def weigh(batch: CheckedBatch, candidate: Candidate) -> Candidate:
    """The candidate with its CUSUM after this batch, or zero if its repair does not fit."""
    finding = candidate.finding
    gains = likelihood_ratios.of_finding(batch.reference, batch.scores, finding)
    margin = candidate.margin + margins.for_drift(batch, finding.columns)
    evidence, start = cusum(gains.total - margin * gains.changed, candidate.evidence)
    counted = gains.changed & (np.arange(len(gains.changed)) >= start)
    if not evidence or not counted.any():
        return candidate._replace(evidence=evidence)
    if _is_constant(batch, finding, counted & (gains.total > 0)):
        return candidate
    tolerance = 0.3 + 2 / np.sqrt(counted.sum())
    if gains.density[counted].mean() < 0.5 - tolerance:
        return candidate._replace(evidence=0.0)

    slowness = margins.slowness(batch, finding, start)
    jump = candidate.jump
    if not candidate.evidence:
        _, first = cusum(gains.total, CHANGE_POINT_COST)
        row = first_broken_row(batch, finding) if first else 0
        jump = margins.jump_evidence(batch, finding, row, slowness)
    # A true repair makes the column as surprising as usual. What is left counts as drift.
    left = max(abs(gains.surprise[counted].mean()) - tolerance, 0)
    left *= 1.5 if finding.kind == "swap" else 1 - slowness / 2
    of_slowness = margins.for_slow_columns(batch, finding, start, slowness)
    # The fewer independent rows there are, the more an unlikely repair owes to chance.
    of_slowness += 2 * slowness**2 * candidate.margin
    is_small = 1 / SMALL_FACTOR < finding.details.get("factor", 0) < SMALL_FACTOR
    if is_small and (gains.total - gains.density)[counted].mean() < 0.2:
        margin += SMALL_FACTOR_MARGIN
    if not batch.reference.knows_values_of(finding.columns[0]):
        margin += 3 * candidate.margin
    margin += max(left + of_slowness - jump, -margins.BASE / 2)
    increments = (gains.total - margin * gains.changed) * (1 - 0.6 * slowness)
    carried = candidate.evidence * np.exp(-counted.sum() / EVIDENCE_ROWS)
    evidence, _ = cusum(increments, carried)
    if counted.sum() >= EVIDENCE_ROWS and evidence < START_EVIDENCE:
        evidence = 0.0
    return candidate._replace(evidence=evidence, jump=jump)


def _is_constant(batch: CheckedBatch, finding: Finding, rows: np.ndarray) -> bool:
    """Whether a repair would only change a code for "missing", or a stuck value."""
    column = finding.columns[0]
    values = batch.scores.values[column, rows]
    if finding.kind == "swap":
        # A column that is stuck at zero would fit into any other that is mostly zero.
        all_zero = ~finding.restored(batch.scores.values).any(axis=1)
        shares = batch.reference.shares[list(finding.columns), ZERO]
        is_slow = batch.reference.autocorrelation[list(finding.columns)] > 0.9
        return bool((all_zero & ~is_slow & (shares ** len(batch.sample) < 1e-4)).any())
    if not len(values) or values.min() < values.max():
        return False
    if is_conventional(values[0]):
        # A flag whose sign is flipped holds -1 too, but no positive value beside it.
        sample = batch.scores.values[column]
        return bool(values[0] != -1 or len(sample) < TAIL_ROWS or (sample > 0).any())
    if len(values) < TAIL_ROWS or values[0] == finding.details["offset"]:
        return False
    return bool(batch.reference.order["tie_probability"][column] < 0.05)


def first_broken_row(batch: CheckedBatch, finding: Finding) -> int:
    """The row of the batch from which a repair gains most."""
    return cusum(gains_of_all_rows(batch, finding).total, CHANGE_POINT_COST)[1]


def gains_of_all_rows(batch: CheckedBatch, finding: Finding) -> Gains:
    """The gains of a repair in every row of the batch, and not only in its sample."""
    sampled_whole = len(batch.sample) == len(batch)
    scores = batch.scores if sampled_whole else batch.reference.score(batch.values)
    return likelihood_ratios.of_finding(batch.reference, scores, finding)
