import html
import json
import re

import pytest

from tables import make_table
from tabtide.experiments.results import read_results
from tabtide.experiments.runner import run_spec
from tabtide.experiments.spec import Spec, read_spec
from tabtide.report import write_report

BACKBONES = [{"name": "lightgbm", "masking": False, "rounds": n, "label": f"g{n}"} for n in (5, 20)]


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    for name, prior in ("kinds", (0.5, 0.5)), ("sizes", None):
        make_table(600, prior).rename(columns={"noise": "<b>"}).to_csv(
            folder / f"{name}.csv", index=False
        )
    return [{"table": str(folder / f"{name}.csv"), "target": "y"} for name in ("kinds", "sizes")]


def report(out, **spec):
    """The figures of a job's report, by title."""
    run_spec(Spec.parse({"backbones": BACKBONES, "methods": ["source"]} | spec), out)
    found = re.findall(
        r'<summary>([^<]*)</summary>\s*<div class="chart" data-figure="([^"]*)"',
        write_report(out).read_text(),
    )
    return {title: json.loads(html.unescape(figure)) for title, figure in found}


def cells(out, slug):
    header, _, *rows = (
        [cell.strip(" *") for cell in line.split("|")[1:-1]]
        for line in (out / "tables" / f"{slug}.md").read_text().splitlines()
    )
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def test_the_gain_table_and_the_figures_follow_the_results(tasks, tmp_path):
    charts = report(tmp_path, tasks=tasks, imputers=["zero", "mean"], decrements=[0, 0.4, 0.8])
    lacking = read_results(tmp_path).query("decrement > 0 and backbone_label == 'g20'")
    means = lacking.groupby("imputer")[["accuracy", "nrmse", "mae"]].mean()
    gain, row = means.loc["mean"] - means.loc["zero"], cells(tmp_path, "gain-of-mean-over-zero")
    assert row["g20"]["kinds accuracy"] == f"{100 * gain.accuracy:+.1f}"
    assert row["g20"]["sizes nRMSE"] == row["g20"]["mean nRMSE"] == f"{gain.nrmse:+.3f}"
    assert row["g20"]["sizes MAE"] == f"{gain.mae:+.3f}"
    summary = cells(tmp_path, "kinds-accuracy-with-absent-columns")
    assert summary["g20"]["zero"] == f"{100 * means.accuracy['zero']:.1f}"
    assert list(charts) == [
        "Score by degree: g5",
        "Score by degree: g20",
        "Score by imputer",
        "Scores with and without all columns: zero fill",
        "Scores with and without all columns: mean fill",
    ]


def test_single_columns_orders_and_late_removals_have_their_charts(tasks, tmp_path):
    entries = [0, 0.4, {"each": True}, {"share": 0.4, "order": "most"}]
    late = {"columns": "age", "after": 0.5}
    charts = report(
        tmp_path, tasks=tasks, backbones=BACKBONES[1:], decrements=[*entries, late], batch_size=30
    )
    ticks = {x for trace in charts["Score without a column: kinds"]["data"] for x in trace["x"]}
    assert ticks == {"(none)", "age", "colour", "income", "member", "&lt;b&gt;"}
    orders = {trace["name"] for trace in charts["Score by order of removal: g20"]["data"]}
    assert orders == {"at random", "most important first"}
    assert any("age absent after 50% of the stream" in title for title in charts)
    assert len(cells(tmp_path, "sizes-nrmse-by-removal")) == 5


def test_a_late_removal_keeps_the_models_name(tasks, tmp_path):
    entries = [0, 0.4, {"share": 0.4, "after": 0.5}]
    report(tmp_path, tasks=tasks[:1], backbones=BACKBONES[1:], decrements=entries)
    rows = cells(tmp_path, "kinds-accuracy-by-share-absent")
    assert list(rows) == ["g20", "g20, from 50% of the stream"]


def test_a_mean_names_the_tasks_that_it_covers(tasks, tmp_path):
    third = tasks[0] | {"name": "fewer", "drop": "age"}
    report(tmp_path, tasks=[*tasks, third], backbones=BACKBONES[1:])
    both = cells(tmp_path, "mean-of-2-classification-tasks-g20-shuffled-stream")["source"]
    assert "accuracy" in both
    assert "nRMSE" not in both
    assert list(cells(tmp_path, "sizes-g20-shuffled-stream")["source"]) == ["nRMSE", "MAE"]


def test_the_terminal_gets_two_short_tables(tasks, tmp_path, cli):
    grid = {"backbones": BACKBONES[:1], "methods": ["source"], "decrements": [0, 0.2, 0.4, 0.8]}
    (tmp_path / "job.yaml").write_text(json.dumps({"tasks": tasks, **grid}))
    printed = cli("run", tmp_path / "job.yaml", "--local", "--out", tmp_path / "out")
    assert printed.count("by share absent") == 2
    assert len(printed.splitlines()) < 20


def test_a_plain_regression_job_reports_its_errors_and_skips_what_needs_classes(tasks, tmp_path):
    charts = report(tmp_path, tasks=tasks[1:], backbones=BACKBONES[1:], methods=["source", "ot3a"])
    source, ot3a = read_results(tmp_path).itertuples()
    expected = {"nRMSE": f"{source.nrmse:.3f}", "MAE": f"{source.mae:.3f}"}
    assert cells(tmp_path, "sizes-g20-shuffled-stream") == {"source": expected}
    assert "needs classes" in ot3a.skipped
    assert any(title.startswith("nRMSE") for title in charts)


def test_the_shipped_job_gives_table_2_and_figure_5(data, tmp_path):
    job = read_spec("jobs", "llm-impute") | {"tasks": ["iris"], "backbones": BACKBONES[:1]}
    run_spec(Spec.parse(job | {"seeds": [0], "decrements": [0.5]}), tmp_path, data)
    write_report(tmp_path)
    assert cells(tmp_path, "range-overlap-by-task")["iris"]["inside"] == "4/4"
    assert set(cells(tmp_path, "gain-of-llm-over-zero")["g5"]) == {"iris accuracy", "iris macro-F1"}
