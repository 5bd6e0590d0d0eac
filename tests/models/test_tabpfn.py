"""Both TabPFNs, on tiny checkpoints with random weights: the wiring, and not the accuracy."""

import socket

import numpy as np
import pandas as pd
import pytest

import tabtide
import tiny_pfn
from tables import make_table
from tabtide.data.source import Source
from tabtide.models.distributed import DistributedContext
from tabtide.training import TrainingTask

CHECKPOINTS = {"tabpfn": tiny_pfn.first, "tabpfn_v2": tiny_pfn.second}


@pytest.fixture(autouse=True)
def no_connection(monkeypatch):
    def refuse(*arguments, **_):
        pytest.fail(f"TabPFN tried to reach {arguments}")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


def fit(name, settings, prior=(0.5, 0.3, 0.2), drop=()):
    source = Source.fit(make_table(60, prior), make_table(20, prior, seed=1), "y", drop=drop)
    return TrainingTask(source, {"name": name, **settings}, 0, ()).run(DistributedContext())


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_an_absent_column_leaves_the_context_too(name, tmp_path):
    settings, rows = CHECKPOINTS[name](tmp_path), make_table(10, seed=2)
    fewer = rows.drop(columns="age")
    model = fit(name, settings)
    retrained = fit(name, settings, drop=["age"]).predict(fewer)
    pd.testing.assert_frame_equal(model.predict(fewer), retrained)
    assert not model.predict(rows).equals(retrained)
    assert not fit(name, settings | {"masking": False}).predict(fewer).equals(retrained)


def test_the_second_predicts_quantities(tmp_path):
    model = fit("tabpfn_v2", tiny_pfn.second(tmp_path), prior=None)
    assert np.abs(model.predict(make_table(10, None))["prediction"] - 100).max() < 80


def test_the_second_asks_the_hub_for_its_makers_file(tmp_path, monkeypatch):
    settings, asked = tiny_pfn.second(tmp_path), []

    def download(*names):
        asked.append(names)
        return settings["weights"]

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert len(fit("tabpfn_v2", {"members": 1}).predict(make_table(5))) == 5
    assert set(asked) == {("Prior-Labs/TabPFN-v2-clf", "tabpfn-v2-classifier.ckpt")}


def test_a_refused_download_skips_the_model(monkeypatch):
    def download(*_):
        raise OSError

    pytest.importorskip("tabpfn")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(tabtide.UnsupportedError, match="weights="):
        fit("tabpfn_v2", {})


def test_the_first_says_what_it_cannot_do(tmp_path):
    settings = tiny_pfn.first(tmp_path)
    with pytest.raises(tabtide.UnsupportedError, match="needs weights="):
        fit("tabpfn", {})
    with pytest.raises(tabtide.UnsupportedError, match="regression"):
        fit("tabpfn", settings, prior=None)
    with pytest.raises(tabtide.UnsupportedError, match="at most 10 classes"):
        tabtide.train(make_table(120).assign(y=np.arange(120) % 12), "y", "tabpfn", **settings)
