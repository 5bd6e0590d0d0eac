"""The sections on absent columns: the decrement paper's Table 2 and Figures 1, 2, 5 and 6."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import plotly.express as px

from tabtide.experiments.run_store import read_result
from tabtide.report.page import Chart, Section
from tabtide.report.style import colours, draw
from tabtide.report.tables import METRIC_NAMES, Table, cell_table, decimals, in_units, mean_cells

HEADLINE = ["accuracy", "nrmse"]
PAPER = ["accuracy", "macro_f1", "nrmse", "mae"]
ORDERS = {"least": "least important first", "random": "at random", "most": "most important first"}
MAX_CHARTS = 12
"""Models or variants beyond this many get no charts of their own. The tables have them all."""


def studies_absence(results: pd.DataFrame) -> bool:
    """Whether the runs differ in which columns are absent, or in how those are filled."""
    kinds = results.groupby(["task", "seed"])[["decrement_label", "absent", "imputer_label"]]
    return bool(results["decrement"].any() and (kinds.nunique().to_numpy() > 1).any())


def decrement_summary(results: pd.DataFrame) -> list[Table]:
    """For the terminal: accuracy and nRMSE, averaged over the tasks."""
    return _summary_tables(_with_chart_columns(results), HEADLINE)


def decrement_sections(out: Path, results: pd.DataFrame) -> list[Section]:
    """Scores by degree, imputer, column and order of removal, and LLM-IMPUTE's ranges."""
    runs = _with_chart_columns(results)
    drawn = runs[runs["removal"] == "random"]
    metrics = [*HEADLINE, "macro_f1", "balanced_accuracy"]
    # Otherwise the summary is already by degree.
    by_degree = _degree_tables(drawn, HEADLINE) if _varies_models_and_imputers(runs) else []
    return [
        Section(
            "Absent columns",
            "Means over tasks and subsets of columns, ± the standard error over seeds. Accuracy is "
            "in percent. nRMSE is the RMSE over the range of the training targets.",
            _summary_tables(runs, metrics),
        ),
        Section(
            "By degree",
            "The score as more columns are removed at random.",
            [*_degree_charts(drawn), *by_degree],
            folded=True,
        ),
        Section(
            "Imputers compared",
            "Means over the runs with absent columns. A gain is the last imputer's score less "
            "another's: above zero is better for accuracy and macro-F1, below for nRMSE and MAE.",
            list(_imputer_items(runs[runs["decrement"] > 0])),
            folded=True,
        ),
        Section(
            "With and without all columns",
            "A point is a model on a task at one degree. The diagonal means that nothing is lost.",
            list(_loss_charts(drawn)),
            folded=True,
        ),
        Section(
            "Which columns matter",
            "A column's importance is the share of the target's variance that it explains alone, "
            "on training rows.",
            [*_order_charts(runs), *_column_charts(runs)],
            folded=True,
        ),
        Section(
            "The language model's ranges",
            "Overlap is the intersection of the proposed range and the source's over their union, "
            "averaged over columns. Above each bar: the values that lie within the source's range.",
            list(_overlap_items(out, runs[runs["imputer"] == "llm"])),
        ),
    ]


def _with_chart_columns(results: pd.DataFrame) -> pd.DataFrame:
    """Add each run's headline score, and names made of only what varies between the runs.

    `model` names the backbone, method and stream, and `variant` adds the imputer to that.
    """
    after = results["after"].map(lambda share: f", from {share:.0%} of the stream" if share else "")
    parts = [results["backbone_label"], results["label"], results["stream"], results["fault"]]
    model = _joined(parts, results["backbone_label"]) + after
    metric = results["nrmse"].notna().map({False: "accuracy", True: "nRMSE"})
    return results.assign(
        model=model,
        variant=_joined([model, results["imputer_label"]], model),
        metric=metric,
        panel=results["task"] + ": " + metric,
        score=results["nrmse"].fillna(100 * results["accuracy"]),
        degree=(100 * results["decrement"]).round(2),
    )


def _joined(parts: list[pd.Series], default: pd.Series) -> pd.Series:
    """For each run, those of the names in `parts` that vary between the runs."""
    varying = [part for part in parts if part.nunique() > 1]
    if not varying:
        return default
    return pd.Series(map(", ".join, zip(*varying, strict=True)), default.index)


def _varies_models_and_imputers(runs: pd.DataFrame) -> bool:
    return runs["model"].nunique() > 1 and runs["imputer_label"].nunique() > 1


def _summary_tables(runs: pd.DataFrame, metrics: list[str]) -> list[Table]:
    """Models by imputers if there are several of both; else the removals get a column each."""
    if _varies_models_and_imputers(runs):
        lacking = runs[runs["decrement"] > 0]
        return _tables(lacking, metrics, "with absent columns", "model", "imputer_label")
    if (runs["removal"] == "random").all():
        return _degree_tables(runs, metrics)
    return _tables(runs, metrics, "by removal", "decrement_label", "variant")


def _degree_tables(runs: pd.DataFrame, metrics: list[str]) -> list[Table]:
    runs = runs.sort_values("degree", kind="stable")
    shares = runs["degree"].map("{:g}%".format)
    return _tables(runs.assign(share=shares), metrics, "by share absent", "variant", "share")


def _tables(runs: pd.DataFrame, metrics: list[str], what: str, rows: str, by: str) -> list[Table]:
    tables = []
    for metric in metrics:
        scored = runs.dropna(subset=metric)
        # Tasks count equally, and a cell that lacks a task would not be comparable with the rest.
        means = scored.groupby([by, rows, "task", "seed"], sort=False)[metric].mean().reset_index()
        tasks = means["task"].unique()
        means = means[means.groupby([by, rows])["task"].transform("nunique") == len(tasks)]
        groups = means.groupby(by, sort=False)
        columns = {str(name): mean_cells(own, rows, metric) for name, own in groups}
        if columns:
            scope = tasks[0] if len(tasks) == 1 else f"Mean of {len(tasks)} tasks"
            tables.append(cell_table(f"{scope}: {METRIC_NAMES[metric]} {what}", "", columns))
    return tables


def _chart(
    title: str, kind: Callable[..., Any], runs: pd.DataFrame, x: str, colour: str, **options: Any
) -> Chart:
    """Mean scores, with a panel for each task."""
    means = runs.groupby(["panel", colour, x], sort=False)["score"].mean().reset_index()
    options |= {"color": colour, "color_discrete_map": colours(runs[colour]), "facet_col": "panel"}
    labels = {"degree": "% of columns absent", "score": "", "model": "", "gone": ""}
    return Chart(title, draw(kind, means, x=x, y="score", labels=labels, **options))


def _lines(title: str, runs: pd.DataFrame, colour: str) -> Chart:
    runs = runs.sort_values("degree", kind="stable")
    return _chart(title, px.line, runs, "degree", colour, markers=True)


def _groups(runs: pd.DataFrame, by: str) -> list[tuple[Any, pd.DataFrame]]:
    return list(runs.groupby(by, sort=False))[:MAX_CHARTS]


def _degree_charts(runs: pd.DataFrame) -> Iterator[Chart]:
    if runs["degree"].nunique() < 2:
        return
    if not _varies_models_and_imputers(runs):
        yield _lines("Score by degree", runs, "variant")
        return
    for model, own in _groups(runs, "model"):
        yield _lines(f"Score by degree: {model}", own, "imputer_label")


def _imputer_items(runs: pd.DataFrame) -> Iterator[Table | Chart]:
    """Figure 1, and Table 2 against each baseline."""
    if runs["imputer_label"].nunique() < 2:
        return
    yield _chart("Score by imputer", px.bar, runs, "model", "imputer_label", barmode="group")
    *baselines, last = runs["imputer_label"].unique()
    means = runs.groupby(["imputer_label", "task", "model"])[PAPER].mean()
    for baseline in baselines:
        gains = means.loc[last] - means.loc[baseline]
        gains = gains.reindex(pd.MultiIndex.from_frame(runs[["task", "model"]].drop_duplicates()))
        groups = [(task, own.droplevel(0)) for task, own in gains.groupby(level=0, sort=False)]
        if len(groups) > 1:  # MAE is in each task's own units
            mean = gains.drop(columns="mae").groupby(level=1, sort=False).mean()
            groups.insert(0, ("mean", mean))
        columns = {}
        for task, own in groups:
            for metric, values in own.dropna(axis=1, how="all").items():
                columns[f"{task} {METRIC_NAMES[metric]}"] = _signed(values.dropna(), str(metric))
        yield cell_table(f"Gain of {last} over {baseline}", "model", columns)


def _signed(gains: pd.Series, metric: str) -> pd.Series:
    return in_units(gains, metric).map(f"{{:+.{decimals(gains, metric)}f}}".format)


def _loss_charts(runs: pd.DataFrame) -> Iterator[Chart]:
    """Figure 2."""
    keys = ["metric", "task", "model"]
    x, y = "with all columns", "with absent columns"
    whole = runs[runs["degree"] == 0].groupby(keys)["score"].mean().rename(x)
    if whole.empty:
        return
    for imputer, own in _groups(runs[runs["degree"] > 0], "imputer_label"):
        points = own.groupby([*keys, "degree"], sort=False)["score"].mean().rename(y)
        points = points.reset_index().join(whole, keys).rename(columns={"degree": "% absent"})
        marks = {"color": "% absent", "symbol": "model", "hover_name": "task"}
        figure = draw(px.scatter, points, x=x, y=y, facet_col="metric", **marks)
        for column, (_, panel) in enumerate(points.groupby("metric", sort=False), 1):
            low, high = panel[x].min(), panel[x].max()
            line = {"x0": low, "y0": low, "x1": high, "y1": high, "line": {"dash": "dot"}}
            figure.add_shape(type="line", row=1, col=column, **line)
        figure.update_layout(height=460, legend={"orientation": "h", "y": -0.2})
        yield Chart(f"Scores with and without all columns: {imputer} fill", figure)


def _order_charts(runs: pd.DataFrame) -> Iterator[Chart]:
    ordered = runs.assign(order=runs["removal"].map(ORDERS)).dropna(subset="order")
    if (ordered["removal"] != "random").any():
        for variant, own in _groups(ordered, "variant"):
            yield _lines(f"Score by order of removal: {variant}", own, "order")


def _column_charts(runs: pd.DataFrame) -> Iterator[Chart]:
    chosen = runs["removal"].isin(["each", "named"])
    if chosen.any():
        runs = runs[chosen | (runs["decrement"] == 0)]
        names = [", ".join(json.loads(absent)) or "(none)" for absent in runs["absent"]]
        runs = runs.assign(gone=names)
        for task, own in runs.groupby("task", sort=False):
            chart = _chart(f"Score without a column: {task}", px.scatter, own, "gone", "variant")
            chart.figure.update_xaxes(categoryorder="mean ascending")
            yield chart


def _overlap_items(out: Path, runs: pd.DataFrame) -> Iterator[Table | Chart]:
    """Figure 5."""
    rows = []
    for run in runs.drop_duplicates(["task", "imputer_label"]).itertuples():
        found = read_result(out, str(run.run))["insights"]["imputer"]
        count = len(found["overlap"])
        outside = found["outside"]
        overlap = sum(found["overlap"].values()) / count
        inside = f"{count - len(outside)}/{count}"
        rows.append((run.task, run.imputer_label, overlap, inside, ", ".join(outside)))
    if rows:
        frame = pd.DataFrame(rows, columns=["task", "imputer", "overlap", "inside", "outside"])
        bars = {"color": "imputer", "text": "inside", "barmode": "group", "range_y": [0, 1.1]}
        figure = draw(px.bar, frame, x="task", y="overlap", **bars)
        yield Chart("Range overlap", figure.update_traces(textposition="outside"))
        frame["overlap"] = frame["overlap"].map("{:.0%}".format)
        yield Table("Range overlap by task", list(frame.columns), frame.to_numpy().tolist())
