"""A deployment's history in words and tables, for the page and for the command line."""

import calendar
import math
from typing import Any, Literal, NamedTuple

import pandas as pd

from tabtide.checks.alerts import UNDONE
from tabtide.checks.drift import ColumnDrift, describe_moved, moved
from tabtide.deployment.history import History, has_unrepaired_column
from tabtide.deployment.labelled_scores import LabelledTotals
from tabtide.deployment.residuals import column_behind_errors
from tabtide.report.tables import METRIC_NAMES, Table

RECENT_LABELS = 500
"""The recent score is taken over the latest periods that together have this many labels."""
MATERIAL_LOSS = 0.02
MATERIAL_ERROR_RATIO = 1.1
"""A score counts as worse once it is 2 points lower, and an error once it is 10% higher."""
MAX_KEYS = 30

_ALERT_KINDS = {
    "absent": "absent from the table",
    "unit": "in another unit",
    "sign": "of the opposite sign",
    "swap": "swapped with another column",
    "recoded": "coded in a new way",
    "out_of_range": "far outside its usual range",
    "stuck": "stuck at one value",
    "noise": "unrelated to the other columns",
    "missing_code": "filled with a code for missing",
}


class Conclusion(NamedTuple):
    """One of the report's three questions, with a short answer and its grounds."""

    question: str
    answer: str
    detail: str
    tone: Literal["good", "bad", "neutral"] = "neutral"


def conclusions(history: History) -> list[Conclusion]:
    """Whether the model is getting worse, whether tabtide helps, and which column is to blame."""
    worse = _getting_worse(history)
    return [worse, _helping(history), _column_to_blame(history, worse.tone == "bad")]


def score_text(value: float, metric: str) -> str:
    """A share in percent, or an error to about three digits. Empty if it is unknown."""
    if math.isnan(value):
        return ""
    if metric != "mae":
        return f"{value:.1%}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def metric_name(history: History) -> str:
    """What the report calls its metric."""
    return "mean error" if history.metric == "mae" else METRIC_NAMES[history.metric]


def period_name(history: History, period: Any) -> str:
    """A period as it stands in a sentence."""
    if period == "no date":
        return "the rows with no date"
    if history.period == "month":
        return f"{calendar.month_name[int(period[-2:])]} {period[:-3]}"
    prefix = {"batch": "batch ", "week": "the week of "}.get(history.period, "")
    return f"{prefix}{period}"


def period_table(history: History) -> Table:
    """The main columns of the history, as text."""
    metric = history.metric
    rows = []
    for row in history.table.to_dict("records"):
        name = f"{row['period']} {row.get('file', '')}".strip()
        scores = [score_text(row[each], metric) for each in (metric, f"unadapted_{metric}")]
        counts = [f"{row['rows']:,}", f"{row['labelled']:,}"]
        rows.append([name, *counts, *scores, _estimate(row, metric), row["alerts"], row["suspect"]])
    header = [history.period, "rows", "labelled", metric_name(history), "without tabtide"]
    header += ["estimate (range)", "alerts", "suspect column"]
    return Table(f"By {history.period}", header, rows)


def alert_table(history: History) -> Table:
    """Each alert with the first and last period in which it was raised."""
    periods: dict[tuple[str, str, str], list[Any]] = {}
    for period, summary in zip(
        history.table["period"], history.totals.served.values(), strict=True
    ):
        for alert in summary.alerts:
            periods.setdefault(alert, []).append(period)
    rows = []
    for (column, kind, action), raised in periods.items():
        rows.append([column, _ALERT_KINDS.get(kind, kind), action, str(raised[0]), str(raised[-1])])
    return Table("Alerts", ["column", "it was", "action", "first", "last"], rows)


def key_table(history: History) -> Table:
    """The volume and real score of the largest keys. It has no rows if there are no keys."""
    metric, rows = history.metric, []
    for key, count in list(history.keys.items())[:MAX_KEYS] if any(history.keys) else ():
        labelled = history.totals.labelled_by_key.get(key)
        scores = labelled.scores() if labelled else {}
        texts = [score_text(scores.get(name, math.nan), metric) for name in _pair(metric)]
        rows.append(
            [key or "(none)", f"{count:,}", f"{labelled.rows if labelled else 0:,}", *texts]
        )
    by = str(history.settings.get("by"))
    return Table(
        f"By {by}", [by, "rows", "labelled", metric_name(history), "without tabtide"], rows
    )


def _pair(metric: str) -> tuple[str, str]:
    return metric, f"unadapted_{metric}"


def _estimate(row: dict[Any, Any], metric: str) -> str:
    middle, low, high = (
        score_text(row[f"estimated_{metric}{end}"], metric) for end in ("", "_low", "_high")
    )
    return f"{middle} ({low} to {high})" if middle else ""


def _is_worse(value: float, reference: float, metric: str, labels: float = math.inf) -> bool:
    """Whether a score on this many labels is worse by a margin that matters and is not chance."""
    if metric == "mae":
        return value > reference * max(MATERIAL_ERROR_RATIO, 1 + 2 / math.sqrt(labels))
    return value < reference - max(MATERIAL_LOSS, 0.9 / math.sqrt(labels))


def _getting_worse(history: History) -> Conclusion:
    question = "Is the model getting worse?"
    metric, name, table = history.metric, metric_name(history), history.table
    labelled = table[table["labelled"] > 0]
    latest = table.iloc[-1].to_dict()
    if not latest["labelled"] and has_unrepaired_column(list(history.totals.served.values())[-1]):
        detail = (
            f"In {period_name(history, latest['period'])} a column was broken and was not "
            "repaired, so the score cannot be estimated until labels come."
        )
        return Conclusion(question, "Probably.", detail, "bad")
    outlook = ""
    if estimate := _estimate(latest, metric):
        outlook = f" The estimate for {period_name(history, latest['period'])} is {estimate}."

    reference, when = latest[f"validation_{metric}"], "at validation"
    if math.isnan(reference) and len(labelled) > 1:
        first = labelled.iloc[0]
        reference, when = first[metric], f"in {period_name(history, first['period'])}"
        labelled = labelled.iloc[1:]
    if math.isnan(reference):
        detail = "The model has no validation score, so labels for two periods are needed."
        return Conclusion(question, "Not known yet.", detail + outlook)

    against = f"{score_text(reference, metric)} {when}"
    if labelled.empty:
        detail = f"No labels have been joined to predictions. Its {name} was {against}.{outlook}"
        # Without labels an estimate errs on the hopeful side, so a low one is a sign.
        if _is_worse(latest[f"estimated_{metric}"], reference, metric, latest["rows"]):
            return Conclusion(question, "Probably.", detail, "bad")
        return Conclusion(question, "Not known yet.", detail)

    span, totals = _recent_totals(history, labelled)
    score, unadapted = (totals.scores()[each] for each in _pair(metric))
    detail = f"Its {name} was {score_text(score, metric)} {span}, against {against}.{outlook}"
    if _is_worse(score, reference, metric, totals.rows):
        return Conclusion(question, "Yes.", detail, "bad")
    best_case = latest[f"estimated_{metric}_{'low' if metric == 'mae' else 'high'}"]
    if _is_worse(best_case, reference, metric):
        return Conclusion(question, "Probably.", detail, "bad")
    if _is_worse(score, reference, metric):
        return Conclusion(question, "Too few labels to tell.", detail)
    if _is_worse(unadapted, reference, metric, totals.rows):
        return Conclusion(question, "Only without tabtide.", detail, "good")
    return Conclusion(question, "No.", detail, "good")


def _recent_totals(history: History, labelled: pd.DataFrame) -> tuple[str, LabelledTotals]:
    """The latest labelled periods in words, and the totals over them."""
    names = labelled["period"].tolist()
    earlier = list(history.totals.labelled.values())[-len(names) :]
    totals, first = earlier.pop(), names[-1]
    while earlier and totals.rows < RECENT_LABELS:
        totals += earlier.pop()
        first = names[len(earlier)]
    span = f"in {period_name(history, names[-1])}"
    if first != names[-1]:
        span = f"from {period_name(history, first)} to {period_name(history, names[-1])}"
    return span, totals


def _helping(history: History) -> Conclusion:
    question = "Is tabtide helping?"
    metric, periods = history.metric, list(history.totals.labelled.values())
    if not periods:
        advice = "" if history.settings["id"] else " They can be joined only if rows have ids."
        return Conclusion(question, "Not known yet.", f"Only labels can show this.{advice}")
    totals = sum(periods[1:], periods[0])
    served, unadapted = (totals.scores()[name] for name in _pair(metric))
    gains = history.table[metric] - history.table[f"unadapted_{metric}"]
    gain = served - unadapted
    if metric == "mae":
        gains, gain = -gains, -gain / max(unadapted, 1e-12)
    detail = (
        f"On {totals.rows:,} labelled rows, the {metric_name(history)} was "
        f"{score_text(served, metric)} with tabtide and {score_text(unadapted, metric)} without."
    )
    if len(periods) > 1:
        detail += f" It was better in {(gains > 0).sum()} of {len(periods)} periods."
    if abs(gain) < max(0.005, 0.5 / math.sqrt(totals.rows)):
        return Conclusion(question, "No clear difference.", detail)
    return (
        Conclusion(question, "Yes.", detail, "good")
        if gain > 0
        else Conclusion(question, "No.", detail, "bad")
    )


def _column_to_blame(history: History, is_worse: bool) -> Conclusion:
    question = "Which column is to blame?"
    table, schema = history.table, history.model.schema
    summary = list(history.totals.served.values())[-1]
    when, suspect = period_name(history, table["period"].iloc[-1]), table["suspect"].iloc[-1]
    for column, kind, action in summary.alerts:
        if column == suspect:
            detail = f"In {when} it was {_ALERT_KINDS.get(kind, kind)}, and tabtide {action} it."
            if action in UNDONE:
                return Conclusion(
                    question, f"{column}, repaired.", f"{detail} Mend it at its source."
                )
            return Conclusion(question, f"{column}.", detail, "bad")

    if is_worse and history.totals.labelled:
        span, totals = _recent_totals(history, table[table["labelled"] > 0])
        if column := column_behind_errors(schema.names, totals.residuals):
            detail = (
                f"The errors {span} depend on it more than on any other column. Its effect on "
                "the outcome has probably changed."
            )
            return Conclusion(question, f"{column}.", detail, "bad")

    shifts = moved(ColumnDrift(schema, history.model.summaries).by_column(summary.drift))
    if shifts:
        shift = next((each for each in shifts if each["column"] == suspect), shifts[0])
        detail = (
            f"From the training data to {when}: {describe_moved([shift])}. "
            "A column can move without doing harm."
        )
        return Conclusion(question, f"Possibly {shift['column']}.", detail)
    detail = f"In {when}, no column was broken or far from the training data."
    if table["alerts"].any():
        detail += " Earlier periods had alerts."
    return Conclusion(question, "None.", detail, "neutral" if is_worse else "good")
