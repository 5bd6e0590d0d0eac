"""`tabtide sweep`, and its report."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tabtide.report import sweep_charts
from tabtide.report.sweep import SweepReport


@pytest.fixture
def sweep(cli, keys, monkeypatch):
    """Runs a shipped tuner on the made-up task, into `out`."""
    monkeypatch.setattr("tabtide.cli.console.out.width", 200)
    ours = [f"{key}={json.dumps(keys[key])}" for key in ("tasks", "backbones", "models")]
    return lambda name, *more, **options: cli(
        "sweep", name, *ours, "seeds=[0,1]", *more, "--out", "out", "--local", **options
    )


def sections():
    return {section.title: section for section in SweepReport(Path("out")).sections()}


def test_a_search_names_its_winner_and_draws_every_chart(sweep, cli):
    printed = sweep("ot3a", "trials=12")
    assert "12 finished" in printed
    assert "best.yaml" in printed
    drawn = sections()
    curves = {chart.title: chart.figure for chart in drawn["Each setting"].items}
    assert set(curves) == {"tau_p", "tau_c", "alpha", "affinity", "sigma", "k", "lr"}
    assert curves["lr"].layout.xaxis.type == "log"
    assert [trace.fill for trace in curves["lr"].data] == [None, None, "toself", "toself"]
    assert sum(drawn["Importance"].items[0].figure.data[0].y) == pytest.approx(100)
    assert drawn["Pairs of settings"].items[0].figure.data[0].type == "heatmap"
    assert len(drawn["All settings"].items[0].figure.data[0].dimensions) == 8
    Path("out/report.html").unlink()
    cli("report", "out")
    assert "On the test stream" in Path("out/report.html").read_text()


def test_table_2_is_laid_out_as_in_the_paper_and_says_what_it_scored(sweep):
    assert "scored on the test stream" in sweep("ot3a-table2", "space.sigma.values=[1]")
    [table] = SweepReport(Path("out")).tables()
    assert [row[0] for row in table.rows][:2] == ["affinity=rbf, sigma=1", "affinity=knn, k=3"]
    assert len(table.header) == 1 + 3 * 2
    assert all("±" in cell for row in table.rows for cell in row[1:])
    assert not Path("out/best.yaml").exists()


def test_a_curve_of_figure_4_holds_only_the_trials_that_vary_its_setting(sweep):
    sweep("ot3a-figure4", "space={tau_p: [0.1, 0.9], batch_size: [256, 1024]}")
    line, _, band, _ = sections()["Each setting"].items[0].figure.data
    runs = pd.read_csv("out/results.csv").query("varied == 'tau_p'")
    scores = (100 * runs["macro_f1"]).groupby(runs["tau_p"])
    assert list(line.x) == [0.1, 0.9]
    np.testing.assert_allclose(line.y, scores.mean())
    np.testing.assert_allclose(band.y[:2], scores.mean() + scores.sem())


def test_failed_trials_are_listed_with_the_reason_as_text(sweep):
    printed = sweep("ot3a-table2", "space={affinity: [rbf, <b>bold</b>], cfp: [true, false]}")
    assert "2 failed" in printed
    assert "<b>bold</b>" in printed
    assert "<b>bold</b>" not in Path("out/report.html").read_text()


def test_several_methods_are_one_more_setting(sweep):
    sweep("ot3a", "methods=[ot3a, tent]", "search=grid", "space={lr: [0.001, 0.01]}")
    assert [chart.title for chart in sections()["Each setting"].items] == ["label", "lr"]


def test_entries_of_one_name_are_kept_apart(sweep):
    methods = "methods=[tent, {name: tent, steps: 5}]"
    sweep("ot3a-table2", methods, "space={lr: [0.001, 0.01]}")
    [table] = SweepReport(Path("out")).tables()
    assert [row[0] for row in table.rows] == ["label=tent", "label=tent (steps=5)"]
    assert list(pd.read_csv("out/results.csv").groupby("trial")["steps"].first()) == [1, 1, 5, 5]


def test_skipped_runs_are_listed_with_the_reason(sweep, keys):
    backbones = f"backbones={json.dumps([*keys['backbones'], 'lightgbm'])}"
    printed = sweep("ot3a", backbones, "methods=tent", "trials=2", "space={lr: [0.001, 0.01]}")
    for text in (printed, Path("out/report.html").read_text()):
        assert "skipped runs: 4 of 8" in text
        assert "tent cannot adapt this model" in text


def test_an_axis_that_a_choice_rules_out_is_named(sweep):
    printed = sweep("ot3a", "trials=3", "space.affinity=null")
    assert "No trial met the `when` of k." in printed
    assert pd.read_csv("out/results.csv")["sigma"].nunique() == 3


def test_a_logarithmic_axis_with_one_power_of_ten_has_labels_between():
    runs = pd.DataFrame({"sigma": [0.15, 1, 8], "seed": 0, "mae": [1, 2, 3]})
    axis = sweep_charts.curve(runs, "sigma", ["mae"]).figure.layout.xaxis
    assert (axis.type, axis.dtick, axis.minorloglabels) == ("log", "D2", "complete")


def test_importance_goes_to_the_choice_and_not_to_the_setting_that_depends_on_it():
    rng = np.random.default_rng(0)
    trials = pd.DataFrame({"kind": rng.choice(["a", "b"], 80), "size": rng.random(80)})
    trials["size"] = trials["size"].where(trials["kind"] == "a")
    trials["mae"] = (trials["kind"] == "a") + 0.05 * rng.random(80)
    assert sweep_charts.importances(trials, ["size", "kind"], "mae")["kind"] > 0.9


def test_mlflow_is_refused_before_any_work_where_ray_may_not_be_imported(sweep):
    assert "Leave out --local" in sweep("ot3a", "mlflow=store", fails=True)
    assert not Path("out").exists()


def test_a_sweep_folder_of_format_1_gives_its_report_and_its_specs(cli):
    out = shutil.copytree(Path(__file__).parent / "format-1", Path("out"))
    cli("report", out)
    page = (out / "report.html").read_text()
    assert "<b>50.3</b>" in page and "<td>winner (trial 0)</td><td>56.2</td>" in page
    cli("sweep", out / "spec.yaml", "--out", out, "--local")
    assert pd.read_csv(out / "results.csv")["alpha"].tolist() == [0.5, 0.2, 0.8]


def test_local_imports_no_ray(keys, tmp_path):
    (tmp_path / "tuner.yaml").write_text(json.dumps(keys))
    script = "import sys; sys.modules['ray'] = None; from tabtide.cli import main; main()"
    command = [sys.executable, "-c", script, "sweep", "tuner.yaml", "--out", "out", "--local"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "out" / "best.yaml").exists()
