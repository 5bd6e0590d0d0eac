"""Training and adapting on one embedded Ray, which offers two CPUs and two logical GPUs."""

import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import ray

from grids import assert_same_predictions, family, hosts, kill, titled, until
from tables import make_table
from tabtide import TabtideError
from tabtide.cluster import ray_executor
from tabtide.cluster.connection import connect
from tabtide.cluster.executor import RayExecutor
from tabtide.cluster.resources import Needs, capacity
from tabtide.data.source import Source
from tabtide.experiments.recorder import RunRecorder
from tabtide.experiments.runner import run_spec
from tabtide.experiments.spec import Spec
from tabtide.models.distributed import DistributedContext
from tabtide.training import TrainingTask

pytestmark = pytest.mark.ray
ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])

SOURCE = Source.fit(make_table(2000), make_table(500, seed=1), "y")
PLAIN = {"name": "mlp", "width": 16, "epochs": 6, "patience": 6}


@pytest.fixture(scope="module", autouse=True)
def embedded():
    with connect(num_cpus=2, num_gpus=2):
        yield


@dataclass(frozen=True)
class Watched(TrainingTask):
    """Checkpoints after every epoch, and notes what each worker saw. One of them may die once."""

    death: Path | None = None

    def run(self, team):
        import torch

        from tabtide.models.neural import Neural

        checkpoint, loss, epochs, shares = team.checkpoint, Neural.loss, [], []

        def keep(state):
            checkpoint(state)
            epochs.append(state)
            if self.death and team.rank == 1 and len(epochs) == 3 and not self.death.exists():
                self.death.touch()
                os._exit(1)

        def noted(backbone, network, rows, labels):
            shares.append(set(rows.cells[:, 0]))
            return loss(backbone, network, rows, labels)

        team.wants_checkpoint, team.checkpoint, Neural.loss = lambda: True, keep, noted
        model = TrainingTask.run(self, team)
        Neural.loss = loss
        seen = [None] * team.size
        mine = {
            "gpus": [int(gpu) for gpu in ray.get_gpu_ids()],
            "epochs": len(epochs),
            "threads": torch.get_num_threads(),
            "home": str(Path.home()),
            "share": list(shares[0]) if shares else [],
        }
        torch.distributed.all_gather_object(seen, mine)
        model.summaries["seen"] = seen
        return model


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """What one team of two made of several orders, and the addresses in use meanwhile."""
    folder = tmp_path_factory.mktemp("training")
    watched = Watched(SOURCE, PLAIN | {"masking": False}, 0, [])
    orders = {
        "unbroken": watched,
        "broken": replace(watched, death=folder / "died", checkpoint=folder / "checkpoint"),
        "resumed": replace(watched, checkpoint=folder / "checkpoint"),
        "trees": TrainingTask(SOURCE, "lightgbm", 0, []),
        "diverging": TrainingTask(SOURCE, PLAIN | {"lr": 1e30}, 0, []),
    }
    made = {}
    with pytest.raises(TabtideError) as refusal:
        for key, model in RayExecutor(Needs(gpus=1), workers=2).train(orders.items()):
            made |= {key: model, f"hosts after {key}": hosts(family())}
    return made | {"diverging": refusal.value, "died": (folder / "died").exists()}


def scores(model):
    return model.scores(SOURCE.validation.rows)


def test_two_workers_train_what_one_process_does(trained):
    alone = TrainingTask(SOURCE, PLAIN | {"masking": False}, 0, []).run(DistributedContext())
    np.testing.assert_allclose(scores(trained["unbroken"]), scores(alone), atol=1e-4)


def test_workers_take_disjoint_halves_of_the_batch(trained):
    first, second = (set(seen["share"]) for seen in trained["unbroken"].summaries["seen"])
    assert (len(first), len(second), len(first | second)) == (256, 256, 512)


def test_each_worker_has_its_own_gpu_one_thread_and_the_real_home(trained):
    seen = trained["unbroken"].summaries["seen"]
    assert sorted(each["gpus"] for each in seen) == [[0], [1]]
    assert {(each["threads"], each["home"]) for each in seen} == {(1, str(Path.home()))}


def test_a_lost_worker_changes_nothing_and_training_goes_on_from_its_checkpoint(trained):
    assert trained["died"]
    assert [seen["epochs"] for seen in trained["broken"].summaries["seen"]] == [3, 3]
    np.testing.assert_array_equal(scores(trained["broken"]), scores(trained["unbroken"]))


def test_a_checkpoint_on_disk_serves_a_later_order(trained):
    assert [seen["epochs"] for seen in trained["resumed"].summaries["seen"]] == [0, 0]
    np.testing.assert_array_equal(scores(trained["resumed"]), scores(trained["unbroken"]))


def test_one_worker_of_a_team_trains_a_backbone_that_cannot_share_its_work(trained):
    alone = TrainingTask(SOURCE, "lightgbm", 0, []).run(DistributedContext())
    np.testing.assert_allclose(scores(trained["trees"]), scores(alone), atol=1e-6)


def test_a_workers_error_reaches_the_caller_and_frees_the_cluster(trained):
    assert "diverged" in str(trained["diverging"])
    until(lambda: ray.available_resources().get("GPU") == 2)


def test_every_socket_is_on_loopback_while_a_team_trains(trained):
    assert {host.is_loopback for host in trained["hosts after unbroken"]} == {True}


def test_ray_predicts_what_local_does_although_an_actor_is_killed(
    job, local, tmp_path, monkeypatch
):
    record, receipts, actors = RunRecorder.record, [], set()

    def watched(feed, receipt):
        record(feed, receipt)
        receipts.append((feed.run.key, receipt.checkpoint.number))
        if receipt.checkpoint.number == 5:
            actors.update(titled(family(), "AdapterActor"))
            if feed.run.method["name"] == "ot3a" and feed.run.seed == 0:
                assert actors
                kill(actors)

    monkeypatch.setattr(RunRecorder, "record", watched)
    spec = Spec.parse(job | {"methods": ["source", "ot3a"], "seeds": [0, 1]})
    results = run_spec(spec, tmp_path, connect=ray_executor)
    assert len(results) == 4
    assert_same_predictions(tmp_path, local)
    for run in results["run"]:
        assert [number for key, number in receipts if key == run] == list(range(1, 44))


def test_small_models_share_a_gpu():
    assert capacity(Needs(gpus=0.25)) == capacity(Needs()) == 2
    assert Needs(gpus=0.25).places({"CPU": 48, "GPU": 4}) == 16
    assert Needs(gpus=0.4).places({"CPU": 48, "GPU": 4}) == 8
    assert Needs(threads=4, gpus=0.25).places({"CPU": 8, "GPU": 1}) == 2


@pytest.mark.parametrize("asked", [{"gpus": 3}, {"gpus": 1, "workers": 3}, {"threads": 3}])
def test_what_can_never_be_placed_is_refused(job, tmp_path, asked):
    with pytest.raises(TabtideError, match="at most 2 CPUs and 2 GPUs"):
        run_spec(Spec.parse(job | asked), tmp_path, connect=ray_executor)
