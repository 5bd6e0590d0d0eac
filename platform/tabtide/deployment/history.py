"""The history of a deployment: for each period, what it served and how good that was."""

from contextlib import closing
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from tabtide.checks import absence_cost
from tabtide.checks.drift import ColumnDrift, moved
from tabtide.data.schema import Schema
from tabtide.data.target import Target
from tabtide.deployment.database import FILE_NAME, NO_DATE, Database, Entry
from tabtide.deployment.estimates import (
    LOG_ERROR_PRIOR,
    SCORE_PRIOR,
    GapPrior,
    estimate_gaps,
    expected_scores,
    fit_dispersion,
)
from tabtide.deployment.labelled_scores import LabelledTotals, read_labelled
from tabtide.deployment.parsing import identifier
from tabtide.deployment.residuals import column_behind_errors
from tabtide.deployment.state_folder import read_model
from tabtide.deployment.summaries import Summary
from tabtide.errors import TabtideError, unknown
from tabtide.labels.encoding import with_classes
from tabtide.models.model import Model
from tabtide.models.output import widen

Period = Literal["batch", "day", "week", "month"]
MAX_DAYS_SHOWN = 62
"""By default, a history that spans more days than this is given by month."""
CLASS_METRICS = ("accuracy", "balanced_accuracy", "macro_f1")


@dataclass
class Totals:
    """Summaries and labelled totals, added up by period."""

    served: dict[Any, Summary] = field(default_factory=dict)
    labelled: dict[Any, LabelledTotals] = field(default_factory=dict)
    labelled_by_key: dict[str, LabelledTotals] = field(default_factory=dict)


@dataclass
class History:
    """The table that users get, and what a report needs beside it."""

    table: pd.DataFrame
    model: Model
    target: Target
    """With the classes that labels have added."""
    settings: dict[str, Any]
    period: Period
    totals: Totals
    keys: dict[str, int]
    """The number of rows of each key, largest first."""

    @property
    def metric(self) -> str:
        """The metric to judge by: the objective if it is one, else accuracy or MAE."""
        if not self.target.classes:
            return "mae"
        objective = self.settings.get("objective")
        return objective if objective in CLASS_METRICS else "accuracy"


def read_history(
    path: Path, period: Period | None = None, key: Any = None, model: Model | None = None
) -> History:
    """Read a state folder's history. It needs no estimator for a wrapped model."""
    if period not in (None, *get_args(Period)):
        raise unknown("period", period, get_args(Period))
    model = model or read_model(path)
    target, totals = model.target, Totals()
    entries: list[Entry] = []
    keys: dict[str, int] = {}
    if (path / FILE_NAME).exists():
        with closing(Database(path)) as database, database.transaction(write=False):
            entries = [] if database.is_empty else database.entries()[::-1]
            if entries:
                query = "SELECT key, sum(rows) FROM summaries GROUP BY key ORDER BY 2 DESC, 1"
                keys = dict(database.execute(query))
                target = _latest_target(model, entries)
                period = period or _default_period(database, entries[-1].settings)
                totals = _add_up(
                    database, model.schema, entries, target, period, _known_key(key, keys)
                )
    period = period or "batch"
    table = _table(model, target, totals)
    if period == "batch":
        names = [entry.name for entry in entries if entry.kind != "labels" and entry.size]
        table.insert(1, "file", [names[number - 1] for number in table["period"]])
    settings = entries[-1].settings if entries else {}
    return History(table, model, target, settings, period, totals, keys)


def column_importances(model: Model) -> dict[str, float]:
    """For each column, its share of the validation loss that removing single columns causes."""
    names = model.schema.names
    losses = np.ones(len(names))
    if summary := model.summaries.get(absence_cost.KEY):
        for position, alone in enumerate(np.eye(len(names), dtype=bool)):
            losses[position] = sum(absence_cost.expected(summary, model.target, alone).values())
    losses += 1e-9
    return dict(zip(names, losses / losses.sum(), strict=True))


def has_unrepaired_column(summary: Summary) -> bool:
    """Whether a broken column reached the model in a tenth of the rows or more."""
    return any(
        action == "reported" and kind != "absent" and rows >= summary.rows / 10
        for (_, kind, action), rows in summary.alerts.items()
    )


def _known_key(key: Any, keys: dict[str, int]) -> str | None:
    if key is None:
        return None
    if not any(keys):
        raise TabtideError("This deployment has no keys: its rows came without `by` (--by).")
    if identifier(key) not in keys:
        raise unknown("key", key, keys)
    return identifier(key)


def _latest_target(model: Model, entries: list[Entry]) -> Target:
    class_lists = [entry.layout["classes"] for entry in entries if entry.layout]
    classes = max([model.classes, *class_lists], key=len)
    return with_classes(model.target, classes[len(model.classes) :])


def _default_period(database: Database, settings: dict[str, Any]) -> Period:
    if settings["time"] is None and not database.has_entry_of_kind("requests"):
        return "batch"
    span = database.value(
        "SELECT julianday(max(day)) - julianday(min(day)) FROM summaries WHERE day != ?", NO_DATE
    )
    return "month" if (span or 0) > MAX_DAYS_SHOWN else "day"


def _period_of(period: Period, batch: int, day: str) -> int | str:
    """The batch's number, or else the day, the week's Monday or the month."""
    if period == "batch":
        return batch
    if day == NO_DATE or period == "day":
        return day
    if period == "month":
        return day[:-3]
    moment = date.fromisoformat(day)
    return (moment - timedelta(days=moment.weekday())).isoformat()


def _add_up(
    database: Database,
    schema: Schema,
    entries: list[Entry],
    target: Target,
    period: Period,
    key: str | None,
) -> Totals:
    totals = Totals()
    batches = [entry for entry in entries if entry.kind != "labels" and entry.size]
    number_of = {entry.number: batch for batch, entry in enumerate(batches, 1)}
    query = "SELECT entry, day, totals FROM summaries WHERE ?1 IS NULL OR key = ?1"
    for entry_number, day, content in database.execute(query, (key,)):
        name = _period_of(period, number_of[entry_number], day)
        _accumulate(totals.served, name, Summary.unpack(content))
    for batch, entry in enumerate(batches, 1):
        for day, labelled in read_labelled(database, schema, target, entry, "day", key):
            _accumulate(totals.labelled, _period_of(period, batch, day), labelled)
        if entry.settings["by"] is not None:
            for name, labelled in read_labelled(database, schema, target, entry, "key", key):
                _accumulate(totals.labelled_by_key, name, labelled)
    totals.served = dict(sorted(totals.served.items()))
    totals.labelled = dict(sorted(totals.labelled.items()))
    return totals


def _accumulate(sums: dict[Any, Any], name: Any, value: Any) -> None:
    sums[name] = sums[name] + value if name in sums else value


def _table(model: Model, target: Target, totals: Totals) -> pd.DataFrame:
    drift = ColumnDrift(model.schema, model.summaries)
    importances = column_importances(model)
    metrics = CLASS_METRICS if target.classes else ("mae",)
    records = []
    for name, summary in totals.served.items():
        labelled = totals.labelled.get(name)
        shifts = dict(zip(drift.names, drift.shifts(summary.drift).tolist(), strict=True))
        record = {
            "period": "no date" if name == NO_DATE else name,
            "rows": summary.rows,
            "labelled": labelled.rows if labelled else 0,
            **(labelled.scores() if labelled else {}),
            **_predicted(target, summary),
            "alerts": ", ".join(sorted({f"{alert[0]}: {alert[1]}" for alert in summary.alerts})),
            "suspect": _suspect(summary, labelled, drift, importances),
            **{f"drift_{column}": shift for column, shift in shifts.items()},
        }
        records.append(record)

    table = pd.DataFrame(records)
    first = ["period", "rows", "labelled"]
    for metric in metrics:
        estimated = [f"estimated_{metric}{end}" for end in ("", "_low", "_high")]
        if records:
            table[estimated] = _estimates(model, metric, totals).T
            table[f"validation_{metric}"] = model.validation_scores.get(metric, np.nan)
        first += [metric, f"unadapted_{metric}", *estimated, f"validation_{metric}"]
    others = [name for name in table.columns if name not in first] or ["alerts", "suspect"]
    return table.reindex(columns=[*first, *others])


def _predicted(target: Target, summary: Summary) -> dict[str, float]:
    """The share of each predicted class, or the mean prediction."""
    if not target.classes:
        return {"mean_prediction": summary.predictions[1, 0] / summary.rows}
    shares = widen(summary.predictions[2], target.outputs) / summary.rows
    return {f"share_{name}": share for name, share in zip(target.classes, shares, strict=True)}


def _suspect(
    summary: Summary,
    labelled: LabelledTotals | None,
    drift: ColumnDrift,
    importances: dict[str, float],
) -> str:
    """The column that is likeliest to cost accuracy, if there is one.

    First come columns with alerts, by importance times the rows concerned. Next is the column on
    which the errors depend. Last come those that drifted, by importance times the shift.
    """
    harm = {column: importances[column] * rows for (column, *_), rows in summary.alerts.items()}
    if labelled and not harm:
        behind_errors = column_behind_errors(list(importances), labelled.residuals)
        if behind_errors:
            return behind_errors
    if not harm:
        for each in moved(drift.by_column(summary.drift)):
            harm[each["column"]] = importances[each["column"]] * abs(each["shift"])
    return max(harm, key=harm.__getitem__, default="")


def _estimates(model: Model, metric: str, totals: Totals) -> np.ndarray:
    """Each period's estimated score, low end and high end, as (3, periods).

    They are NaN where all labels have come, and where none has and a broken column was left as it
    was: the model can then be sure of itself and wrong.
    """
    rows = pd.Series({name: each.rows for name, each in totals.served.items()})
    labelled = pd.Series({name: each.rows for name, each in totals.labelled.items()}, dtype=float)
    real = {name: each.scores()[metric] for name, each in totals.labelled.items()}

    def estimate(gaps: dict[Any, float], prior: GapPrior) -> np.ndarray:
        by_period = pd.DataFrame({"gaps": pd.Series(gaps, dtype=float), "labelled": labelled})
        known_gaps, counts = by_period.reindex(rows.index).to_numpy().T
        estimated = estimate_gaps(known_gaps, counts, rows.to_numpy(), prior)
        is_broken = [has_unrepaired_column(each) for each in totals.served.values()]
        is_withheld = (counts == rows.to_numpy()) | (np.isnan(counts) & is_broken)
        return np.where(is_withheld, np.nan, estimated)

    if metric == "mae":
        # A model with no validation score starts from its first real one.
        expected_error = model.validation_scores.get(metric, next(iter(real.values()), np.nan))
        expected_error = np.maximum(expected_error, 1e-12)
        gaps = {name: np.log(max(error, 1e-12) / expected_error) for name, error in real.items()}
        return expected_error * np.exp(estimate(gaps, LOG_ERROR_PRIOR))

    known = totals.labelled
    dispersion = fit_dispersion((t.predictions, t.served.sum(axis=1)) for t in known.values())

    def expected(part: Summary | LabelledTotals) -> float:
        return expected_scores(part.predictions, dispersion)[metric]

    gaps = {name: real[name] - expected(each) for name, each in known.items()}
    expected_by_period = np.array([expected(each) for each in totals.served.values()])
    return (expected_by_period + estimate(gaps, SCORE_PRIOR)).clip(0, 1)
