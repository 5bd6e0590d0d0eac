"""Repairs numbers in another unit, with a flipped sign, or in each other's columns.

A fault that begins or ends within a batch is repaired from its first row to its last.
"""

from typing import Any

import numpy as np

from tabtide.checks import likelihood_ratios, margins
from tabtide.checks.batch import CheckedBatch
from tabtide.checks.candidates import Candidate, shortlist, suspects
from tabtide.checks.evidence import (
    CHANGE_POINT_COST,
    START_EVIDENCE,
    best_of,
    first_broken_row,
    gains_of_all_rows,
    has_better_rival,
    weigh,
)
from tabtide.checks.finding import Finding
from tabtide.checks.likelihood_ratios import cusum

END_EVIDENCE = 15.0
MAX_REMEMBERED = 16
"""The ended repairs that are kept, for the rows whose labels come late."""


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
            "active": [candidate.state_dict() for candidate in self.active],
            "pending": [candidate.state_dict() for candidate in self.pending],
            "past": [finding.state_dict() for finding in self.past],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict`."""
        self.active = [Candidate.from_state_dict(each) for each in state["active"]]
        self.pending = [Candidate.from_state_dict(each) for each in state["pending"]]
        self.past = [Finding.from_state_dict(finding) for finding in state["past"]]

    def check(self, batch: CheckedBatch) -> None:
        """Repair the batch, and update the evidence."""
        earlier, self.active = self.active, []
        earlier = [c for c in earlier if batch.open[list(c.finding.columns)].all()]
        # Each repair makes the batch be scored anew, so all are judged before any is made.
        stops = [self._continue(batch, candidate) for candidate in earlier]
        for candidate, stop in zip(earlier, stops, strict=True):
            if stop:
                _repair(batch, candidate.finding, batch.rows_between(0, stop))
        self._search(batch)
        for candidate in self.pending:
            batch.healthy[list(candidate.finding.columns)] = False

    def repair_earlier(self, batch: CheckedBatch) -> None:
        """Repair each row that a fault of the past or present explains, whatever their order."""
        for finding in [candidate.finding for candidate in self.active] + self.past[::-1]:
            if not batch.open[list(finding.columns)].all():
                continue
            gains = gains_of_all_rows(batch, finding)
            # Each row's posterior, under the share of broken rows that fits the batch best.
            share = 0.5
            for _ in range(10):
                posterior = 1 / (1 + np.exp(-gains.total) * (1 - share) / share)
                share = (posterior.sum() + 0.5) / (len(posterior) + 1)
            if (posterior > 0.5).any():
                batch.replace(finding, posterior > 0.5, finding.restored(batch.values))

    def _continue(self, batch: CheckedBatch, candidate: Candidate) -> int:
        """Keep a repair in force or end it, and return how many of the first rows it applies to."""
        finding = candidate.finding
        gains = likelihood_ratios.of_finding(batch.reference, batch.scores, finding)
        if has_better_rival(batch, candidate, gains):
            return 0
        healing, start = cusum(-gains.total, candidate.evidence)
        stop = len(batch)
        if healing > CHANGE_POINT_COST:
            losses = -gains_of_all_rows(batch, finding).total
            _, stop = cusum(losses, candidate.evidence + CHANGE_POINT_COST)
            # A slow column that drifts under the repair has not healed, unless it has jumped.
            slowness = margins.slowness(batch, finding, start)
            margin = max(margins.jump_evidence(batch, finding, stop, slowness, healing=True), 0)
            healing, _ = cusum(-gains.total - margin * gains.changed, candidate.evidence)
            if healing <= CHANGE_POINT_COST:
                stop = len(batch)
        if healing > END_EVIDENCE:
            others = [past for past in self.past if past != finding]
            self.past = [*others[-MAX_REMEMBERED:], finding]
        else:
            self.active.append(candidate._replace(evidence=healing))
        return stop

    def _search(self, batch: CheckedBatch) -> None:
        """Start the repair with the most evidence, and look again, until none has enough."""
        carried = self.pending
        while True:
            candidates = [c for c in carried if batch.open[list(c.finding.columns)].all()]
            known = [candidate.finding for candidate in candidates]
            for column in suspects(batch):
                for candidate in shortlist(batch, column):
                    if candidate.finding not in known:
                        candidates.append(candidate)
                        known.append(candidate.finding)
            weighed = [weigh(batch, candidate) for candidate in candidates]
            self.pending = [candidate for candidate in weighed if candidate.evidence > 0]
            proven = [c for c in self.pending if c.evidence >= START_EVIDENCE]
            if not proven:
                return
            best = best_of(batch, proven)
            _repair(batch, best.finding, batch.rows_between(first_broken_row(batch, best.finding)))
            self.active.append(best._replace(evidence=0.0))


def _repair(batch: CheckedBatch, finding: Finding, rows: np.ndarray) -> None:
    batch.replace(finding, rows, finding.restored(batch.values))
    batch.open[list(finding.columns)] = False
