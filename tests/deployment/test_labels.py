"""Late labels in a deployment."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import tabtide
from bookings import linear_model, month
from tabtide import TabtideError


def flipped(rows):
    return rows.assign(y=rows["y"].map({"yes": "no", "no": "yes"}))


@pytest.mark.parametrize("prior", [(0.4, 0.6), None])
def test_labels_by_id_teach_what_whole_rows_teach_an_adapter(deploy, prior):
    model = linear_model(prior)
    live, adapter = deploy(model=model, id="id"), tabtide.adapt(model)
    rows, ids = month(1, 400, prior, shift=1), np.arange(400)
    encoded, _ = adapter.encode(rows)
    live.step(rows)
    adapter.advance(encoded, ids)
    live.learn(rows[["id", "y"]].sample(frac=1, random_state=0))
    adapter.learn_rows(encoded, rows["y"], ids)
    later = month(2, 400, prior, shift=1)
    assert_frame_equal(live.step(later), adapter.step(later), atol=1e-5)


def test_labels_may_be_partial_repeated_corrected_or_early(deploy):
    live, rows = deploy(id="id"), month(1)
    live.step(rows[:200])
    labels = rows[["id", "y"]]
    assert live.learn(labels.assign(y=labels["y"].where(labels.index < 50)))["new"] == 50
    assert live.learn(labels[:50]) == {
        "new": 0, "corrected": 0, "repeated": 50, "learnt": 0, "waiting": 0,
    }  # fmt: skip
    assert live.learn(pd.concat([flipped(labels[:10]), labels[10:]])) == {
        "new": 250, "corrected": 10, "repeated": 40, "learnt": 160, "waiting": 100,
    }  # fmt: skip
    live.step(rows)
    assert live.learn(labels[:0])["learnt"] == 100
    assert live.history()["labelled"].tolist() == [200, 100]


def test_no_prediction_depends_on_its_own_label_or_on_one_that_had_not_come(deploy):
    outputs = []
    for name, change in {"true": lambda rows: rows, "flipped": flipped}.items():
        live = deploy(name, id="id")
        live.step(month(1))
        live.learn(month(1))
        live.learn(change(month(2)))  # ahead of their rows
        first = live.step(change(month(2)))
        live.learn(change(month(2)))
        outputs.append(pd.concat([first, live.step(month(2))]))
    assert_frame_equal(*outputs)


def test_without_ids_labels_need_their_rows(deploy, linear):
    live, adapter = deploy(), tabtide.adapt(linear)
    for each in (live, adapter):
        each.step(month(1))
        each.learn(flipped(month(1)))
    assert live.learn(flipped(month(1)))["repeated"] == 300
    assert_frame_equal(live.step(month(2)), adapter.step(month(2)))
    with pytest.raises(TabtideError, match="--id"):
        live.learn(month(1)[["id", "y"]])


def test_bad_labels_are_refused_whole(deploy):
    live = deploy(id="id")
    live.step(month(1))
    with pytest.raises(TabtideError, match="id column"):
        live.learn(month(1).drop(columns="id"))
    with pytest.raises(TabtideError, match="not the classes"):
        live.learn(month(1).assign(y=month(1)["colour"]))
    assert live.history()["labelled"].tolist() == [0]
    assert list(live.step(month(2))) == ["prediction", "p_no", "p_yes"]


def test_old_rows_lose_their_features_and_are_still_scored(deploy, monkeypatch):
    monkeypatch.setattr("tabtide.deployment.served_rows.KEPT_FEATURE_ROWS", 50)
    monkeypatch.setattr("tabtide.deployment.database.UNDO_DEPTH", 1)
    live = deploy(id="id")
    for number in (1, 2):
        live.step(month(number))
    assert live.learn(month(1))["learnt"] == 50
    assert live.history()["labelled"].tolist() == [300, 0]
