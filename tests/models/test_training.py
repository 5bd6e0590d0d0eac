import numpy as np
import pandas as pd
import pytest
import torch

import tabtide
from keeper import Keeper
from tables import make_table
from tabtide.data.source import Source
from tabtide.models.backbones.mlp import MLP
from tabtide.models.distributed import DistributedContext
from tabtide.storage import serialisation


@pytest.fixture(scope="module")
def source():
    return Source.fit(make_table(1200), make_table(300, seed=1), "y")


def fit(source, distributed, **settings):
    backbone = MLP(**{"width": 16, "epochs": 4} | settings)
    backbone.fit(source, 0, distributed)
    return backbone.outputs(source.validation.rows)


def test_a_resumed_run_repeats_an_unbroken_one(source):
    unbroken = fit(source, first := Keeper(), dropout=0.1)
    resumed = fit(source, second := Keeper(kept=first.kept[:2]), dropout=0.1)
    assert second.kept == first.kept
    np.testing.assert_array_equal(resumed, unbroken)


def test_the_best_epoch_is_kept_and_patience_ends_the_run(source):
    settings = {"width": 128, "epochs": 100, "patience": 3, "masking": False, "averaging": 0}
    logits = fit(source, distributed := Keeper(), **settings)
    state = serialisation.unpack(distributed.kept[-1])
    loss = torch.nn.functional.cross_entropy(
        torch.from_numpy(logits), torch.from_numpy(source.validation.labels)
    )
    assert state["epochs_without_improvement"] == 3 and state["epoch"] < 100
    assert loss.item() == pytest.approx(state["best_loss"], rel=1e-5)


def test_workers_take_disjoint_shares_of_a_batch_of_512(source):
    seen = []

    class Spy(MLP):
        def loss(self, network, rows, labels):
            seen.append(set(rows.cells[:, 0]))
            return super().loss(network, rows, labels)

    for rank in range(2):
        Spy(width=4, epochs=1, masking=False).fit(source, 0, DistributedContext(rank=rank, size=2))
    steps = len(seen) // 2
    assert {len(a | b) for a, b in zip(seen[:steps], seen[steps:], strict=True)} == {512}
    assert {len(share) for share in seen} == {256}


def test_training_leaves_the_callers_table_and_random_state_alone():
    frame, state = make_table(300), torch.get_rng_state()
    tabtide.train(frame, "y", "mlp", width=8, epochs=1)
    pd.testing.assert_frame_equal(frame, make_table(300))
    assert torch.equal(torch.get_rng_state(), state)


def test_divergence_is_an_error(source):
    with pytest.raises(tabtide.TabtideError, match="diverged"):
        fit(source, DistributedContext(), lr=1e30, epochs=2)
