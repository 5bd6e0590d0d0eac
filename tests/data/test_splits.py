"""The choice of validation rows, and the orders in which rows are played."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from tabtide import TabtideError
from tabtide.data.splits import split_validation
from tabtide.data.stream_orders import stream_order

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": rng.normal(size=500),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.choice(100, 500), "D"),
        "year": rng.integers(2015, 2025, 500),
        "patient": rng.choice(60, 500),
        "y": rng.choice(2, 500),
    }
)


def test_random_validation_rows_follow_the_seed():
    first, again, other = (split_validation(FRAME, "y", seed=seed)[1].index for seed in (0, 0, 1))
    assert len(first) == 100
    assert first.equals(again)
    assert not first.equals(other)


@pytest.mark.parametrize("ids", [0, range(1500), [f"row-{i}" for i in range(1500)]])
def test_copies_of_a_row_stay_on_one_side_whatever_their_ids(ids):
    train, validation = split_validation(pd.concat([FRAME] * 3).assign(key=ids), "y")
    assert not set(train["x"]) & set(validation["x"])


@pytest.mark.parametrize("column", ["day", "year", "written"])
def test_a_time_column_holds_out_the_latest_rows(column):
    frame = FRAME.assign(written=FRAME["day"].dt.strftime("%d/%m/%Y"))
    train, validation = split_validation(frame, "y", column)
    time = "year" if column == "year" else "day"
    assert train[time].max() < validation[time].min()
    assert 75 <= len(validation) <= 125


def test_a_group_column_holds_out_whole_groups():
    train, validation = split_validation(FRAME, "y", "patient")
    assert not set(train["patient"]) & set(validation["patient"])
    assert validation["patient"].min() < train["patient"].max()


def test_a_given_table_is_the_validation_table():
    train, validation = split_validation(FRAME, "y", FRAME[:7])
    assert (len(train), len(validation)) == (500, 7)


def test_training_sees_every_class():
    frame = FRAME.assign(y=FRAME["y"].mask(FRAME.index < 20, FRAME.index.to_numpy() + 2))
    assert split_validation(frame, "y")[0]["y"].nunique() == 22


def test_one_group_cannot_be_divided():
    with pytest.raises(TabtideError, match="cannot be divided by 'patient'"):
        split_validation(FRAME.assign(patient=1), "y", "patient")


LABELS, DOMAINS = rng.choice(2, 5000), rng.choice(["b", "c", "a"], 5000)


@pytest.mark.parametrize("stream", ["shuffled", "file", "runs", "domains"])
def test_a_stream_plays_each_row_once_in_an_order_that_follows_the_seed(stream):
    first, again, other = (stream_order(stream, LABELS, DOMAINS, seed) for seed in (0, 0, 1))
    assert sorted(first) == list(range(5000))
    assert (first == again).all()
    assert (first == other).all() == (first == np.arange(5000)).all() == (stream == "file")


@pytest.mark.parametrize("labels", [LABELS, LABELS + rng.random(5000) / 10])
def test_the_labels_swing_in_runs_and_not_in_a_shuffled_stream(labels):
    def swing(stream):
        return labels[stream_order(stream, labels, DOMAINS, 0)].reshape(10, -1).mean(axis=1).std()

    assert swing("shuffled") < 0.05 < 0.1 < swing("runs")


def test_domains_come_in_turn_as_the_table_first_shows_them():
    played = DOMAINS[stream_order("domains", LABELS, DOMAINS, 0)]
    assert (played[1:] != played[:-1]).sum() == 2
    assert pd.unique(played).tolist() == pd.unique(DOMAINS).tolist()


@pytest.mark.parametrize("spell", [Decimal, "${:,.2f}".format, pd.Timedelta])
def test_amounts_in_any_type_are_not_taken_for_classes(spell):
    amounts = FRAME.assign(y=[spell(1000 + 7 * i) for i in range(len(FRAME))])
    assert len(split_validation(amounts, "y")[1]) == 100
