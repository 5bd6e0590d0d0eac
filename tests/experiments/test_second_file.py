"""A task whose rows to score come from a second file, which may differ from the first."""

import html
from pathlib import Path

import pandas as pd
import pytest

from tables import make_table
from tabtide.storage import write_yaml

LATER = make_table(300, seed=1)


@pytest.fixture
def run(cli):
    def run(later, *overrides, fails=False):
        task = {"table": "jan.csv", "target": "y", "split": {"file": "feb.csv"}}
        backbone = {"name": "mlp", "width": 8, "epochs": 1}
        job = {"tasks": task, "backbones": backbone, "methods": "source"}
        write_yaml(Path("project/job.yaml"), job)
        make_table(600).to_csv("project/jan.csv", index=False)
        later.to_csv("project/feb.csv", index=False)
        return cli("run", "project/job.yaml", *overrides, "--local", "--out", "out", fails=fails)

    return run


def report():
    return html.unescape(Path("out/report.html").read_text().partition("<body>")[2])


def test_an_absent_column_is_named_everywhere(run):
    printed = run(LATER.drop(columns="age"), "imputers=native,mean")
    for text in (printed, report()):
        assert "feb.csv lacks 'age'" in text
        assert "without age, native fill" in text
        assert "without age, mean fill" in text
    results = pd.read_csv("out/results.csv")
    assert set(results["absent"]) == {'["age"]'}
    assert set(results["decrement_label"]) == {"without age"}


def test_unknown_labels_are_named(run):
    printed = run(LATER.replace({"y": {"yes": "churn"}}))
    assert "feb.csv has 'churn' in" in printed
    assert "feb.csv has 'churn' in" in report()


@pytest.mark.parametrize(
    ("later", "message"),
    [
        (LATER.rename(columns={"age": "years"}), "'age', and 'years' looks like it"),
        (LATER.replace({"y": {"yes": "churn", "no": "stay"}}), "none of the classes 'no', 'yes'"),
    ],
)
def test_a_rename_or_foreign_labels_are_refused_before_training(run, later, message):
    assert message in run(later, fails=True)
    assert not Path("out/models").exists()


def test_other_spellings_and_further_columns_draw_no_note(run):
    later = LATER.rename(columns={"age": "Age"}).assign(y=LATER["y"].str.upper(), stamp="Feb")
    assert "feb.csv" not in run(later)


def test_the_scored_rows_are_named(run):
    assert "(id_test)" in run(LATER, "split=id_test")
    assert "(id_test)" in report()
    assert set(pd.read_csv("out/results.csv")["split"]) == {"id_test"}


def test_the_written_spec_runs_from_anywhere(run, cli, monkeypatch):
    run(LATER)
    first = Path("out/results.csv").read_text()
    monkeypatch.chdir("project")
    cli("run", "../out/spec.yaml", "--local", "--out", "../out")
    assert Path("../out/results.csv").read_text() == first
