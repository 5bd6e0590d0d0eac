"""What an adapter adds to any method: threads, decisions, further columns, and finite output."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import tabtide
from tables import make_table
from tabtide.errors import DivergedError
from tabtide.methods.method import Method
from tabtide.methods.source import Unadapted
from tabtide.models.output import Output


@pytest.mark.parametrize("method", ["auto", "ot3a"])
def test_eight_threads_on_one_adapter_take_turns(model, method, tmp_path):
    batch = make_table(96, (0.5, 0.5), seed=1)
    shared, alone = tabtide.adapt(model, method), tabtide.adapt(model, method)

    def work(_):
        for _ in range(6):
            shared.step(batch)
            shared.predict(batch)
        shared.save(tmp_path)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    for _ in range(48):
        alone.step(batch)
    reopened = tabtide.load(tmp_path)
    assert reopened.rows_seen == 48 * 96
    pd.testing.assert_frame_equal(reopened.step(batch), alone.step(batch), atol=1e-6)


def test_an_adapter_can_be_copied_and_pickled(model):
    adapter, batch = tabtide.adapt(model), make_table(64, seed=1)
    adapter.step(batch)
    for twin in (copy.deepcopy(adapter), pickle.loads(pickle.dumps(adapter))):
        pd.testing.assert_frame_equal(twin.predict(batch), adapter.predict(batch))


def test_a_baseline_takes_the_likeliest_class_unless_an_objective_is_named(model):
    batch = make_table(512, seed=1)
    plain = tabtide.adapt(model, "tent").step(batch)
    balanced = tabtide.adapt(model, "tent", "balanced_accuracy").step(batch)
    assert ((plain["prediction"] == "yes") == (plain["p_yes"] > 0.5)).all()
    assert balanced["p_yes"].equals(plain["p_yes"])
    assert (balanced["prediction"] == "yes").sum() > (plain["prediction"] == "yes").sum()


def test_a_method_that_defines_only_step_predicts_without_learning(model, monkeypatch):
    def step(self, rows):
        self.calls = getattr(self, "calls", 0) + 1
        return Output(self.model.scores(rows), columns={"calls": np.full(len(rows), self.calls)})

    monkeypatch.setattr(Unadapted, "step", step)
    monkeypatch.setattr(Unadapted, "infer", Method.infer)
    adapter, batch = tabtide.adapt(model, "source"), make_table(4)
    assert adapter.predict(batch)["calls"].tolist() == [1, 1, 1, 1]
    assert adapter.step(batch, batch_size=2)["calls"].tolist() == [1, 1, 2, 2]


def test_predictions_that_are_not_numbers_are_refused(model, monkeypatch):
    monkeypatch.setattr(model.backbone, "outputs", lambda rows: np.full((len(rows), 2), np.nan))
    adapter = tabtide.adapt(model, "prior")
    for call in (adapter.step, adapter.predict, model.predict):
        with pytest.raises(DivergedError, match="not numbers"):
            call(make_table(4))
