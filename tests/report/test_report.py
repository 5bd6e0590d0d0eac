"""The report, as a real browser draws it."""

import re
import shutil

import pandas as pd
import pytest

from browser import rendered
from tables import make_table
from tabtide import TabtideError
from tabtide.experiments.runner import run_spec
from tabtide.experiments.spec import Spec
from tabtide.report import write_report
from tabtide.report.page import Section, write_page
from tabtide.report.tables import Best, Table, mean_cells

MARKUP = "</script><img src=x onerror=document.title='ran'>"
ACCURATE = {"name": "auto", "objective": "accuracy", "label": "accurate"}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    home = tmp_path_factory.mktemp("report")
    for name, table in {"old": make_table(900), "new": make_table(900, (0.3, 0.7), 1, 1)}.items():
        odd = table.replace({"y": {"yes": MARKUP}}).rename(columns={"age": f"age {MARKUP}"})
        odd.to_csv(home / f"{name}.csv", index=False)
    task = {"table": home / "old.csv", "target": "y", "split": {"file": home / "new.csv"}}
    spec = {
        "title": MARKUP,
        "tasks": [task | {"name": MARKUP}, task | {"name": "plain", "drop": ["noise"]}],
        "backbones": [{"name": "mlp", "width": 16, "epochs": 3}],
        "methods": ["source", "auto", {"name": "ot3a", "label": f"ot3a {MARKUP}"}, ACCURATE],
        "seeds": [0, 1],
        "batch_size": 128,
    }
    run_spec(Spec.parse(spec), home / "out")
    write_report(home / "out")
    return home / "out"


def test_a_browser_draws_every_open_chart_and_keeps_names_as_text(out, tmp_path):
    html = rendered(out / "report.html", tmp_path)
    body = html.partition("<body>")[2]
    shown = re.findall(r'<details open="">\s*<summary>[^<]*</summary>\s*<div class="(.*?)"', body)
    assert shown == ["chart js-plotly-plot"] * 6
    assert "<title>ran</title>" not in html
    assert "<img" not in re.sub(r'"[^"]*"', "", body)
    assert re.search(r'class="legendtext"[^>]*>ot3a &lt;/script&gt;&lt;img', body)


def test_the_exported_table_has_mean_and_standard_error_over_seeds(out):
    runs = pd.read_csv(out / "results.csv").query("task == 'plain' and label == 'accurate'")
    scores = 100 * runs["balanced_accuracy"]
    table = out / "tables" / "balanced-accuracy-mlp-shuffled-stream"
    assert f"{scores.mean():.1f} ± {scores.sem():.1f}" in table.with_suffix(".md").read_text()
    assert rf"{scores.mean():.1f} $\pm$ {scores.sem():.1f}" in table.with_suffix(".tex").read_text()


def test_names_stay_text_in_exported_tables():
    table = Table("t", ["a|b", "c"], [["<b>*x*\ny", r"\input{f} 5% & $x_1"]])
    assert table.markdown().splitlines()[0] == r"| a\|b | c |"
    assert table.markdown().splitlines()[2].startswith(r"| \<b\>\*x\* y |")
    assert r"\textbackslash{}input\{f\} 5\% \& \$x\_1" in table.latex()


def test_every_entry_of_a_method_has_its_estimates(out):
    estimates = (out / "tables" / "estimates.md").read_text()
    assert estimates.count("| auto") == estimates.count("| accurate") == 2


def test_each_table_has_its_own_files_and_only_stale_ones_go(tmp_path):
    def export(*titles):
        tables = [Table(title, [title], []) for title in titles]
        write_page(tmp_path, "", [], [Section("", "", tables)])
        return {path.stem: path.read_text().split()[1] for path in tmp_path.glob("tables/*.md")}

    assert export("MLP", "MLP+", "old") == {"mlp": "MLP", "mlp-2": "MLP+", "old": "old"}
    (tmp_path / "tables" / "mine.md").write_text("my notes")
    assert export("MLP") == {"mlp": "MLP", "mine": "notes"}
    assert [path.name for path in tmp_path.glob("tables/*.tex")] == ["mlp.tex"]


def test_small_errors_keep_their_digits_and_cells_that_read_alike_are_all_bold():
    runs = pd.DataFrame({"by": list("abc"), "seed": 0, "mae": [8.121e-5, 8.122e-5, 9e-5]})
    cells = mean_cells(runs, "by", "mae")
    assert cells.tolist() == ["0.0000812", "0.0000812", "0.0000900"]
    assert [isinstance(cell, Best) for cell in cells] == [True, True, False]


def test_a_folder_without_its_runs_says_how_to_get_them(out, tmp_path):
    copy = shutil.copytree(out, tmp_path / "copy", ignore=shutil.ignore_patterns("runs"))
    with pytest.raises(TabtideError, match=r"run the spec\.yaml"):
        write_report(copy)


def test_a_folder_without_results_is_refused(tmp_path):
    with pytest.raises(TabtideError, match=r"no results\.csv"):
        write_report(tmp_path)
