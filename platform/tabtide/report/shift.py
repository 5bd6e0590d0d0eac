"""The section on the tasks themselves: the paper's Figure 1."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import plotly.express as px

from tabtide import storage
from tabtide.experiments.run_store import read_result, run_file
from tabtide.experiments.shift_distances import shift_file
from tabtide.report.page import Chart, Section
from tabtide.report.style import draw
from tabtide.report.tables import Table

TOP_PERCENTS = (20, 40, 60, 80, 100)
MAX_CLASSES = 12


def shift_section(out: Path, results: pd.DataFrame) -> Section:
    """Label and covariate shift, class mixes, and accuracy by confidence, for each task."""
    distances, columns, mixes, by_confidence = [], [], [], []
    for task, runs in results.groupby("task", sort=False):
        unadapted = runs[runs["method"] == "source"].sort_values("decrement", kind="stable")
        key = (unadapted if len(unadapted) else runs)["run"].iloc[0]
        result = read_result(out, key)
        shift = storage.read_json(shift_file(out, result["run"]["data"], result["run"]["split"]))
        distances += [(task, f"{kind} shift", shift[kind]) for kind in ("label", "covariate")]
        columns.append([str(task), *_column_notes(shift)])
        classes = [str(name) for name in result["target"]["classes"][:MAX_CLASSES]]
        shares = {"source": result["target"]["prior"], "target": shift["target_mix"]}
        if classes and len(unadapted):
            rows = pd.read_parquet(run_file(out, key, "predictions.parquet"))
            counts = np.bincount(rows["prediction"], minlength=len(classes))
            shares["predicted"] = counts / len(rows)
            by_confidence += [(task, *point) for point in _accuracy_by_confidence(rows, classes)]
        for kind, mix in shares.items():
            mixes += [(task, kind, *pair) for pair in zip(classes, mix, strict=False)]

    bars = {"barmode": "group", "color": "kind"}
    frame = pd.DataFrame(distances, columns=["task", "kind", "distance"])
    items: list[Chart | Table] = [
        Chart("Label and covariate shift", draw(px.bar, frame, x="task", y="distance", **bars))
    ]
    if mixes:
        frame = pd.DataFrame(mixes, columns=["task", "kind", "class", "share"])
        figure = draw(px.bar, frame, x="class", y="share", facet_col="task", **bars)
        items.append(
            Chart("Class mix: source, target, and as the unadapted model predicts", figure)
        )
    if by_confidence:
        x = "most confident %"
        frame = pd.DataFrame(by_confidence, columns=["task", "class", x, "accuracy"])
        lines = {"color": "class", "facet_col": "task", "markers": True}
        figure = draw(px.line, frame, x=x, y="accuracy", **lines)
        items.append(Chart("Accuracy by confidence, within each class", figure))
    items.append(Table("Columns", ["task", "moved most", "left out"], columns))
    return Section(
        "The shift",
        "Wasserstein distance from source to target rows: numbers in source standard deviations, "
        "any two classes or categories one apart, and covariate shift as the mean over columns. "
        "For accuracy by confidence, each class gets as many rows as it truly has, those that the "
        "unadapted model ranks highest for it, and the top share of those is scored.",
        items,
    )


def _column_notes(shift: dict[str, Any]) -> tuple[str, str]:
    moved = sorted(shift["columns"].items(), key=lambda item: -item[1])[:5]
    return (
        ", ".join(f"{name} ({distance:.2f})" for name, distance in moved),
        ", ".join(f"{name} ({why})" for name, why in shift["left_out"].items()),
    )


def _accuracy_by_confidence(rows: pd.DataFrame, classes: list[str]) -> list[tuple[str, int, float]]:
    points = []
    for code, name in enumerate(classes):
        most_confident_first = np.argsort(-rows[f"p_{code}"].to_numpy())
        in_class = (rows["label"] == code).to_numpy()[most_confident_first]
        for percent in TOP_PERCENTS:
            count = in_class.sum() * percent // 100
            if count:
                points.append((name, percent, in_class[:count].mean()))
    return points
