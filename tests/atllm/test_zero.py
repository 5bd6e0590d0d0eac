"""DeepSpeed under Ray Train, with two real workers."""

import os
import signal
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import ray

import tabtide
from tables import make_table
from tabtide.data.source import Source
from tabtide.models.distributed import DistributedContext
from tabtide.training import TrainingTask

pytestmark = pytest.mark.ray
ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import tests

EPOCHS = 3
TEST = make_table(40, seed=2).drop(columns=["y", "noise"])
VARIANTS = {
    "zero-2": {"zero": 2},
    "zero-3": {"zero": 3},
    "every weight, offloaded": {"zero": 3, "lora_rank": 0, "offload": True, "recompute": True},
    "bf16": {"zero": 2, "precision": "bf16"},
}
KILLED = {"zero-2, killed": "zero-2", "zero-3, killed": "zero-3"}


def training(tiny_llm, variant):
    source = Source.fit(make_table(200), make_table(32, seed=1), "y")
    steps = {"epochs": EPOCHS, "epoch_steps": 4, "batch_size": 24, "lr": 3e-3}
    return TrainingTask(source, {"name": "atllm", **tiny_llm, **steps, **VARIANTS[variant]}, 0, [])


@dataclass(frozen=True)
class AllVariants(TrainingTask):
    """Trains several models in one run, since workers are slow to start, and saves them.

    For a name in `KILLED`, the second worker is killed once, at the end of the second epoch.
    """

    trainings: dict = field(default_factory=dict)
    folder: Path | None = None

    def run(self, distributed):
        import ray.train

        for number, (name, training) in enumerate(self.trainings.items()):
            if (self.folder / name).exists():
                continue
            log = self.folder / f"{name}.log"

            def checkpoint(state, epoch, loss, log=log, earlier_epochs=number * EPOCHS):
                if distributed.rank == 1:
                    with log.open("a") as file:
                        print(os.getpid(), file=file)
                    if len(log.read_text().split()) == 2:
                        os.kill(os.getpid(), signal.SIGKILL)
                distributed.checkpoint(state, earlier_epochs + epoch, loss)
                ray.train.get_all_reported_checkpoints()  # waits until Ray has recorded this one

            context = replace(distributed)
            context.wants_checkpoint = lambda name=name: name in KILLED
            context.checkpoint = checkpoint
            if not log.exists():
                context.restore = lambda: None  # the run's last checkpoint is another model's
            model = training.run(context)
            if distributed.rank == 0:
                model.save(self.folder / name)
        return model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def trained(tiny_llm, folder, private_ray):
    """Every model of these tests, by its name."""
    pytest.importorskip("deepspeed")
    from tabtide.cluster.training import train_on_ray

    trainings = {variant: training(tiny_llm, variant) for variant in VARIANTS}
    trainings |= {name: trainings[variant] for name, variant in KILLED.items()}
    train_on_ray(AllVariants(**vars(trainings["zero-2"]), trainings=trainings, folder=folder), 2)
    return {name: tabtide.load(folder / name) for name in trainings}


@pytest.mark.parametrize("variant", VARIANTS)
def test_two_workers_learn_what_one_does(tiny_llm, trained, variant):
    distributed = trained[variant]
    alone = training(tiny_llm, variant).run(DistributedContext())
    losses = distributed.backbone.losses
    tolerance = 0.05 if variant == "bf16" else 1e-3
    assert losses["train"][-1] < 0.9 * losses["train"][0]
    for kind, expected in alone.backbone.losses.items():
        np.testing.assert_allclose(losses[kind], expected, rtol=tolerance)
    np.testing.assert_allclose(
        distributed.predict(TEST).p_yes, alone.predict(TEST).p_yes, atol=tolerance
    )


@pytest.mark.parametrize("stage", ["zero-2", "zero-3"])
def test_a_killed_worker_resumes_to_the_same_loss(trained, folder, stage):
    workers = (folder / f"{stage}, killed.log").read_text().split()
    assert len(set(workers)) == 2
    assert len(workers) == EPOCHS + 1, "only the epoch that was lost is run again"
    resumed, unbroken = trained[f"{stage}, killed"], trained[stage]
    for kind, expected in unbroken.backbone.losses.items():
        np.testing.assert_allclose(resumed.backbone.losses[kind], expected, rtol=1e-6)
    pd.testing.assert_frame_equal(resumed.predict(TEST), unbroken.predict(TEST), atol=1e-6)


def test_an_exported_adapter_predicts_without_deepspeed_or_ray(trained, tmp_path):
    TEST.to_parquet(tmp_path / "rows.parquet")
    for stage in ("zero-2", "zero-3"):
        trained[stage].save(tmp_path / stage)
    script = """
import sys
sys.modules["deepspeed"] = sys.modules["ray"] = None
import pandas, tabtide
for stage in ("zero-2", "zero-3"):
    tabtide.load(stage).predict(pandas.read_parquet("rows.parquet")).to_parquet(stage + ".parquet")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for stage in ("zero-2", "zero-3"):
        elsewhere = pd.read_parquet(tmp_path / f"{stage}.parquet")
        pd.testing.assert_frame_equal(elsewhere, trained[stage].predict(TEST), atol=1e-6)
