"""Alerts: what users are told of a broken column, as plain values and in words."""

from collections.abc import Iterable
from typing import Any

from tabtide.checks.absence_cost import describe_cost
from tabtide.checks.finding import Finding
from tabtide.errors import TabtideError, listing

Alert = dict[str, Any]

_DONE = {
    "converted": "They were converted back",
    "swapped": "They were exchanged back",
    "mapped": "They were mapped back",
    "dropped": "It was treated as absent",
    "emptied": "Those cells were emptied",
    "reported": "It was not repaired",
}
UNDONE = ("converted", "swapped", "mapped")
"""The actions that restore the values, and so are expected to cost nothing."""


class AlertError(TabtideError):
    """A column is broken, and the user asked to fail on that. Nothing has been learnt."""

    def __init__(self, alerts: list[Alert]) -> None:
        findings = " ".join(f"In column {a['column']!r}, {a['seen']}." for a in alerts)
        super().__init__(
            f"{findings} Confirm a repair with confirm=[COLUMN] (--confirm COLUMN), or say that "
            "the values are real with forbid=[COLUMN] (--forbid COLUMN)."
        )
        self.alerts = alerts

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.alerts,)


def action_for(finding: Finding) -> str:
    """What a repair does about a fault."""
    if finding.kind == "recoded":
        return "mapped" if finding.details["mapping"] else "dropped"
    actions = {"unit": "converted", "sign": "converted", "swap": "swapped"}
    return (actions | {"missing_code": "emptied"}).get(finding.kind, "dropped")


def what_was_seen(finding: Finding, other: str) -> str:
    """A clause on the fault. `other` names the second column of a swap."""
    details = finding.details
    match finding.kind:
        case "unit":
            return _unit_seen(details["factor"], details["offset"], details["unit"])
        case "sign":
            return "the values have the opposite sign"
        case "swap":
            return f"the values are those of {other!r}"
        case "recoded" if details["mapping"]:
            pairs = [f"{name!r} stands for {level!r}" for name, level in details["mapping"].items()]
            more = f", and {len(pairs) - 5} more" if len(pairs) > 5 else ""
            return f"levels have other names: {', '.join(pairs[:5])}{more}"
        case "recoded":
            return "usual levels have vanished, and unknown ones have taken their place"
        case "stuck":
            value = details["value"]
            return (
                "every cell is empty" if value is None else f"every cell holds {_number(value)!r}"
            )
        case "out_of_range":
            return "the values have jumped far outside their usual range"
        case "missing_code":
            return f"some cells hold {listing(map(_number, details['values']))} for a missing value"
        case "noise" if not details.get("certain", True):
            return "the values no longer agree with another column's, and either may be broken"
    return "the values no longer agree with the rest of their rows"


def describe_alert(alert: Alert) -> str:
    """An alert in whole sentences: the column, what was seen, what was done, and the cost."""
    rows = f"{alert['rows']:,} {'row' if alert['rows'] == 1 else 'rows'}"
    text = f"In column {alert['column']!r}, {alert['seen']} ({rows}). {_DONE[alert['action']]}"
    if alert["action"] in UNDONE:
        return f"{text}, so no cost is expected."
    if not alert["expected_cost"]:
        return f"{text}. The cost is unknown."
    bound = "at least" if alert["action"] == "reported" else "about"
    return f"{text}. Expected cost in those rows: {bound} {describe_cost(alert['expected_cost'])}."


def merge_alerts(alerts: Iterable[Alert]) -> list[Alert]:
    """One alert for each column, kind and action: the latest, with the rows of them all."""
    merged: dict[tuple[str, str, str], Alert] = {}
    for alert in alerts:
        key = (alert["column"], alert["kind"], alert["action"])
        earlier = merged.get(key, {"rows": 0, "new": False})
        totals = {"rows": earlier["rows"] + alert["rows"], "new": earlier["new"] or alert["new"]}
        merged[key] = alert | totals
    return list(merged.values())


def _unit_seen(factor: float, offset: float, unit: str) -> str:
    size = f"{factor:,.6g} times" if factor >= 1 else f"1/{1 / factor:,.6g} of"
    if unit == "estimated":
        return f"the values are about {size} the usual ones"
    if offset:
        return f"the values look like {unit}"
    return f"the values are {size} the usual ones" + (f", like {unit}" if unit else "")


def _number(value: Any) -> Any:
    """A whole number without its decimal point, and anything else as it is."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
