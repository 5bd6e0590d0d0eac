"""The charts of a sweep. `trials` has a row for each trial: its settings and its mean score."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
import plotly.express as px
import plotly.graph_objects as go
from pandas.api.types import is_any_real_numeric_dtype

from tabtide.evaluation.metrics import LOWER_IS_BETTER
from tabtide.report.page import Chart, as_text
from tabtide.report.style import draw
from tabtide.report.tables import METRIC_NAMES, in_units

CURVE_POINTS = 10
HEAT_CELLS = 6
MAX_HEAT_MAPS = 15
WIDE_RANGE = 30
"""Positive values that span this ratio get a logarithmic axis."""
TWO_DECADES = 100


def format_value(value: Any) -> str:
    """A setting's value, as one would type it."""
    return f"{value:g}" if isinstance(value, float) else str(value)


def curve(runs: pd.DataFrame, setting: str, metrics: list[str]) -> Chart:
    """The scores against one setting, with a band of one standard error over the seeds."""
    per_seed = runs.groupby([_binned(runs[setting], CURVE_POINTS).rename("x"), "seed"])
    if metrics[0] in LOWER_IS_BETTER:
        metrics = metrics[:1]  # only shares can have an axis in common
    lines = {}
    for metric in metrics:
        means = in_units(per_seed[metric].mean(), metric)
        lines[METRIC_NAMES[metric]] = means.groupby("x").agg(["mean", "sem"])
    points = pd.concat(lines, names=["metric"]).reset_index()
    labels = {"x": as_text(setting), "mean": ""}
    options = {"markers": True, "log_x": _needs_log_axis(points["x"]), "labels": labels}
    figure = draw(px.line, points, x="x", y="mean", color="metric", **options)
    for line in list(figure.data):
        error = lines[line.name]["sem"].fillna(0).to_numpy()
        figure.add_scatter(
            x=[*line.x, *line.x[::-1]],
            y=[*(line.y + error), *(line.y - error)[::-1]],
            fill="toself",
            fillcolor=line.line.color,
            opacity=0.15,
            mode="none",
            hoverinfo="skip",
            legendgroup=line.legendgroup,
            showlegend=False,
        )
    figure.update_xaxes(exponentformat="e", minorloglabels="none")
    if options["log_x"] and points["x"].max() < TWO_DECADES * points["x"].min():
        # The axis may hold a single power of ten, so its 2s and 5s are labelled too.
        figure.update_xaxes(dtick="D2", minorloglabels="complete")
    return Chart(setting, figure)


def importances(trials: pd.DataFrame, settings: list[str], metric: str) -> pd.Series:
    """Each setting's share in the variation of the score, the largest first."""
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.inspection import permutation_importance

    rng = np.random.default_rng(0)
    ranks = trials[settings].rank(method="dense")
    for name in settings:
        # Where a setting does not apply, a gap would stand in for the choice that it depends on.
        gaps = ranks[name].isna()
        ranks.loc[gaps, name] = rng.choice(ranks[name].dropna(), gaps.sum())
    x, y = ranks.to_numpy(), trials[metric]
    forest = RandomForestRegressor(50, random_state=0).fit(x, y)
    losses = permutation_importance(forest, x, y, random_state=0).importances_mean.clip(min=0)
    return pd.Series(losses / (losses.sum() or 1), settings).sort_values(ascending=False)


def importance_chart(shares: pd.Series) -> Chart:
    """A bar for each setting's share."""
    bars = pd.DataFrame({"setting": shares.index, "percent": 100 * shares.to_numpy()})
    figure = draw(px.bar, bars, x="setting", y="percent", labels={"setting": ""})
    return Chart("Importance of each setting", figure)


def heat_maps(trials: pd.DataFrame, settings: list[str], metric: str) -> list[Chart]:
    """The mean score over each pair of settings that vary together."""
    charts = []
    # The settings come in order of importance, so the pairs with the lowest ranks go first.
    for first, second in sorted(itertools.combinations(range(len(settings)), 2), key=sum):
        y, x = settings[first], settings[second]
        both = trials.dropna(subset=[x, y])
        cells = both.groupby([_binned(both[name], HEAT_CELLS) for name in (y, x)])[metric].mean()
        grid = cells.unstack()
        if min(grid.shape) > 1:
            figure = draw(px.imshow, grid.reset_index(drop=True), **_heat_map_options(grid, metric))
            figure.update_xaxes(type="category", title=as_text(x))
            figure.update_yaxes(type="category", title=as_text(y))
            charts.append(Chart(f"{y} and {x}", figure))
        if len(charts) == MAX_HEAT_MAPS:
            break
    return charts


def parallel_coordinates(trials: pd.DataFrame, settings: list[str], metric: str) -> Chart:
    """Parallel coordinates, with the best trials drawn last."""
    trials = trials[::-1]
    axes = [_axis(trials[name]) | {"label": as_text(name)} for name in settings]
    axes.append({"label": METRIC_NAMES[metric], "values": trials[metric]})
    line = {"color": trials[metric], "colorscale": _colour_scale(metric), "showscale": True}
    figure = go.Figure(go.Parcoords(dimensions=axes, line=line))
    return Chart("Parallel coordinates", figure.update_layout(template="none", height=440))


def _heat_map_options(grid: pd.DataFrame, metric: str) -> dict[str, Any]:
    return {
        "x": [as_text(format_value(value)) for value in grid.columns],
        "y": [as_text(format_value(value)) for value in grid.index],
        "labels": {"color": METRIC_NAMES[metric]},
        "text_auto": ".3f" if metric in LOWER_IS_BETTER else ".1f",
        "color_continuous_scale": _colour_scale(metric),
        "origin": "lower",
        "aspect": "auto",
    }


def _axis(values: pd.Series) -> dict[str, Any]:
    """A setting by rank, which suits any scale, with a place at the bottom for trials without."""
    codes, levels = pd.factorize(values, sort=True)
    ticks = np.unique(np.linspace(0, len(levels) - 1, CURVE_POINTS).round().astype(int))
    texts = [as_text(format_value(levels[tick])) for tick in ticks]
    below = -max(len(levels) / CURVE_POINTS, 1)
    places = np.where(codes < 0, below, codes)
    return {"values": places, "tickvals": [below, *ticks], "ticktext": ["n/a", *texts]}


def _binned(values: pd.Series, most: int) -> pd.Series:
    """Few values as they are, and many numbers as the medians of equally full bins."""
    if not is_any_real_numeric_dtype(values):
        return values.astype(str)
    if values.nunique() <= most:
        return values
    medians = values.groupby(pd.qcut(values, most, duplicates="drop")).transform("median")
    return medians.map(lambda median: float(f"{median:.3g}"))


def _needs_log_axis(values: pd.Series) -> bool:
    return is_any_real_numeric_dtype(values) and 0 < WIDE_RANGE * values.min() <= values.max()


def _colour_scale(metric: str) -> str:
    return "viridis_r" if metric in LOWER_IS_BETTER else "viridis"
