"""`predict --state` with ids, `learn`, `history` and `undo`, and what they must not lose."""

import json
import shutil
from pathlib import Path

import joblib
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import tabtide
from bookings import linear_model, month

ESTIMATOR = ["--estimator", "linear.joblib"]
FORMAT_1 = Path(__file__).parents[1] / "formats" / "1"


@pytest.fixture
def linear(cli):
    """A saved wrapped model, its estimator's file, and two months of rows and of labels."""
    model = linear_model()
    model.save("model")
    joblib.dump(model.backbone.estimator, "linear.joblib")
    for number in (1, 2):
        month(number).drop(columns="y").to_csv(f"rows{number}.csv", index=False)
        month(number)[["id", "y"]].to_csv(f"labels{number}.csv", index=False)
    return model


def predict(cli, number, *more, out=None, fails=False):
    files = [f"rows{number}.csv", "--out", out or f"out{number}.csv"]
    return cli("predict", "model", *files, "--state", "state", *ESTIMATOR, *more, fails=fails)


def test_the_commands_do_what_python_does(cli, linear):
    predict(cli, 1, "--id", "id", "--time", "day", "--by", "shop")
    assert "300 new labels" in cli("learn", "state", "labels1.csv", *ESTIMATOR)
    predict(cli, 2)

    live = tabtide.deploy(linear, "python", id="id", time="day", by="shop")
    live.step("rows1.csv")
    live.learn("labels1.csv")
    written = pd.read_csv("out2.csv")
    assert written.pop("id").tolist() == month(2)["id"].tolist()
    assert_frame_equal(written, live.step("rows2.csv"), check_dtype=False)
    records = json.loads(cli("history", "state", "--json", "--period", "month"))
    printed = pd.DataFrame(records).fillna(float("nan")).infer_objects()
    assert_frame_equal(printed, live.history("month"), check_dtype=False)
    assert "Is tabtide helping?" in cli("history", "state")

    said = cli("undo", "state", "--count", 2)
    assert said == "Took back 300 rows from rows2.csv.\nTook back 300 labels from labels1.csv.\n"


def test_rows_that_are_set_aside_keep_their_place_and_get_their_reason(cli, linear):
    rows = month(1).astype({"age": object})
    rows.loc[4, "age"] = "old"
    rows.to_csv("rows1.csv", index=False)
    assert "row 6" in predict(cli, 1, "--id", "id", fails=True)
    assert "1 of the rows" in predict(cli, 1, "--id", "id", "--set-aside")
    written = pd.read_csv("out1.csv")
    assert written.index[written["prediction"].isna()].tolist() == [4]
    assert written["set_aside"].dropna().str.startswith("Column 'age': 'old' is not a").all()


def test_a_broken_column_is_told_or_stops_one_command(cli, linear):
    month(1).assign(age=100 * month(1)["age"]).to_csv("rows1.csv", index=False)
    assert "100 times" in predict(cli, 1, "--fail-on-alert", fails=True)
    assert not Path("out1.csv").exists()
    assert "Alert: In column 'age'" in predict(cli, 1)


def test_a_first_command_that_fails_settles_nothing(cli, linear):
    assert "Did you mean 'id'" in predict(cli, 1, "--id", "idd", "--method", "em", fails=True)
    predict(cli, 1, "--method", "auto")


def test_if_the_state_does_not_fit_the_same_command_can_be_given_again(cli, linear, monkeypatch):
    predict(cli, 1, "--id", "id")
    connect = tabtide.deployment.database.Database.__init__

    def connect_to_full_disk(database, folder):
        connect(database, folder)
        database.execute("PRAGMA max_page_count = 1")

    with monkeypatch.context() as patch:
        patch.setattr("tabtide.deployment.database.Database.__init__", connect_to_full_disk)
        said = predict(cli, 2, fails=True)
    assert "history.sqlite cannot be used: database or disk is full" in said
    assert not list(Path().glob("*out2.csv"))
    assert "Wrote 300" in predict(cli, 2)


def test_of_two_commands_on_one_output_the_later_fails_and_learns_nothing(cli, linear, monkeypatch):
    predict(cli, 1)
    write_pieces = tabtide.data.files.writing.write_pieces

    def write_beside_another_command(pieces, path):
        write_pieces(pieces, path)
        Path("out2.csv").write_text("the other command's")

    monkeypatch.setattr("tabtide.data.files.writing.write_pieces", write_beside_another_command)
    assert "--force" in predict(cli, 2, fails=True)
    assert Path("out2.csv").read_text() == "the other command's"
    assert tabtide.deploy(linear, "state").history()["file"].tolist() == ["rows1.csv"]


@pytest.mark.parametrize("saved_again", [False, True])
def test_a_state_of_format_1_goes_on_with_what_it_has_seen(cli, saved_again):
    """The state has seen the first and then the second half of rows.csv."""
    shutil.copytree(FORMAT_1 / "state", "state")
    header, *lines = (FORMAT_1 / "rows.csv").read_text().splitlines(keepends=True)
    for name, chosen in {"first": lines[:20], "second": lines[20:], "new": lines[5:15]}.items():
        Path(f"{name}.csv").write_text("".join([header, *chosen]))
    if saved_again:
        tabtide.load("state").save("state")

    def run(name):
        options = ["--state", "state", "--out", "out.csv", "--force"]
        return cli("predict", FORMAT_1 / "model", f"{name}.csv", *options)

    assert "seen before" in run("first")
    assert "seen before" in run("second")
    assert "seen before" not in run("new")
    assert tabtide.load("state").rows_seen == 50
    cli("undo", "state", "--count", 2)
    assert tabtide.load("state").rows_seen == 20


def test_a_folder_that_is_no_state_is_refused(cli, linear):
    for command in (["history"], ["undo"], ["learn", "labels1.csv"]):
        assert "holds a model" in cli(command[0], "model", *command[1:], fails=True)
        assert "no tabtide.json" in cli(command[0], "nowhere", *command[1:], fails=True)
    assert not Path("nowhere").exists()
