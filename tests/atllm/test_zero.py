"""DeepSpeed under Ray Train, with two real workers."""

import os
import signal
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from tables import make_table
from tabtide.data.source import Source
from tabtide.models.distributed import DistributedContext
from tabtide.training import TrainingTask

pytestmark = pytest.mark.ray

EPOCHS = 3
TEST = make_table(40, seed=2).drop(columns=["y", "noise"])
VARIANTS = {
    "zero-2": {"zero": 2},
    "zero-3": {"zero": 3},
    "every weight, offloaded": {"zero": 3, "lora_rank": 0, "offload": True, "recompute": True},
    "bf16": {"zero": 2, "precision": "bf16"},
}


def training(tiny_llm, variant):
    source = Source.fit(make_table(200), make_table(32, seed=1), "y")
    steps = {"epochs": EPOCHS, "epoch_steps": 4, "batch_size": 24, "lr": 3e-3}
    return TrainingTask(source, {"name": "atllm", **tiny_llm, **steps, **VARIANTS[variant]}, 0, [])


def with_a_loss(plain, diary):
    """The same fitting, whose second worker is killed once, at the end of the second epoch."""

    # Defined here, so that Ray sends the class itself to the workers, which cannot import tests.
    @dataclass(frozen=True)
    class Unlucky(TrainingTask):
        def run(self, distributed):
            def wants_checkpoint():
                if distributed.rank == 1:
                    with diary.open("a") as file:
                        print(os.getpid(), file=file)
                    if len(diary.read_text().split()) == 2:
                        os.kill(os.getpid(), signal.SIGKILL)
                return True

            distributed.wants_checkpoint = wants_checkpoint
            return super().run(distributed)

    return Unlucky(**vars(plain))


@pytest.fixture(scope="module")
def diaries(tmp_path_factory):
    return {stage: tmp_path_factory.mktemp(stage) / "epochs" for stage in ("zero-2", "zero-3")}


@pytest.fixture(scope="module")
def trained(tiny_llm, diaries, private_ray):
    """Every model of these tests, from one team, since workers are slow to start."""
    pytest.importorskip("deepspeed")
    from tabtide.cluster.executor import RayExecutor
    from tabtide.cluster.resources import Needs

    orders = {variant: training(tiny_llm, variant) for variant in VARIANTS}
    orders |= {f"{name}, killed": with_a_loss(orders[name], path) for name, path in diaries.items()}
    return dict(RayExecutor(Needs(), workers=2).train(orders.items()))


@pytest.mark.parametrize("variant", VARIANTS)
def test_two_workers_learn_what_one_does(tiny_llm, trained, variant):
    distributed, alone = trained[variant], training(tiny_llm, variant).run(DistributedContext())
    losses, tolerance = distributed.backbone.losses, 0.05 if variant == "bf16" else 1e-3
    assert losses["train"][-1] < 0.9 * losses["train"][0]
    for kind, expected in alone.backbone.losses.items():
        np.testing.assert_allclose(losses[kind], expected, rtol=tolerance)
    np.testing.assert_allclose(
        distributed.predict(TEST).p_yes, alone.predict(TEST).p_yes, atol=tolerance
    )


@pytest.mark.parametrize("stage", ["zero-2", "zero-3"])
def test_a_killed_worker_resumes_to_the_same_loss(trained, diaries, stage):
    workers = diaries[stage].read_text().split()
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
