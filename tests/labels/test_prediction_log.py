"""How a label finds its row, and what the log and the window keep."""

import numpy as np
import pandas as pd
import pytest

from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.labels import prediction_log
from tabtide.labels.feedback import LabelWindow
from tabtide.labels.keys import cell_keys
from tabtide.labels.prediction_log import PredictionLog
from tabtide.models.output import Output

SCHEMA = Schema.fit(pd.DataFrame({"x": np.linspace(0, 1, 50) ** 2}))


def rows_of(values):
    return Rows(SCHEMA, np.array(values, dtype=float)[:, None])


def output_of(value, rows):
    return Output(np.full((rows, 1), float(value)))


def serve(log, values, prediction, ids=None):
    log.record(rows_of(values), ids, output_of(prediction, len(values)))


def join(log, values, labels, ids=None):
    rows = rows_of(values)
    labels = np.array(labels, dtype=float)
    return log.join(rows, ids, labels, rows, lambda: output_of(-1, len(rows)), outputs=1)


@pytest.fixture
def log():
    """A log that has had its first label."""
    log = PredictionLog()
    join(log, [-5], [0])
    return log


def test_keys_ignore_the_last_digit_and_the_spelling_of_zero_and_nan():
    cells = np.array([[0.1 + 0.2, 0.0, np.nan]])
    assert cell_keys(cells) == cell_keys(np.array([[0.3, -0.0, -np.nan]]))
    assert cell_keys(cells) != cell_keys(np.array([[0.3000001, 0.0, np.nan]]))
    assert cell_keys(np.array([[1.0, 2.0]])) != cell_keys(np.array([[2.0, 1.0]]))


def test_nothing_is_logged_before_ids_or_labels():
    log = PredictionLog()
    serve(log, [1, 2], prediction=7)
    assert log.state_dict()["entries"] == {}
    serve(log, [3], prediction=7, ids=np.array([30]))
    assert len(log.state_dict()["entries"]["keys"]) == 1


def test_a_label_gets_what_was_served_for_its_row(log):
    serve(log, [1, 2], prediction=10)
    serve(log, [3], prediction=20)
    feedback = join(log, [3, 99, 1], [0, 0, 0])
    assert feedback.served["scores"][:, 0].tolist() == [20, -1, 10]
    assert feedback.logged.tolist() == [True, False, True]
    assert feedback.positions[0] > feedback.positions[2]


def test_the_last_label_of_an_id_counts():
    log = PredictionLog()
    serve(log, [1, 1], prediction=10, ids=np.array([7, 8]))
    feedback = join(log, [1, 1, 1], [0, 1, 2], ids=np.array([7, 8, 7]))
    assert sorted(feedback.labels) == [1, 2]


def test_equal_rows_are_told_from_a_repeat(log):
    window = LabelWindow(100)
    serve(log, [1, 1], prediction=10)
    assert window.add(join(log, [1, 1], [0, 1]), {}) == (2, 0)
    assert window.add(join(log, [1, 1], [0, 1]), {}) == (0, 0)
    assert window.add(join(log, [1, 1], [0, 2]), {}) == (0, 1)
    serve(log, [1], prediction=10)
    assert window.add(join(log, [1], [1]), {}) == (1, 0)
    assert len(window) == 3


def test_the_window_keeps_the_latest_rows_whenever_their_labels_come(log):
    window = LabelWindow(10)
    serve(log, range(40), prediction=0)
    for start in (20, 30, 0, 10):
        values = np.arange(start, start + 10)
        window.add(join(log, values, values), {})
    assert window["labels"][window.in_order()].tolist() == list(range(30, 40))


def test_a_full_log_keeps_the_latest_rows_and_a_sample_of_the_old(log, monkeypatch):
    monkeypatch.setattr(prediction_log, "MAX_ROWS", 2000)
    for start in range(0, 20_000, 500):
        serve(log, range(start, start + 500), prediction=start)
    assert len(log.state_dict()["entries"]["keys"]) <= 2000
    assert join(log, range(19_900, 20_000), np.zeros(100)).logged.all()
    assert 3 < join(log, range(1000), np.zeros(1000)).logged.sum() < 100
