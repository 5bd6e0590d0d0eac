"""The report, as a real browser draws it."""

import os
import re
import shutil
import subprocess

import pandas as pd
import pytest

from tables import make_table
from tabtide import TabtideError
from tabtide.experiments.runner import run_spec
from tabtide.experiments.spec import Spec
from tabtide.report import write_report
from tabtide.report.tables import Table

MARKUP = "</script><img src=x onerror=document.title='ran'>"
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --dump-dom --enable-logging=stderr"
)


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
        "methods": ["source", "auto", {"name": "ot3a", "label": f"ot3a {MARKUP}"}],
        "seeds": [0, 1],
        "batch_size": 128,
    }
    run_spec(Spec.parse(spec), home / "out")
    write_report(home / "out")
    return home / "out"


def test_a_browser_draws_every_open_chart_and_keeps_names_as_text(out, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    alone = shutil.copy(out / "report.html", tmp_path)
    flags = [*FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    done = subprocess.run([browser, *flags, f"file://{alone}"], capture_output=True, text=True)
    body = done.stdout.partition("<body>")[2]
    shown = re.findall(r'<details open="">\s*<summary>[^<]*</summary>\s*<div class="(.*?)"', body)
    assert shown == ["chart js-plotly-plot"] * 6
    assert "CONSOLE" not in done.stderr  # no script error, and no request that the page blocked
    assert "<title>ran</title>" not in done.stdout
    assert "<img" not in re.sub(r'"[^"]*"', "", body)
    assert re.search(r'class="legendtext"[^>]*>ot3a &lt;/script&gt;&lt;img', body)


def test_the_exported_table_has_mean_and_standard_error_over_seeds(out):
    runs = pd.read_csv(out / "results.csv").query("task == 'plain' and method == 'auto'")
    scores = 100 * runs["balanced_accuracy"]
    table = out / "tables" / "balanced-accuracy-mlp-shuffled-stream"
    assert f"{scores.mean():.1f} ± {scores.sem():.1f}" in table.with_suffix(".md").read_text()
    assert rf"{scores.mean():.1f} $\pm$ {scores.sem():.1f}" in table.with_suffix(".tex").read_text()


def test_names_stay_text_in_exported_tables():
    table = Table("t", ["a|b", "c"], [["<b>*x*\ny", r"\input{f} 5% & $x_1"]])
    assert table.markdown().splitlines()[0] == r"| a\|b | c |"
    assert table.markdown().splitlines()[2].startswith(r"| \<b\>\*x\* y |")
    assert r"\textbackslash{}input\{f\} 5\% \& \$x\_1" in table.latex()


def test_a_folder_without_results_is_refused(tmp_path):
    with pytest.raises(TabtideError, match=r"no results\.csv"):
        write_report(tmp_path)
