"""The sections that compare methods by their scores: the paper's tables and its Figure 2."""

from collections.abc import Iterator

import pandas as pd
import plotly.express as px

from tabtide.data.decrement import ALL_COLUMNS
from tabtide.data.faults import NO_FAULT
from tabtide.evaluation.metrics import ALL_METRICS
from tabtide.report.page import Chart, Section
from tabtide.report.style import colours, draw
from tabtide.report.tables import (
    IN_TARGET_UNITS,
    METRIC_NAMES,
    Table,
    cell_table,
    in_units,
    mean_cells,
)

CONDITIONS = ["backbone_label", "stream", "decrement_label", "imputer_label", "fault"]
HEADLINE = ["balanced_accuracy", "macro_f1", "accuracy", "nrmse"]


def conditions(results: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """The runs that differ only in task, method and seed, with a name for what they share."""
    imputers = results["imputer_label"].nunique()
    for _, runs in results.groupby(CONDITIONS, sort=False):
        backbone, stream, decrement, imputer, fault = runs[CONDITIONS].iloc[0]
        name = f"{backbone}, {stream} stream"
        if decrement != ALL_COLUMNS or imputers > 1:
            name += f", {decrement}, {imputer} fill"
        if fault != NO_FAULT:
            name += f", {fault}"
        yield name, runs


def summary_tables(results: pd.DataFrame) -> list[Table]:
    """Each method's headline scores, averaged over the tasks of one kind."""
    tables = []
    for name, shared in conditions(results):
        kinds = shared["nrmse"].isna().map({True: "classification ", False: "regression "})
        for kind, runs in shared.groupby(kinds):
            tasks = runs["task"].unique()
            columns = {}
            for metric in _metrics(runs):
                scored = _on_every_task(runs, metric)
                if len(scored) and (len(tasks) == 1 or metric not in IN_TARGET_UNITS):
                    columns[METRIC_NAMES[metric]] = mean_cells(scored, "label", metric)
            which = kind if kinds.nunique() > 1 else ""
            scope = tasks[0] if len(tasks) == 1 else f"Mean of {len(tasks)} {which}tasks"
            tables.append(cell_table(f"{scope}: {name}", "method", columns))
    return tables


def task_tables(results: pd.DataFrame, metrics: list[str]) -> list[Table]:
    """One table for each metric and condition, of methods by tasks."""
    tables = []
    for name, runs in conditions(results):
        for metric in metrics:
            by_task = runs.dropna(subset=metric).groupby("task", sort=False)
            columns = {str(task): mean_cells(own, "label", metric) for task, own in by_task}
            if columns:
                tables.append(cell_table(f"{METRIC_NAMES[metric]}: {name}", "method", columns))
    return tables


def score_sections(results: pd.DataFrame) -> list[Section]:
    """The summary, the paper's table, and the gain over the unadapted model."""
    seeds = results["seed"].nunique()
    spread = f"Mean ± standard error over {seeds} seeds" if seeds > 1 else "One seed"
    by_task = task_tables(results, _metrics(results)) if results["task"].nunique() > 1 else []
    return [
        Section(
            "Summary",
            f"{spread}, pooled over each whole stream. Shares are in percent.",
            summary_tables(results),
            folded=results.groupby(CONDITIONS).ngroups > 6,
        ),
        Section(
            "Gain over the unadapted model",
            "Points above the run of source with the same model and stream, averaged over tasks.",
            list(_gain_charts(results)),
            folded=True,
        ),
        Section("By task", f"{spread}.", by_task, folded=True),
    ]


def _metrics(results: pd.DataFrame) -> list[str]:
    """The metrics that the results have columns for, the headline ones first."""
    return [metric for metric in dict.fromkeys([*HEADLINE, *ALL_METRICS]) if metric in results]


def _on_every_task(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Leave out a method that lacks the score on some task: its mean would not be comparable."""
    scored = runs.dropna(subset=metric)
    return scored[scored.groupby("label")["task"].transform("nunique") == runs["task"].nunique()]


def _gain_charts(results: pd.DataFrame) -> Iterator[Chart]:
    metrics = HEADLINE[:3]
    pair = [*CONDITIONS, "task", "seed"]
    scored = results.dropna(subset=metrics).set_index(pair)
    unadapted = scored[scored["method"] == "source"].groupby(pair)[metrics].mean()
    gains = scored[(scored["method"] != "source") & scored.index.isin(unadapted.index)]
    gains = gains.assign(
        **{m: in_units(gains[m] - unadapted[m].reindex(gains.index), m) for m in metrics}
    )
    for name, runs in conditions(gains.reset_index()):
        per_seed = runs.groupby(["label", "seed"], sort=False)[metrics].mean()
        long = per_seed.rename(columns=METRIC_NAMES).melt(var_name="metric", ignore_index=False)
        bars = long.groupby(["metric", "label"], sort=False)["value"].agg(["mean", "sem"])
        figure = draw(
            px.bar,
            bars.reset_index(),
            x="metric",
            y="mean",
            error_y="sem",
            color="label",
            barmode="group",
            color_discrete_map=colours(results["label"]),
            labels={"mean": "gain in points", "metric": ""},
        )
        yield Chart(name, figure)
