"""The section on broken columns: what each fault costs, and what the checks made of it."""

from collections import Counter
from pathlib import Path

import pandas as pd
import plotly.express as px

from tabtide.data.faults import NO_FAULT
from tabtide.experiments.run_store import read_result
from tabtide.report.page import Chart, Section
from tabtide.report.style import colours, draw
from tabtide.report.tables import Table

_SETTINGS = ["backbone_label", "stream", "decrement_label", "imputer_label"]
_POINTS = "Points of macro-F1 lost"
_PERCENT = "Percent more MAE"


def fault_summary(results: pd.DataFrame) -> list[Table]:
    """For each kind of task, a table of faults by methods with the mean loss."""
    tables = []
    for measure, losses in _losses(results).groupby("measure"):
        means = losses.pivot_table("loss", index="fault", columns="contender", sort=False)
        rows = [
            [str(fault), *("" if pd.isna(loss) else f"{loss:.1f}" for loss in row)]
            for fault, row in means.iterrows()
        ]
        tables.append(Table(f"{measure} to each fault", ["fault", *means.columns], rows))
    return tables


def fault_sections(out: Path, results: pd.DataFrame) -> list[Section]:
    """The losses as a chart and as tables, and the alerts that the runs raised."""
    losses = _losses(results)
    if losses.empty:
        return []
    keys = ["measure", "fault", "contender"]
    means = losses.groupby(keys, sort=False)["loss"].mean().reset_index()
    figure = draw(
        px.bar,
        means,
        x="fault",
        y="loss",
        color="contender",
        barmode="group",
        facet_col="measure",
        color_discrete_map=colours(means["contender"]),
        labels={"fault": "", "loss": "loss against the unbroken stream"},
    )
    return [
        Section(
            "Broken columns",
            "Each run is compared with the same run on the unbroken stream, over all its rows, "
            "including those before the fault. Means are over tasks and seeds.",
            [
                Chart("What each fault costs", figure),
                *fault_summary(results),
                _alerts(out, results),
            ],
        )
    ]


def _losses(results: pd.DataFrame) -> pd.DataFrame:
    """The runs with a fault, each with its loss against the matching unbroken run."""
    keys = ["task", "seed", "label", *_SETTINGS]
    is_unbroken = results["fault"] == NO_FAULT
    unbroken = results.loc[is_unbroken, [*keys, "macro_f1", "mae"]].drop_duplicates(keys)
    runs = results[~is_unbroken].merge(unbroken, on=keys, suffixes=("", "_unbroken"))
    points = 100 * (runs["macro_f1_unbroken"] - runs["macro_f1"])
    percent = 100 * (runs["mae"] / runs["mae_unbroken"] - 1)
    contender = runs["label"]
    for setting in _SETTINGS:
        if runs[setting].nunique() > 1:
            contender = contender + ", " + runs[setting]
    measure = points.notna().map({True: _POINTS, False: _PERCENT})
    return runs.assign(loss=points.fillna(percent), measure=measure, contender=contender)


def _alerts(out: Path, results: pd.DataFrame) -> Table:
    """For each fault, how many runs raised an alert, and of which kinds."""
    rows = []
    for (fault, label), runs in results.groupby(["fault", "label"], sort=False):
        alerts = [read_result(out, key).get("alerts") or [] for key in runs["run"]]
        counts: Counter[str] = Counter()
        for of_run in alerts:
            counts.update({f"{alert['kind']}: {alert['action']}" for alert in of_run})
        kinds = ", ".join(f"{kind} ({count})" for kind, count in counts.most_common())
        rows.append([str(fault), str(label), f"{sum(map(bool, alerts))} of {len(runs)}", kinds])
    return Table("Alerts by fault", ["fault", "method", "runs with an alert", "alerts"], rows)
