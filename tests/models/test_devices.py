"""The choice of a device, and where tensors are put, on a simulated GPU."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import simulated_gpu
import tabtide
from tables import make_table
from tabtide import TabtideError
from tabtide.models import BACKBONES, devices

MLP, TREES = BACKBONES.create("mlp"), BACKBONES.create("lightgbm")


def pretend(monkeypatch, count, available, built=True):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)


@pytest.mark.parametrize(
    "backbone, requested, expected",
    [
        (MLP, None, "cuda:0"),
        (MLP, "cpu", "cpu"),
        (MLP, "cuda", "cuda:0"),
        (MLP, torch.device("cuda", 1), "cuda:1"),
        (TREES, None, "cpu"),
    ],
)
def test_the_choice_on_a_machine_with_two_gpus(monkeypatch, backbone, requested, expected):
    pretend(monkeypatch, 2, True)
    assert devices.choose_device(backbone, requested) == expected


@pytest.mark.parametrize(
    "machine, backbone, requested, cause",
    [
        ((0, False, False), "mlp", "cuda", "built without CUDA"),
        ((0, False), "mlp", "cuda", "finds no GPU"),
        ((1, False), "mlp", "cuda", "driver is probably older"),
        ((2, True), "mlp", "cuda:2", "sees 2 GPUs"),
        ((2, True), "lightgbm", "cuda", "LightGBM, runs on the CPU only"),
        ((2, True), "mlp", "gpu", "must be 'cpu', 'cuda' or 'cuda:N'"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_refused(monkeypatch, machine, backbone, requested, cause):
    pretend(monkeypatch, *machine)
    with pytest.raises(TabtideError, match=cause):
        tabtide.train(make_table(100), "y", backbone, device=requested)


def test_with_a_driver_that_is_too_old_everything_runs_on_the_cpu(monkeypatch, tmp_path):
    pretend(monkeypatch, 1, False)
    tabtide.train(make_table(200), "y", "mlp", width=4, epochs=1).save(tmp_path)
    assert tabtide.load(tmp_path).backbone.device.type == "cpu"


def test_a_jobs_gpus_are_refused_if_they_would_stand_idle(monkeypatch):
    devices.check_gpus(0.25, [TREES, MLP])
    with pytest.raises(TabtideError, match="CPU only"):
        devices.check_gpus(1, [TREES])
    with pytest.raises(TabtideError, match="gpus=1 and workers=2"):
        devices.check_gpus(2, [MLP])
    pretend(monkeypatch, 0, False)
    with pytest.raises(TabtideError, match="finds no GPU"):
        devices.worker_device(MLP, gpus=1)


@pytest.mark.skipif(not simulated_gpu.SUPPORTED, reason="this torch cannot simulate a device")
def test_placement_on_a_simulated_gpu():
    checks = Path(__file__).with_name("on_simulated_gpu.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", checks]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
