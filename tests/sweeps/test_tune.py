"""Sweeps on Ray Tune."""

import dataclasses
import json
import os
from pathlib import Path

import pandas as pd
import pytest

from tabtide import TabtideError
from tabtide.cluster.tune import Dealer, perform_on_tune
from tabtide.experiments.sweeps.runner import run_sweep
from tabtide.experiments.sweeps.stage import Pack
from tabtide.impute.imputer import Imputer


def watching(folder):
    """Performs on Tune. Each actor leaves its process id in a folder, and the first one dies."""

    class Watcher(Imputer):
        def fill(self, rows):
            (folder / str(os.getpid())).touch()
            try:
                (folder / "victim").mkdir()
            except FileExistsError:
                return rows
            os._exit(1)

    def perform(tuner, stages, rounds, record):
        watched = [dataclasses.replace(stage, imputer=Watcher()) for stage in stages]
        perform_on_tune(tuner, watched, rounds, record)

    return perform


@pytest.mark.ray
def test_tune_gives_the_local_results_on_reused_actors_though_one_dies(
    private_ray, tuner, tmp_path
):
    space = {"tau_p": {"low": 0.1, "high": 0.9}, "lr": {"low": 1e-4, "high": 0.1, "log": True}}
    search = tuner(space=space, search="optuna", trials=30, early_stopping=True, batch_size=32)
    local = run_sweep(search, tmp_path / "local")
    (actors := tmp_path / "actors").mkdir()
    on_tune = run_sweep(search, tmp_path / "tune", perform=watching(actors))
    pd.testing.assert_frame_equal(on_tune, local, check_exact=True)
    for name in ("test.csv", "best.yaml"):
        assert (tmp_path / "tune" / name).read_text() == (tmp_path / "local" / name).read_text()
    assert 2 <= len(list(actors.glob("[0-9]*"))) <= 3  # over seven rounds


def test_a_run_that_keeps_killing_its_actor_fails_alone():
    recorded = {}

    def record(pack, outcomes):
        recorded.update(zip(pack.runs, outcomes, strict=True))

    dealer = Dealer(iter([[Pack(0, 10, ["good", "deadly", "fine"])]]), record, lambda pack: pack)
    while (config := dealer.suggest("trial")) != Dealer.FINISHED:
        if "deadly" in config["pack"].runs:
            dealer.on_trial_complete("trial", error=True)
        else:
            dealer.on_trial_complete("trial", {"outcomes": [{"rows": 10}]})
    assert recorded["good"] == recorded["fine"] == {"rows": 10}
    assert "kept dying" in recorded["deadly"]["error"]


def test_a_cluster_on_which_no_actor_lives_ends_the_sweep():
    dealer = Dealer(iter([[Pack(0, 10, list(range(50)))]]), lambda pack, outcomes: None, id)
    with pytest.raises(TabtideError, match="keep dying"):
        for _ in range(20):
            dealer.suggest("trial")
            dealer.on_trial_complete("trial", error=True)


def test_each_trial_reaches_mlflow_once(cli, keys, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    Path("tuner.yaml").write_text(json.dumps(keys | {"space": {"alpha": [0.2, 1]}}))
    cli("sweep", "tuner.yaml", "--out", "out", "--local")
    store = Path("store").resolve().as_uri()
    for _ in range(2):  # no work is left, so no Ray starts
        cli("sweep", "tuner.yaml", f"mlflow={store}", "--out", "out")
    import mlflow

    client = mlflow.MlflowClient(store)
    runs = client.search_runs(client.get_experiment_by_name("tabtide").experiment_id)
    runs.sort(key=lambda run: run.info.run_name)
    assert [run.info.status for run in runs] == ["FINISHED", "FINISHED", "FAILED"]
    assert runs[1].data.params["alpha"] == "0.2"
    expected = pd.read_csv("out/results.csv")["macro_f1"][1]
    assert runs[1].data.metrics["macro_f1"] == pytest.approx(expected)
