"""`train`, `predict` and `evaluate`, on a user's CSV files."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tabtide
from tables import make_table

SMALL = ["--backbone", "mlp", "--set", "width=16", "--set", "epochs=3"]


@pytest.fixture
def days(cli, model):
    """A saved model, and three days of shifted rows with ids."""
    model.save("model")
    frames = [make_table(700, (0.3, 0.7), seed=day) for day in (1, 2, 3)]
    for day, frame in enumerate(frames):
        frame.insert(0, "id", [f"{day}{row:05}" for row in range(len(frame))])
        frame.to_csv(f"day{day}.csv", index=False)
    return frames


def predict(cli, day, out, *more, fails=False):
    return cli("predict", "model", f"day{day}.csv", "--out", out, *more, fails=fails)


def test_train_gives_the_model_that_python_gives(cli):
    frame = make_table(500).round(3)
    frame.to_csv("source.csv", index=False)
    cli("train", "source.csv", "--target", "y", "--out", "model", "--drop", "noise", *SMALL)
    expected = tabtide.train(frame, "y", "mlp", drop=["noise"], width=16, epochs=3)
    pd.testing.assert_frame_equal(tabtide.load("model").predict(frame), expected.predict(frame))


def test_train_takes_types_validation_rows_and_a_regression(cli):
    make_table(400, None).assign(shop=np.arange(400) % 4).to_csv("source.csv", index=False)
    make_table(100, None, seed=1).assign(shop=1).to_csv("held.csv", index=False)
    options = ["--categorical", "shop", "--validation", "held.csv", *SMALL]
    cli("train", "source.csv", "--target", "y", "--out", "model", *options)
    model = tabtide.load("model")
    assert {column.name: column.kind for column in model.schema.columns}["shop"] == "category"
    cli("predict", "model", "held.csv", "--out", "out.csv")
    assert list(pd.read_csv("out.csv")) == ["prediction"]
    assert "nRMSE" in cli("evaluate", "model", "held.csv")


def test_train_keeps_a_saved_model_unless_forced(cli, days):
    command = ["train", "day0.csv", "--target", "y", "--out", "model", *SMALL]
    before = Path("model/tabtide.json").read_text()
    assert "--force" in cli(*command, fails=True)
    assert Path("model/tabtide.json").read_text() == before
    cli(*command, "--force")
    assert tabtide.load("model").backbone.width == 16


def test_a_misspelt_target_gets_the_nearest_column(cli, days):
    said = cli("train", "day0.csv", "--target", "incme", "--out", "new", fails=True)
    assert "'income'" in said
    assert not Path("new").exists()


@pytest.mark.parametrize("method", ["auto", "ot3a"])
def test_the_state_carries_the_adapter_from_day_to_day(cli, days, model, method):
    adapter = tabtide.adapt(model, method)
    for day, frame in enumerate(days):
        predict(cli, day, f"{day}.csv", "--state", "state", *["--method", method] * (day == 0))
        expected = adapter.step(frame, None if method == "auto" else 512)
        pd.testing.assert_frame_equal(pd.read_csv(f"{day}.csv"), expected, atol=1e-5)
    assert tabtide.load("state").rows_seen == 2100


def test_a_file_is_learnt_once(cli, days):
    for day in (0, 1):
        predict(cli, day, f"{day}.csv", "--state", "state")
    learnt = tabtide.load("state").snapshot()
    assert "seen before" in predict(cli, 1, "again.csv", "--state", "state")
    assert Path("again.csv").read_text() == Path("1.csv").read_text()
    assert "seen before" in predict(cli, 0, "earlier.csv", "--state", "state")
    assert tabtide.load("state").snapshot() == learnt


def test_a_state_refuses_another_method_objective_or_model(cli, days):
    predict(cli, 0, "0.csv", "--state", "state")
    for option in (["--method", "ot3a"], ["--objective", "accuracy"]):
        assert "new --state" in predict(cli, 1, "1.csv", "--state", "state", *option, fails=True)
    tabtide.train(make_table(2000), "y", "mlp", width=32, epochs=1).save("model")
    assert "another model" in predict(cli, 1, "1.csv", "--state", "state", fails=True)
    assert not Path("1.csv").exists()


def test_predict_copies_ids_and_says_what_it_sees(cli, days):
    said = predict(cli, 0, "out.csv", "--keep", "id")
    written = pd.read_csv("out.csv", dtype={"id": str})
    assert list(written) == ["id", "prediction", "p_no", "p_yes"]
    assert written["id"].tolist() == days[0]["id"].tolist()
    assert "Estimated class mix: no" in said


def test_predict_names_absent_columns(cli, days):
    days[0].drop(columns="age").to_csv("day0.csv", index=False)
    assert "Absent: 'age'" in predict(cli, 0, "out.csv")


def test_a_state_remembers_which_columns_are_absent_until_told_otherwise(cli, days):
    predict(cli, 0, "0.csv", "--state", "state", "--absent", "age")
    assert "Absent: 'age'" in predict(cli, 1, "1.csv", "--state", "state")
    assert "Absent" not in predict(cli, 2, "2.csv", "--state", "state", "--absent", "")


def test_evaluate_compares_settings(cli, days):
    said = cli("evaluate", "model", "day0.csv", "--method", "{name: ot3a, alpha: 0.25}")
    assert "ot3a (alpha=0.25)" in said


def test_predict_overwrites_nothing_unasked(cli, days):
    Path("out.csv").write_text("mine")
    assert "--force" in predict(cli, 0, "out.csv", "--state", "state", fails=True)
    assert Path("out.csv").read_text() == "mine"
    assert not Path("state").exists()
    assert "input" in predict(cli, 0, "day0.csv", "--force", fails=True)
    predict(cli, 0, "out.csv", "--force")
    assert len(pd.read_csv("out.csv")) == 700


def test_a_failed_write_leaves_the_state_as_it_was(cli, days, monkeypatch):
    predict(cli, 0, "0.csv", "--state", "state")

    def full_disk(*arguments, **options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pyarrow.parquet.ParquetWriter.write_table", full_disk)
    assert "No space" in predict(cli, 1, "1.parquet", "--state", "state", fails=True)
    assert tabtide.load("state").rows_seen == 700


def test_evaluate_compares_methods_with_no_adaptation(cli, days):
    said = cli("evaluate", "model", "day0.csv", "--method", "auto,ot3a")
    scores = {words[0]: words[1:] for words in map(str.split, said.splitlines()) if words}
    assert float(scores["auto"][0]) > float(scores["source"][0])
    assert "ot3a" in scores


def test_evaluate_needs_labels(cli, days):
    days[0].drop(columns="y").to_csv("day0.csv", index=False)
    assert "target column in day0.csv: 'y'" in cli("evaluate", "model", "day0.csv", fails=True)


def test_list_names_everything(cli):
    assert {"ot3a", "mlp", "conditional", "randhie", "quickstart"} <= set(cli("list").split())


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tabtide", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "pandas", "numpy", "ray", "pydantic"}
    assert "--install-completion" in done.stdout
