"""Undo, kill -9, and the ways in which a state folder is also a saved adapter."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import tabtide
from bookings import month
from tabtide import TabtideError


def two_shops(number):
    return pd.concat([month(number), month(number, 120, shop="b")], ignore_index=True)


@pytest.mark.parametrize("columns", [{}, {"id": "id", "time": "day", "by": "shop"}])
def test_after_undo_it_goes_on_as_if_those_files_had_never_come(deploy, columns):
    live, without = deploy(**columns), deploy("without", **columns)
    for each in (live, without):
        each.step(two_shops(1))
        each.learn(two_shops(1)[:200])
    deploy(absent=["noise"]).step(two_shops(2).assign(age=90))
    live.learn(two_shops(1).assign(y=["maybe", "yes"] * 210))
    assert live.undo()[0].endswith("labels")
    assert live.undo() == ["420 rows"]

    for each in (live, without):
        each.learn(two_shops(1))
    assert_frame_equal(live.step(two_shops(2)), without.step(two_shops(2)), check_exact=True)
    assert_frame_equal(live.history(), without.history(), check_exact=True)


def test_undo_has_a_limit_and_changes_nothing_beyond_it(deploy, monkeypatch):
    monkeypatch.setattr("tabtide.deployment.database.UNDO_DEPTH", 2)
    live = deploy()
    with pytest.raises(TabtideError, match="nothing can be undone"):
        live.undo()
    outputs = [live.step(month(number, 50)) for number in (1, 2, 3, 4)]
    with pytest.raises(TabtideError, match="only 2"):
        live.undo(3)
    assert live.database.value("SELECT count(*) FROM snapshots") == 3
    live.undo(2)
    assert_frame_equal(live.step(month(3, 50)), outputs[2])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
def test_after_kill_9_the_same_commands_give_the_same_results(linear, tmp_path):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    linear.save(whole / "model")
    joblib.dump(linear.backbone.estimator, whole / "linear.joblib")
    for number in (1, 2):
        two_shops(number).to_csv(whole / f"{number}.csv", index=False)
    shutil.copytree(whole, killed)
    predict = "predict model {0}.csv --out out{0}.csv --force --state state --id id --by shop"
    commands = [predict.format(1), "learn state 1.csv", predict.format(2)]
    script = Path(__file__).with_name("killed_commands.py")
    arguments = [f"{command} --estimator linear.joblib" for command in commands]
    done = subprocess.run(
        [sys.executable, script, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert int(done.stdout.split()[-1]) > 0

    for name in ("out1.csv", "out2.csv"):
        assert (killed / name).read_text() == (whole / name).read_text()
    first, second = (tabtide.deploy(linear, folder / "state") for folder in (whole, killed))
    assert_frame_equal(first.history(), second.history(), check_exact=True)
    assert_frame_equal(first.step(two_shops(3)), second.step(two_shops(3)), check_exact=True)


def test_an_interrupted_call_leaves_nothing_in_memory_either(deploy, monkeypatch):
    live, plain = deploy(id="id"), deploy("plain", id="id")

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tabtide.deployment.database.Database.write_snapshot", interrupt)
        live.step(month(1))
    assert_frame_equal(live.step(month(2)), plain.step(month(2)), check_exact=True)


def test_loading_and_saving_a_state_loses_nothing(deploy, linear):
    live, plain = deploy(id="id", by="shop"), deploy("plain", id="id", by="shop")
    for each in (live, plain):
        each.step(two_shops(1))
    tabtide.load(live.path, estimator=linear.backbone.estimator).save(live.path)
    rows = pd.concat([two_shops(1), two_shops(2)])
    assert_frame_equal(deploy().step(rows), plain.step(rows), check_exact=True)
    assert_frame_equal(live.history(), plain.history())


def test_an_adapter_that_is_saved_over_the_state_takes_over_and_can_be_undone(deploy, linear):
    live, estimator = deploy(), linear.backbone.estimator
    live.step(month(1))
    adapter = tabtide.load(live.path, estimator=estimator)
    adapter.step(month(2))
    adapter.save(live.path)
    assert tabtide.load(live.path, estimator=estimator).rows_seen == 600
    assert_frame_equal(live.step(month(3)), adapter.step(month(3)))
    live.undo(2)
    assert tabtide.load(live.path, estimator=estimator).rows_seen == 300

    tabtide.adapt(linear, "source").save(live.path)
    with pytest.raises(TabtideError, match="another model or method was saved over"):
        live.step(month(4))


def test_a_damaged_database_is_named(deploy):
    live = deploy()
    live.close()
    (live.path / "history.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(TabtideError, match=r"history\.sqlite is damaged"):
        deploy()
