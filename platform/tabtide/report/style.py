"""One look for all charts."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd
import plotly.express as px
import plotly.graph_objects as go

from tabtide.report.page import as_text

PANELS_PER_ROW = 3
MAX_LEGEND = 40
"""Entries that a chart grows to show. A longer legend scrolls."""
_COLOURS = ["#0b6e8a", "#e4722b", "#3d9a50", "#b8393e", "#7d5ba6", *px.colors.qualitative.Dark24]
_TEMPLATE = go.layout.Template(
    layout={
        "font": {"family": "system-ui, sans-serif", "size": 13, "color": "#1c2733"},
        "colorway": _COLOURS,
        "margin": {"l": 60, "r": 10, "t": 50, "b": 50},
        "xaxis": {"automargin": True, "gridcolor": "#e8edf1", "zerolinecolor": "#9aa7b4"},
        "yaxis": {"automargin": True, "gridcolor": "#e8edf1", "zerolinecolor": "#9aa7b4"},
    }
)


def colours(labels: Iterable[str]) -> dict[str, str]:
    """A colour for each method, for `color_discrete_map`. The unadapted model is grey."""
    others = [label for label in dict.fromkeys(labels) if label != "source"]
    chosen = {as_text(label): _COLOURS[i % len(_COLOURS)] for i, label in enumerate(others)}
    return {"source": "#8493a3", **chosen}


def draw(kind: Callable[..., go.Figure], data: pd.DataFrame, **options: Any) -> go.Figure:
    """Call Plotly Express with names kept as text. `facet_col` gives panels with their own axes."""
    names = [column for column in data.columns if data[column].dtype.kind == "O"]
    data = data.assign(**{column: data[column].map(as_text) for column in names})
    rows = 1
    facet = options.get("facet_col")
    if facet:
        rows = math.ceil(data[facet].nunique() / PANELS_PER_ROW)
        options["facet_col_wrap"] = PANELS_PER_ROW
        options["facet_col_spacing"] = 0.06
        options["facet_row_spacing"] = 0.28 / rows
    if kind in (px.line, px.scatter):
        options["render_mode"] = "svg"  # a browser allows only a few WebGL charts on a page
    figure = kind(data, template=_TEMPLATE, **options)
    legend = sum(bool(trace["showlegend"]) for trace in figure.data if "showlegend" in trace)
    height = 100 + max(260 * rows, 22 * min(legend, MAX_LEGEND))
    figure.update_layout(height=height, legend_title_text="", autotypenumbers="strict")
    if facet:
        figure.for_each_annotation(lambda title: title.update(text=title.text.partition("=")[2]))
        figure.update_xaxes(matches=None, showticklabels=True)
        figure.update_yaxes(matches=None, showticklabels=True)
    return figure
