"""Training and adapting on one embedded Ray, which offers two CPUs and two logical GPUs."""

import json
import os
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import ray
import torch

import simulated_gpu
import tabtide
from grids import assert_same_predictions, family, hosts, kill, titled, until
from tables import make_table
from tabtide import TabtideError
from tabtide.cluster.connection import connect
from tabtide.cluster.executor import ray_executor
from tabtide.cluster.resources import WorkerResources, capacity
from tabtide.cluster.training import train_models
from tabtide.data import windows
from tabtide.data.source import Source
from tabtide.experiments.recorder import RunRecorder
from tabtide.experiments.runner import run_spec
from tabtide.experiments.spec import Spec
from tabtide.models.distributed import DistributedContext
from tabtide.training import TrainingTask

pytestmark = pytest.mark.ray
for module in (__name__, "grids"):  # workers cannot import them
    ray.cloudpickle.register_pickle_by_value(sys.modules[module])

SOURCE = Source.fit(make_table(2000), make_table(500, seed=1), "y")
MLP = {"name": "mlp", "width": 16, "epochs": 6, "patience": 6, "masking": False}
TESTS = str(Path(__file__).parents[1])


@pytest.fixture(scope="module", autouse=True)
def embedded():
    with connect(num_cpus=2, num_gpus=2):
        yield


def train(training, workers=1, gpus=0):
    [(_, model)] = train_models([("key", training)], WorkerResources(gpus=gpus), workers)
    return model


def scores(model):
    return model.scores(SOURCE.validation.rows)


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@dataclass(frozen=True)
class Accidents(TrainingTask):
    """Checkpoints after every epoch. The second worker has a bug at epoch 2, and dies at epoch 4.

    That worker logs its epochs. In the end, the workers train again without any checkpoint.
    """

    log: Path | None = None
    driver: int = 0

    def run(self, distributed):
        import ray.train

        checkpoint = distributed.checkpoint

        def checkpoint_then_fail(state, epoch, validation_loss):
            checkpoint(state, epoch, validation_loss)
            ray.train.get_all_reported_checkpoints()  # waits until Ray has recorded this one
            if distributed.rank == 1:
                self.fail_after(epoch)

        distributed.wants_checkpoint = lambda: True
        distributed.checkpoint = checkpoint_then_fail
        model = TrainingTask.run(self, distributed)

        distributed.wants_checkpoint = lambda: False
        distributed.restore = lambda: None
        unbroken = TrainingTask.run(self, distributed)
        model.summaries["unbroken"] = unbroken.scores(self.source.validation.rows)
        return model

    def fail_after(self, epoch):
        seen = {"epoch": epoch, "threads": torch.get_num_threads(), "home": str(Path.home())}
        seen["loopback"] = [host.is_loopback for host in hosts(family(self.driver))]
        with self.log.open("a") as file:
            print(json.dumps(seen), file=file)
        if epoch == 2:
            raise RuntimeError("a bug in a plugin")
        if epoch == 4:
            os._exit(1)


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    """A run of two workers that ends with a bug, and another in its folder that loses a worker."""
    folder = tmp_path_factory.mktemp("training")
    training = Accidents(SOURCE, MLP, 0, [], folder / "run", folder / "log", os.getpid())
    with pytest.raises(RuntimeError) as failure:
        train(training, workers=2)
    first_log = read_lines(training.log)
    return {
        "error": failure.value,
        "first log": first_log,
        "model": train(training, workers=2),
        "log": read_lines(training.log),
        "folder": training.checkpoint,
    }


def test_a_bug_ends_the_run_at_once_and_is_raised_as_itself(two_runs):
    error = two_runs["error"]
    assert (type(error), error.args) == (RuntimeError, ("a bug in a plugin",))
    assert "fail_after" in error.__notes__[0]
    assert [seen["epoch"] for seen in two_runs["first log"]] == [1, 2]


def test_a_new_run_and_a_new_worker_go_on_from_the_checkpoint_and_change_nothing(two_runs):
    assert [seen["epoch"] for seen in two_runs["log"]] == [1, 2, 3, 4, 5, 6]
    model = two_runs["model"]
    np.testing.assert_array_equal(scores(model), model.summaries["unbroken"])


def test_two_workers_train_what_one_process_does(two_runs):
    alone = TrainingTask(SOURCE, MLP, 0, []).run(DistributedContext())
    np.testing.assert_allclose(scores(two_runs["model"]), scores(alone), atol=1e-4)


def test_ray_opens_the_runs_folder_as_its_own(two_runs):
    import ray.train

    result = ray.train.Result.from_path(two_runs["folder"])
    assert result.metrics["epoch"] == 6 and 0 < result.metrics["validation_loss"] < 1
    assert list(two_runs["folder"].glob("checkpoint_0*")) == [Path(result.checkpoint.path)]


@pytest.mark.parametrize("lost", [None, "checkpoint_0*/rank-1-*", "*snapshot.json"])
def test_a_runs_folder_is_discarded_if_part_of_it_is_lost(two_runs, tmp_path, lost):
    from tabtide.cluster.train_run import discard_unless_resumable

    folder = shutil.copytree(two_runs["folder"], tmp_path / "run")
    if lost:
        next(folder.glob(lost)).unlink()
    discard_unless_resumable(folder, workers=2)
    assert folder.exists() == (lost is None)


def test_workers_have_one_thread_and_the_real_home_and_every_socket_is_on_loopback(two_runs):
    for seen in two_runs["log"]:
        assert (seen["threads"], seen["home"]) == (1, str(Path.home()))
        assert set(seen["loopback"]) == {True}


@dataclass(frozen=True)
class DiesOnce(TrainingTask):
    """Notes the GPUs of its worker, which dies the first time."""

    died: Path | None = None

    def run(self, distributed):
        if not self.died.exists():
            self.died.touch()
            os._exit(1)
        model = TrainingTask.run(self, distributed)
        model.summaries["gpus"] = ray.get_gpu_ids()
        return model


def test_trees_are_one_task_that_holds_no_gpu_and_is_run_again_if_its_worker_dies(tmp_path):
    training = DiesOnce(SOURCE, "lightgbm", 0, [], died=tmp_path / "died")
    model = train(training, workers=2, gpus=1)
    alone = TrainingTask(SOURCE, "lightgbm", 0, []).run(DistributedContext())
    np.testing.assert_allclose(scores(model), scores(alone), atol=1e-6)
    assert model.summaries["gpus"] == []


def test_a_tasks_error_reaches_the_caller_and_frees_the_cluster():
    slow = TrainingTask(SOURCE, MLP | {"epochs": 2000, "patience": 2000}, 0, [])
    diverging = replace(slow, backbone=MLP | {"lr": 1e30})
    with pytest.raises(TabtideError, match="diverged"):
        list(train_models([("slow", slow), ("diverging", diverging)], WorkerResources()))
    until(lambda: ray.available_resources().get("CPU") == 2)


class OnSimulatedGpu(TrainingTask):
    """Gives the worker that unpickles it a simulated GPU, and notes where the network was."""

    def __setstate__(self, state):
        sys.path.append(TESTS)
        import simulated_gpu

        simulated_gpu.install()
        vars(self).update(state)

    def run(self, distributed):
        model = TrainingTask.run(self, distributed)
        model.summaries["seen"] = [model.backbone.device.type, len(ray.get_gpu_ids())]
        return model


@pytest.mark.skipif(not simulated_gpu.SUPPORTED, reason="this torch cannot simulate a device")
def test_a_worker_with_a_share_of_a_gpu_trains_on_it():
    model = train(OnSimulatedGpu(SOURCE, MLP, 0, []), gpus=0.25)
    assert model.summaries["seen"] == [simulated_gpu.NAME, 1]
    alone = TrainingTask(SOURCE, MLP, 0, []).run(DistributedContext())
    np.testing.assert_allclose(scores(model), scores(alone), atol=1e-4)


def test_a_worker_fetches_the_windows_of_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_ROWS", 500)
    make_table(2000).to_parquet(tmp_path / "0.parquet")
    here = tabtide.train(tmp_path, "y", MLP)
    on_ray = tabtide.train(tmp_path, "y", MLP, workers=1)
    test = make_table(200, seed=2)
    pd.testing.assert_frame_equal(on_ray.predict(test), here.predict(test), atol=1e-4)


def test_ray_predicts_what_local_does_although_an_actor_is_killed(
    job, local, tmp_path, monkeypatch
):
    record, recorded, actors = RunRecorder.record, [], set()

    def watched(recorder, result):
        record(recorder, result)
        recorded.append((recorder.run.key, result.checkpoint.number))
        if result.checkpoint.number == 5:
            actors.update(titled(family(), "AdapterActor"))
            if recorder.run.method["name"] == "ot3a" and recorder.run.seed == 0:
                assert actors
                kill(actors)

    monkeypatch.setattr(RunRecorder, "record", watched)
    spec = Spec.parse(job | {"methods": ["source", "ot3a"], "seeds": [0, 1]})
    results = run_spec(spec, tmp_path, connect=ray_executor)
    assert len(results) == 4
    assert_same_predictions(tmp_path, local)
    for run in results["run"]:
        assert [number for key, number in recorded if key == run] == list(range(1, 44))


def test_small_models_share_a_gpu():
    assert capacity(WorkerResources(gpus=0.25)) == capacity(WorkerResources()) == 2
    assert WorkerResources(gpus=0.25).count_on({"CPU": 48, "GPU": 4}) == 16
    assert WorkerResources(gpus=0.4).count_on({"CPU": 48, "GPU": 4}) == 8
    assert WorkerResources(threads=4, gpus=0.25).count_on({"CPU": 8, "GPU": 1}) == 2


@pytest.mark.parametrize("asked", [{"gpus": 1, "workers": 3}, {"threads": 3}])
def test_what_can_never_be_placed_is_refused(job, tmp_path, asked):
    with pytest.raises(TabtideError, match="at most 2 CPUs and 2 GPUs"):
        run_spec(Spec.parse(job | asked), tmp_path, connect=ray_executor)


def test_a_cluster_whose_autoscaler_is_elsewhere_is_waited_for(monkeypatch, caplog):
    monkeypatch.setattr("tabtide.cluster.resources.autoscaler_arguments", lambda: None)
    assert capacity(WorkerResources(threads=3)) == 1
    assert "Waiting for more nodes" in caplog.text
