"""Sweeps on Ray Tune."""

import gc
import os
import sys
from pathlib import Path

import pandas as pd
import pytest
import ray
from ray import tune

from tabtide import TabtideError
from tabtide.cluster.tune import MAX_LOST_TRIALS, SweepCallback, SweepTrainable, search_on_tune
from tabtide.experiments.results import read_results
from tabtide.experiments.sweeps.runner import run_sweep
from tabtide.experiments.sweeps.trial_runner import TrialRunner

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("private_ray")]
ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])

SPACE = {"tau_p": {"low": 0.1, "high": 0.9}, "lr": {"low": 1e-4, "high": 0.1, "log": True}}


class Watched(TrialRunner):
    """Leaves a file for each trial that an actor takes. One trial kills its actor, once."""

    def results(self, config):
        (self.folder / f"{config['trial']}-{os.getpid()}").touch()
        if config["trial"] == self.deadly and len(list(self.folder.glob(f"{self.deadly}-*"))) == 1:
            os._exit(1)
        yield from super().results(config)


def watched(folder, deadly=None, interrupt_at=None):
    folder.mkdir()

    def search(runner, out, on_result):
        def interrupting(config, result):
            on_result(config, result)
            if config["trial"] == interrupt_at:
                raise KeyboardInterrupt

        runner = Watched(runner.spec, runner.streams, runner.stored)
        runner.folder, runner.deadly = folder, deadly
        return search_on_tune(runner, out, interrupting)

    return search


def taken(folder):
    return pd.DataFrame(
        [path.name.split("-") for path in folder.iterdir()], columns=["trial", "pid"]
    )


def test_tune_gives_the_local_results_though_it_is_interrupted_and_an_actor_dies(
    tuner, tmp_path, monkeypatch
):
    monkeypatch.setenv("TUNE_GLOBAL_CHECKPOINT_S", "0.2")
    spec, out = tuner(space=SPACE, search="optuna", trials=30), tmp_path / "out"
    local = run_sweep(spec, tmp_path / "local")
    with pytest.raises(KeyboardInterrupt):
        run_sweep(spec, out, search=watched(tmp_path / "first", interrupt_at=24))
    gc.collect()  # as the end of the process would, this frees the interrupted sweep's actors
    on_tune = run_sweep(spec, out, search=watched(tmp_path / "second", deadly=28))

    pd.testing.assert_frame_equal(on_tune, local, check_exact=True)
    for name in ("test.csv", "best.yaml"):
        assert (out / name).read_text() == (tmp_path / "local" / name).read_text()
    assert taken(tmp_path / "first")["pid"].nunique() <= 2
    second = taken(tmp_path / "second")["trial"].tolist()
    assert second.count("28") == 2
    assert len(second) < 30  # Tune resumed, and did not start again

    grid = tune.Tuner.restore(str(out / "tune"), SweepTrainable).get_results()
    best, winner = grid.get_best_result(), local.loc[local["macro_f1"].idxmax()]
    assert len(grid) == 30
    assert best.metrics["macro_f1"] == winner["macro_f1"]
    assert best.config["lr"] == local["lr"][best.config["trial"]]
    # A trial that began after Tune's last snapshot starts again, and also leaves its first folder.
    logged = {path.parent.name for path in out.glob("tune/*/events.out.tfevents.*")}
    assert len(logged & {Path(grid[number].path).name for number in range(30)}) == 30


def test_a_sweep_ends_when_no_actor_stays_alive():
    callback = SweepCallback()
    for _ in range(MAX_LOST_TRIALS):
        callback.on_step_end(0, [])
        callback.on_trial_error(0, [], None)
    with pytest.raises(TabtideError, match="keep dying"):
        callback.on_step_end(0, [])


def test_asha_stops_trials_and_each_reaches_mlflow(tuner, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    store = (tmp_path / "store").as_uri()
    options = {"early_stopping": True, "batch_size": 16, "parallel": 1, "mlflow": store}
    spec = tuner(space=SPACE, search="random", trials=10, **options)
    trials = run_sweep(spec, tmp_path / "out", search=search_on_tune)
    rows = trials.groupby("status")["rows"]
    assert rows.max()["stopped"] < rows.min()["finished"] == 300
    assert set(trials["status"][read_results(tmp_path / "out", "test.csv")["trial"]]) == {
        "finished"
    }
    pd.testing.assert_frame_equal(run_sweep(spec, tmp_path / "out", search=search_on_tune), trials)

    import mlflow

    client = mlflow.MlflowClient(store)
    runs = client.search_runs(client.get_experiment_by_name("tabtide").experiment_id)
    runs.sort(key=lambda run: run.info.run_name)
    assert [run.data.metrics["macro_f1"] for run in runs] == trials["macro_f1"].tolist()
    assert [float(run.data.params["lr"]) for run in runs] == trials["lr"].tolist()
