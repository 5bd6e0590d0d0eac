"""The stage that checks each batch for broken columns, and repairs them."""

import copy
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tabtide.arguments import names
from tabtide.checks import absence_cost, drift, reference
from tabtide.checks.alerts import UNDONE, Alert, AlertError, action_for, merge_alerts, what_was_seen
from tabtide.checks.batch import CheckedBatch
from tabtide.checks.category_swaps import CategorySwaps
from tabtide.checks.coded_cells import CodedCells
from tabtide.checks.finding import Finding
from tabtide.checks.noisy_columns import NoisyColumns
from tabtide.checks.out_of_range import OutOfRange
from tabtide.checks.recoded_levels import RecodedLevels
from tabtide.checks.reference_model import BLOCK_ROWS, Reference
from tabtide.checks.stuck_columns import StuckColumns
from tabtide.checks.units_and_swaps import UnitsAndSwaps
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.target import Target
from tabtide.errors import TabtideError, listing, unknown

SCAN_ROWS = 512


class FaultCheck:
    """Compares each batch with the source and the recent healthy stream.

    Faults are followed, and kept out of the reference, whether or not the rows are repaired.

    Args:
        repair: Whether to repair the rows, or only to report.
        confirm: Columns that are repaired in any case, and whose alerts never fail.
        forbid: Columns whose values are taken as real, with no repair and no alert.
        fail_on_alert: Whether a fault raises `AlertError`, before anything is learnt.
    """

    def __init__(
        self,
        schema: Schema,
        target: Target,
        summaries: Mapping[str, Any],
        repair: bool = True,
        confirm: Collection[str] = (),
        forbid: Collection[str] = (),
        fail_on_alert: bool = False,
    ) -> None:
        self.schema, self.target = schema, target
        self.costs = summaries.get(absence_cost.KEY)
        summary = reference.summary_of(schema, summaries)
        self.reference = Reference(schema, summary)
        self.layout = layout = self.reference.layout
        self.drift = drift.ColumnDrift(schema, {reference.KEY: summary})
        self.latest_totals = self.drift.totals_of(np.empty((len(layout.names), 0)), None)
        # A detector rebinds its attributes and never writes into them, so a shallow copy is a fork.
        self.detectors: dict[str, Any] = {
            "units_and_swaps": UnitsAndSwaps(),
            "coded_cells": CodedCells(),
            "stuck_columns": StuckColumns(summary["order"]["longest_runs"]),
            "out_of_range": OutOfRange(),
            "category_swaps": CategorySwaps(),
            "recoded_levels": RecodedLevels(summary["order"]["always_present"]),
            "noisy_columns": NoisyColumns(len(layout.feature_owners), len(layout.names)),
        }
        self.last_alerted: dict[str, int] = {}
        """For each kind of fault and column, the rows that had been seen at its latest alert."""
        self.settings: dict[str, Any] = {}
        self.configure(repair=repair, confirm=confirm, forbid=forbid, fail_on_alert=fail_on_alert)

    def configure(
        self,
        *,
        repair: bool | None = None,
        confirm: Collection[str] | None = None,
        forbid: Collection[str] | None = None,
        fail_on_alert: bool | None = None,
    ) -> None:
        """Replace the settings that are given, and keep all that has been learnt."""
        given: dict[str, Any] = {
            "repair": repair,
            "confirm": None if confirm is None else self._column_names(confirm),
            "forbid": None if forbid is None else self._column_names(forbid),
            "fail_on_alert": fail_on_alert,
        }
        settings = self.settings | {key: value for key, value in given.items() if value is not None}
        both = set(settings["confirm"]) & set(settings["forbid"])
        if both:
            raise TabtideError(
                f"Repairs of {listing(sorted(both))} cannot be both confirmed and forbidden."
            )
        self.settings = settings
        self._trusted = np.array([name in settings["forbid"] for name in self.layout.names], bool)

    def step(self, rows: Rows) -> tuple[Rows, list[Alert]]:
        """Check and repair a batch, and learn from its healthy columns."""
        if not len(rows) or not self.layout.names:
            return rows, []
        batch, detectors = self._check(rows)
        alerts = self._alerts(batch)
        self.detectors = detectors
        self.reference.update(batch.scores, batch.healthy, len(rows))
        if alerts:
            seen = self.reference.rows_seen
            self.last_alerted = self.last_alerted | {_key(alert): seen for alert in alerts}
        absent = None if rows.absent is None else rows.absent.T[self.layout.positions]
        decay = max(1 - len(rows) / BLOCK_ROWS, 0)
        self.latest_totals = decay * self.latest_totals + self.drift.totals_of(batch.given, absent)
        return self._repaired(batch), alerts

    def infer(self, rows: Rows) -> tuple[Rows, list[Alert]]:
        """What `step` would answer, with nothing learnt."""
        if not len(rows) or not self.layout.names:
            return rows, []
        batch, _ = self._check(rows)
        return self._repaired(batch), self._alerts(batch)

    def scan(self, rows: Rows) -> list[Alert]:
        """Step through a table of any length, and return its merged alerts."""
        if len(rows) <= SCAN_ROWS:
            return self.infer(rows)[1]
        return merge_alerts(a for batch in rows.batches(SCAN_ROWS) for a in self.step(batch)[1])

    def repair_earlier(self, rows: Rows) -> Rows:
        """Repair rows that were predicted earlier, in any order, and learn nothing."""
        if not len(rows) or not self.layout.names:
            return rows
        batch = CheckedBatch(rows, self.reference, self._trusted)
        for detector in self.detectors.values():
            copy.copy(detector).repair_earlier(batch)
        return self._repaired(batch)

    def moved_columns(self) -> list[dict[str, Any]]:
        """The columns that moved in the latest batch, or in the latest few hundred rows."""
        return drift.moved(self.drift.by_column(self.latest_totals))

    def state_dict(self) -> dict[str, Any]:
        """The reference, and each detector's evidence. It holds no rows."""
        return {
            "reference": self.reference.state_dict(),
            "detectors": {name: each.state_dict() for name, each in self.detectors.items()},
            "latest_totals": self.latest_totals,
            "last_alerted": self.last_alerted,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict`."""
        self.reference.load_state_dict(state["reference"])
        for name, detector in self.detectors.items():
            detector.load_state_dict(state["detectors"][name])
        self.latest_totals, self.last_alerted = state["latest_totals"], state["last_alerted"]

    def _column_names(self, columns: Collection[str]) -> list[str]:
        chosen = sorted(map(str, names(columns)))
        for name in chosen:
            if name not in self.schema.names:
                raise unknown("column of the model:", name, self.schema.names)
        return chosen

    def _check(self, rows: Rows) -> tuple[CheckedBatch, dict[str, Any]]:
        """Run forks of the detectors, so that a failure leaves the state as it was."""
        batch = CheckedBatch(rows, self.reference, self._trusted)
        batch.was_stuck = self.detectors["stuck_columns"].stuck
        detectors = {name: copy.copy(detector) for name, detector in self.detectors.items()}
        for detector in detectors.values():
            detector.check(batch)
        return batch, detectors

    def _confirmed(self, finding: Finding) -> bool:
        confirmed = self.settings["confirm"]
        return any(self.layout.names[column] in confirmed for column in finding.columns)

    def _repairs(self, finding: Finding) -> bool:
        if not finding.details.get("certain", True):
            return False
        return self.settings["repair"] or self._confirmed(finding)

    def _repaired(self, batch: CheckedBatch) -> Rows:
        columns = {c for f, _ in batch.findings if self._repairs(f) for c in f.columns}
        return batch.repaired(sorted(columns)) if columns else batch.rows

    def _alerts(self, batch: CheckedBatch) -> list[Alert]:
        alerts, unconfirmed = [], []
        for finding, affected in batch.findings:
            for column, other in zip(finding.columns, finding.columns[::-1], strict=True):
                alerts.append(self._alert(finding, column, other, int(affected.sum())))
                if not self._confirmed(finding):
                    unconfirmed.append(alerts[-1])
        if unconfirmed and self.settings["fail_on_alert"]:
            raise AlertError(unconfirmed)
        return alerts

    def _alert(self, finding: Finding, column: int, other: int, rows: int) -> Alert:
        action = action_for(finding) if self._repairs(finding) else "reported"
        lost = np.isin(np.arange(len(self.schema.names)), self.layout.positions[column])
        cost = absence_cost.expected(self.costs, self.target, lost) if self.costs else {}
        alert = {
            "column": self.layout.names[column],
            "kind": finding.kind,
            "action": action,
            "seen": what_was_seen(finding, self.layout.names[other]),
            "rows": rows,
            "expected_cost": dict.fromkeys(cost, 0.0) if action in UNDONE else cost,
            **copy.deepcopy(finding.details),
        }
        if finding.kind == "swap":
            alert["other"] = self.layout.names[other]
        last = self.last_alerted.get(_key(alert))
        alert["new"] = last is None or self.reference.rows_seen - last >= BLOCK_ROWS
        return alert


def _key(alert: Alert) -> str:
    return f"{alert['kind']} {alert['column']}"
