"""Requests in batches, as the server hands them to a deployment. Nothing here starts Ray."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import tabtide
from bookings import month
from tabtide.deployment.requests import PredictRequest, RequestHandler


def records(number, rows, **changes):
    return month(number, rows).drop(columns="y").assign(**changes).to_dict("records")


def singly(rows):
    return [PredictRequest([record]) for record in rows]


@pytest.fixture
def handler(linear, tmp_path):
    return lambda **asked: RequestHandler(linear, tmp_path / "served", asked)


def test_requests_are_answered_as_one_batch(handler, linear):
    rows = records(1, 40)
    answers = handler().predict([PredictRequest(rows[:30]), *singly(rows[30:])])
    assert [len(answer) for answer in answers] == [30] + [1] * 10
    served = pd.DataFrame([record for answer in answers for record in answer])
    assert_frame_equal(served, tabtide.adapt(linear).step(rows), check_dtype=False)


def test_a_bad_request_fails_alone_and_is_not_learnt(handler):
    server, rows = handler(id="id"), records(1, 6)
    rows[1]["age"], rows[3]["noise"] = "old", [1, 2]
    del rows[4]["id"], rows[5]["noise"]
    answers = server.predict(singly(rows))
    assert "column 'age', row 0: 'old' is not a number" in str(answers[1])
    assert "column 'noise'" in str(answers[3])
    assert "id column" in str(answers[4])
    assert ["absent" in answers[at][0] for at in (0, 2, 5)] == [False, False, True]
    assert server.deployment.history()["rows"].tolist() == [3]


def test_a_request_on_which_the_model_fails_does_not_fail_the_others(handler, linear, monkeypatch):
    outputs = linear.backbone.outputs

    def fail_on_one_value(rows):
        if (rows.cells == 33).any():
            raise RuntimeError("the estimator's own")
        return outputs(rows)

    server, rows = handler(), records(1, 5)
    server.predict(singly(records(2, 1)))
    monkeypatch.setattr(linear.backbone, "outputs", fail_on_one_value)
    rows[2]["age"] = 33
    failed = [isinstance(answer, RuntimeError) for answer in server.predict(singly(rows))]
    assert failed == [False, False, True, False, False]
    assert server.deployment.history()["rows"].tolist() == [5]


def test_a_retry_is_not_learnt_twice_but_an_equal_row_is_a_row(handler):
    row = records(1, 1)
    keyed = PredictRequest(row, "first")
    first, at_once, unkeyed, _ = handler().predict([keyed, keyed, *singly(row + row)])
    restarted = handler()
    later, misused = restarted.predict([keyed, PredictRequest(records(2, 1), "first")])
    assert first == at_once == later == unkeyed
    assert "used for other records" in str(misused)
    assert restarted.deployment.history()["rows"].tolist() == [3]


def test_long_ids_stay_apart_beside_an_empty_one(handler):
    rows = records(1, 3)
    rows[0]["id"], rows[1]["id"], rows[2]["id"] = 2**60, 2**60 + 1, 0.5
    server = handler(id="id")
    server.predict(singly(rows))
    assert server.row_counts["new"] == 3


def test_a_new_owner_replays_the_journal_and_goes_on_the_same(linear, tmp_path, monkeypatch):
    monkeypatch.setattr("tabtide.deployment.requests.MAX_JOURNAL_BATCHES", 3)
    asked = {"id": "id", "by": "shop"}
    steady = RequestHandler(linear, tmp_path / "steady", asked)
    for number in range(1, 8):
        restarted = RequestHandler(linear, tmp_path / "restarted", asked)
        batch = [PredictRequest(records(number, 120))]
        assert restarted.predict(batch) == steady.predict(batch)
        if number == 2:
            labels = month(1, 120)[["id", "y"]].to_dict("records")
            assert restarted.learn(labels) == steady.learn(labels)
    assert steady.database.journal("")
    estimator = linear.backbone.estimator
    assert tabtide.load(tmp_path / "steady", estimator=estimator).rows_seen == 840
    assert steady.deployment.undo(2) == ["600 rows from requests", "120 labels from the request"]
    assert tabtide.load(tmp_path / "steady", estimator=estimator).rows_seen == 240
