"""The report of a deployment: one HTML page that needs no network."""

from pathlib import Path

import jinja2
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from tabtide import storage
from tabtide.deployment import report_text as text
from tabtide.deployment.history import History, read_history
from tabtide.report.page import Chart, as_text

MAX_DRIFT_COLUMNS = 12
MAX_CLASSES = 8
_SERVED, _UNADAPTED, _ESTIMATED, _PALE = "#0b6e8a", "#8493a3", "#e4722b", "#c9d6df"


def write_deployment_report(state: Path) -> Path:
    """Write `report.html` into a state folder, and return its path."""
    page = render_report(read_history(state))
    storage.write_bytes(state / "report.html", page.encode())
    return state / "report.html"


def render_report(history: History) -> str:
    """The page, as text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tabtide.deployment", "."), autoescape=True, trim_blocks=True
    )
    template = environment.get_template("report_page.html")
    table = history.table
    if table.empty:
        return template.render(target=history.target.name, scope="No rows have been served yet.")
    first, last = (text.period_name(history, table["period"].iloc[end]) for end in (0, -1))
    span = f"in {last}" if first == last else f"from {first} to {last}"
    return template.render(
        target=history.target.name,
        scope=f"{table['rows'].sum():,} predictions {span}, {table['labelled'].sum():,} labelled.",
        conclusions=text.conclusions(history),
        metric=history.metric,
        score=_score_chart(history),
        pair=[_volume_chart(history), _prediction_chart(history)],
        drift=_drift_chart(history),
        tables=[text.alert_table(history), text.key_table(history), text.period_table(history)],
        plotly=get_plotlyjs(),
    )


def _figure(history: History, height: int) -> go.Figure:
    figure = go.Figure(layout={"template": "simple_white", "height": height})
    figure.update_layout(
        font={"family": "system-ui, sans-serif", "size": 13, "color": "#1c2733"},
        margin={"l": 10, "r": 10, "t": 10, "b": 10},
        legend={"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
        hovermode="x unified",
    )
    figure.update_xaxes(
        type="category",
        categoryarray=_periods(history),
        nticks=14,
        title="batch" if history.period == "batch" else None,
    )
    return figure.update_yaxes(showgrid=True)


def _periods(history: History) -> list[str]:
    return [str(period) for period in history.table["period"]]


def _score_chart(history: History) -> Chart:
    table, metric, periods = history.table, history.metric, _periods(history)
    figure = _figure(history, 330)
    lines = {"With tabtide": (metric, _SERVED), "Without": (f"unadapted_{metric}", _UNADAPTED)}
    for name, (column, colour) in lines.items():
        if table[column].notna().any():
            values = table[column].tolist()
            figure.add_scatter(
                x=periods, y=values, name=name, mode="lines+markers", line_color=colour
            )
    estimated = table[f"estimated_{metric}"]
    if estimated.notna().any():
        above = (table[f"estimated_{metric}_high"] - estimated).tolist()
        below = (estimated - table[f"estimated_{metric}_low"]).tolist()
        figure.add_scatter(
            x=periods,
            y=estimated.tolist(),
            name="Estimate and its range",
            mode="markers",
            marker={"color": _ESTIMATED, "symbol": "diamond", "size": 8},
            error_y={"array": above, "arrayminus": below, "thickness": 1.5},
        )
    if metric in history.model.validation_scores:
        figure.add_hline(
            history.model.validation_scores[metric],
            line={"dash": "dash", "color": "#1c2733", "width": 1},
            opacity=1,
            name="At validation",
            showlegend=True,
        )
    if metric == "mae":
        figure.update_yaxes(rangemode="tozero")
        return Chart("Mean error (lower is better)", figure.update_layout(showlegend=True))
    name = text.metric_name(history)
    figure.update_yaxes(tickformat="~%", hoverformat=".1%").update_layout(showlegend=True)
    return Chart(f"{name[0].upper()}{name[1:]} (higher is better)", figure)


def _volume_chart(history: History) -> Chart:
    table, periods = history.table, _periods(history)
    waiting = table["rows"] - table["labelled"]
    figure = _figure(history, 250).update_layout(barmode="stack")
    figure.add_bar(x=periods, y=table["labelled"].tolist(), name="Labelled", marker_color=_SERVED)
    figure.add_bar(x=periods, y=waiting.tolist(), name="No label", marker_color=_PALE)
    return Chart("Rows", figure)


def _prediction_chart(history: History) -> Chart:
    table, periods = history.table, _periods(history)
    figure = _figure(history, 250)
    if not history.target.classes:
        figure.add_scatter(x=periods, y=table["mean_prediction"].tolist(), line_color=_SERVED)
        return Chart("Mean prediction", figure)
    shares = {name: table[f"share_{name}"] for name in history.target.classes}
    commonest = sorted(shares, key=lambda name: -shares[name].mean())[:MAX_CLASSES]
    for name in commonest:
        figure.add_bar(x=periods, y=shares[name].tolist(), name=as_text(name))
    figure.update_layout(barmode="stack").update_yaxes(tickformat="~%", hoverformat=".1%")
    return Chart("Share of each predicted class", figure)


def _drift_chart(history: History) -> Chart | None:
    """A heat map of the suspect columns, and then of those that have moved furthest."""
    table = history.table
    sizes = table.filter(regex="^drift_").abs().max().dropna().sort_values(ascending=False)
    moved = [name.removeprefix("drift_") for name in sizes.index]
    suspects = [name for name in table["suspect"][::-1] if name in moved]
    columns = list(dict.fromkeys([*suspects, *moved]))[:MAX_DRIFT_COLUMNS]
    if not columns:
        return None
    figure = _figure(history, 90 + 24 * len(columns)).update_layout(hovermode="closest")
    figure.add_heatmap(
        x=_periods(history),
        y=[as_text(name) for name in columns],
        z=[table[f"drift_{name}"].abs().tolist() for name in columns],
        zmin=0,
        zmax=2,
        xgap=1,
        ygap=1,
        colorscale=[[0, "#f3f6f8"], [0.1, "#f3f6f8"], [0.4, "#f3b183"], [1, "#a32c31"]],
        colorbar={"tickvals": [0, 1, 2], "ticktext": ["0", "1", "2 or more"], "thickness": 12},
        hovertemplate="%{y}, %{x}: %{z:.2f}<extra></extra>",
    )
    figure.update_yaxes(type="category", autorange="reversed", showgrid=False)
    return Chart("Distance of each column from the training data, in standard deviations", figure)
