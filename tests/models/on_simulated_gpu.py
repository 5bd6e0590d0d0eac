"""Tests that need the simulated GPU. test_devices.py runs them, in a process of their own."""

import numpy as np
import pandas as pd
import pytest
import torch

import simulated_gpu
import tabtide
from tables import make_table
from tabtide.data.source import Source
from tabtide.methods import METHODS
from tabtide.models import training_loop
from tabtide.models.distributed import DistributedContext
from tabtide.training import TrainingTask

simulated_gpu.install()
# Every operation on this device is slow, and two steps show where the tensors are.
training_loop.MIN_EPOCH_STEPS = 2
training_loop.MIN_MASKED_VALIDATION_ROWS = 1

GPU = simulated_gpu.NAME
SOURCE = make_table(300)
TARGET = make_table(128, prior=(0.4, 0.6), shift=0.5, seed=1).drop(columns="y")
BRIEF = {"epochs": 1, "batch_size": 32}
NETWORKS = "ensemble tabtransformer ft_transformer tabm tabnet tabr switchtab tangos"


def assert_same_scores(found, expected):
    np.testing.assert_allclose(found["p_yes"], expected["p_yes"], atol=1e-4)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folder of an MLP that was trained on the GPU, and prepared for every method."""
    folder = tmp_path_factory.mktemp("model")
    model = tabtide.train(SOURCE, "y", "mlp", width=8, prepare=list(METHODS), **BRIEF)
    assert model.backbone.device.type == GPU
    model.save(folder)
    return folder


@pytest.mark.parametrize("backbone", NETWORKS.split())
def test_a_network_trains_on_the_gpu_and_predicts_alike_on_the_cpu(backbone, tmp_path):
    source = Source.fit(SOURCE[:64], SOURCE[64:96], "y")
    training = TrainingTask(source, {"name": backbone, **BRIEF}, 0, [])
    model = training.run(DistributedContext(device=f"{GPU}:0"))
    assert model.backbone.device.type == GPU
    model.save(tmp_path)
    on_cpu = tabtide.load(tmp_path, device="cpu")
    assert on_cpu.backbone.device.type == "cpu"
    assert_same_scores(model.predict(TARGET), on_cpu.predict(TARGET))


@pytest.mark.parametrize("method", list(METHODS))
def test_an_adapter_is_saved_and_goes_on_on_the_gpu_as_on_the_cpu(saved, method, tmp_path):
    second_days = []
    for device in ("cuda", "cpu"):
        adapter = tabtide.adapt(tabtide.load(saved, device=device), method)
        adapter.step(TARGET[:64])
        adapter.save(tmp_path / device)
        second_days.append(tabtide.load(tmp_path / device, device=device).step(TARGET[64:]))
    assert_same_scores(*second_days)


def test_the_second_day_of_a_state_folder_runs_on_the_gpu(cli, saved):
    TARGET[:64].to_csv("monday.csv", index=False)
    TARGET[64:].to_csv("tuesday.csv", index=False)
    for device in ("cuda", "cpu"):
        options = ["--method", "tent", "--state", f"{device}-state", "--device", device]
        for day in ("monday.csv", "tuesday.csv"):
            cli("predict", saved, day, "--out", f"{device}-{day}", *options)
    assert_same_scores(pd.read_csv("cuda-tuesday.csv"), pd.read_csv("cpu-tuesday.csv"))


def test_a_users_module_stays_where_it_is_unless_a_device_is_named(tmp_path):
    module = torch.nn.Linear(2, 2)
    tabtide.wrap(module, (SOURCE[["age", "noise"]], SOURCE["y"]), check=False).save(tmp_path)
    assert tabtide.load(tmp_path, module).backbone.device.type == "cpu"
    moved = tabtide.load(tmp_path, module, device="cuda")
    assert (moved.backbone.device.type, module.weight.device.type) == (GPU, "cpu")
    assert_same_scores(moved.predict(TARGET), tabtide.load(tmp_path, module).predict(TARGET))


def test_atllm_trains_and_predicts_on_the_gpu(tiny_llm, tmp_path):
    source = Source.fit(SOURCE[:64], SOURCE[64:96], "y")
    settings = {"name": "atllm", **tiny_llm, "epochs": 1, "epoch_steps": 2}
    model = TrainingTask(source, settings, 0, []).run(DistributedContext(device=f"{GPU}:0"))
    assert model.backbone.scorer.network.device.type == GPU
    model.save(tmp_path)
    assert_same_scores(model.predict(TARGET), tabtide.load(tmp_path, device="cpu").predict(TARGET))


def test_the_device_refuses_what_cuda_would():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device=GPU) + torch.ones(2)
    with pytest.raises(TypeError, match="no NumPy array"):
        np.asarray(torch.ones(2, device=GPU))
