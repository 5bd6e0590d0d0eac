"""A user's own table as a task."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tables import make_table
from tabtide import TabtideError
from tabtide.data.tasks import SPLITS, TableTask, load_task

DAYS = pd.date_range("2024-01-01", periods=600)
TABLE = make_table(600).assign(
    row=range(600), day=DAYS.strftime("%d/%m/%Y"), region=["north", "south", "west"] * 200
)


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("shop.csv", index=False)


def load(**keys):
    return load_task(TableTask.parse({"table": "shop.csv", "target": "y", **keys}))


def rows(task, splits):
    return sorted(row for split in splits for row in task.splits[split]["row"])


def test_a_split_by_values():
    task = load(split={"column": "Region", "deploy": ["South", "west"]})
    assert rows(task, SPLITS[:3]) == list(range(0, 600, 3))
    assert [len(task.splits[split]) for split in SPLITS] == [160, 20, 20, 40, 360]
    assert "region" not in task.splits["train"].columns.str.lower()
    assert (task.domains["ood_test"] == TABLE["region"][task.splits["ood_test"]["row"]]).all()


def test_a_split_may_leave_values_out():
    task = load(split={"column": "region", "train": "west", "deploy": "north"})
    assert rows(task, SPLITS) == [row for row in range(600) if row % 3 != 1]


@pytest.mark.parametrize(("since", "first"), [("2024-12-31", 365), ("1 Feb 2024", 31), (None, 480)])
def test_a_split_by_time(since, first):
    task = load(split={"time": "day", "since": since})
    assert rows(task, SPLITS[3:]) == list(range(first, 600))


def test_the_rows_of_a_split_by_time_are_played_in_the_order_of_time():
    TABLE[::-1].to_csv("shop.csv", index=False)
    assert load(split={"time": "day"}).splits["ood_test"]["row"].is_monotonic_increasing


def test_a_split_as_two_files():
    later = TABLE[:100].assign(row=range(600, 700)).rename(columns={"y": "Y"})
    later.to_excel("later.xlsx", index=False)
    task = load(split={"file": "later.xlsx"})
    assert rows(task, SPLITS[:3]) == list(range(600))
    assert rows(task, SPLITS[3:]) == list(range(600, 700))


@pytest.mark.parametrize("file", ["v1.2", "v1.2.csv", "v1.2.CSV.gz", "v1.2.parquet"])
def test_a_task_is_named_by_its_file_without_the_ending(file):
    assert TableTask.parse({"table": file, "target": "y"}).label == "v1.2"


def test_with_no_split_a_fifth_is_scored():
    assert [len(part) for part in load().splits.values()] == [384, 96, 120]


def test_the_validation_rows_can_be_chosen():
    splits = load(split={"column": "region", "deploy": "west"}, validation="day").splits
    assert splits["train"]["row"].max() < splits["validation"]["row"].min()


def test_the_hash_follows_the_rows_and_the_settings_and_not_the_name():
    digest = load().digest
    assert load(name="other").digest == digest
    assert load(drop=["noise"]).digest != digest
    assert load(read={"dates": "month-first"}).digest != digest
    TABLE.assign(age=np.roll(TABLE["age"], 1)).to_csv("shop.csv", index=False)
    assert load().digest != digest


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"split": {"column": "region", "deploy": "sout"}}, "Did you mean 'south'"),
        ({"split": {"column": "regoin", "deploy": "south"}}, r"shop\.csv.*Did you mean 'region'"),
        ({"split": {"column": "region", "deploy": "west", "train": "west"}}, "in train and in"),
        ({"split": {"column": "Y", "deploy": "yes"}}, "cannot also define the split"),
        ({"split": {"column": "region"}}, "A split is"),
        ({"split": {"time": "day", "since": "2030-01-01"}}, "0 to deploy on"),
        ({"split": {"time": "day", "since": "03/04/2024"}}, "since.*2024-12-31"),
        ({"split": {"time": "income"}}, r"shop\.csv, column 'income', row \d+"),
        ({"categorial": ["age"]}, "Did you mean 'categorical'"),
        ({"read": {"encoding": "klingon"}}, "not an encoding"),
        ({"table": "gone.csv"}, "does not exist"),
    ],
)
def test_a_task_that_cannot_be_meant_is_refused(keys, message):
    with pytest.raises(TabtideError, match=message):
        load(**keys)


def test_a_spec_runs_every_stream_on_a_users_table(cli):
    Path("job.yaml").write_text(
        """
        tasks:
          - table: shop.csv
            target: y
            split: {column: region, deploy: [south, west]}
            drop: noise
            keep: [row]
            types: {day: category}
        backbones: [{name: mlp, width: 8, epochs: 1}]
        methods: [source]
        streams: [shuffled, file, runs, domains]
        """
    )
    cli("run", "job.yaml", "--local", "--out", "out")
    results = pd.read_csv("out/results.csv")
    assert results[["task", "rows"]].to_numpy().tolist() == [["shop", 360]] * 4
    assert results["accuracy"].nunique() == 1
