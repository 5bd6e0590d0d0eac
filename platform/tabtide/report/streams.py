"""The sections that follow the methods along the stream, with the paper's Figure 3."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import plotly.express as px

from tabtide.checks.drift import describe_moved
from tabtide.experiments.run_store import read_result, run_file
from tabtide.report.page import Chart, Section
from tabtide.report.scores import conditions
from tabtide.report.style import colours, draw
from tabtide.report.tables import Table

MAX_POINTS = 150
MAX_CHARTS = 8
"""A grid with more conditions than this gets charts for the first ones; all keep their traces."""


def stream_sections(out: Path, results: pd.DataFrame) -> list[Section]:
    """The metric and the error of the class mix by batch, and what the methods saw."""
    palette = colours(results["label"])
    shown = [(name, _traces(out, runs)) for name, runs in islice(conditions(results), MAX_CHARTS)]

    def charts(column: str, axis: str, scale: int = 1) -> Iterator[Chart]:
        for name, traces in shown:
            if column in traces:
                lines = traces.dropna(subset=column).assign(value=scale * traces[column])
                figure = draw(
                    px.line,
                    lines,
                    x="rows",
                    y="value",
                    color="label",
                    facet_col="task",
                    markers=lines.groupby(["task", "label"]).size().min() < 4,
                    color_discrete_map=palette,
                    labels={"value": axis},
                )
                yield Chart(f"{axis}: {name}", figure.update_xaxes(rangemode="tozero"))

    along = [
        *charts("running_balanced_accuracy", "balanced accuracy", 100),
        *charts("running_macro_f1", "macro-F1", 100),
        *charts("nrmse", "nRMSE"),
    ]
    return [
        Section(
            "Along the stream",
            "The score over all rows so far, averaged over seeds. nRMSE is each batch's own.",
            along,
            folded=True,
        ),
        Section(
            "Estimate of the class mix",
            "KL divergence of each batch's true class mix from the method's estimate; lower is "
            "better. For a method that makes no estimate, its mean probabilities stand in.",
            list(charts("kl", "KL divergence")),
            folded=True,
        ),
        Section(
            "What the methods saw",
            "At the end of the stream, without labels, for the first seed.",
            _insight_tables(out, results),
        ),
    ]


def _traces(out: Path, runs: pd.DataFrame) -> pd.DataFrame:
    """Each method's trace on each task, averaged over seeds and thinned to what a chart shows."""
    traces = []
    for (task, label), seeds in runs.groupby(["task", "label"], sort=False):
        files = [run_file(out, key, "trace.parquet") for key in seeds["run"]]
        own = pd.concat(map(pd.read_parquet, files))
        points = own["batch"] * MAX_POINTS // (own["batch"].max() + 1)
        traces.append(own.groupby(points.to_numpy()).mean().assign(task=task, label=label))
    return pd.concat(traces, ignore_index=True)


def _insight_tables(out: Path, results: pd.DataFrame) -> list[Table]:
    rows = []
    for name, runs in islice(conditions(results), MAX_CHARTS):
        for run in runs.drop_duplicates(["task", "label"]).itertuples():
            insights = read_result(out, str(run.run))["insights"]
            seen = [_class_mix(insights), _moved_columns(insights)]
            if any(seen):
                rows.append([str(run.task), name, str(run.label), *seen])
    header = ["task", "run", "method", "estimated class mix", "columns that moved most"]
    return [Table("Estimates", header, rows)] if rows else []


def _class_mix(insights: dict[str, Any]) -> str:
    shares = insights.get("class_mix", {})
    return ", ".join(f"{name}: {share:.1%}" for name, share in shares.items())


def _moved_columns(insights: dict[str, Any]) -> str:
    moved = insights.get("moved", [])
    if all("latest" in entry for entry in moved):
        return describe_moved(moved)
    # Format 1 recorded only the size of each column's shift.
    return ", ".join(f"{entry['column']} ({entry['shift']:.2f})" for entry in moved[:5])
