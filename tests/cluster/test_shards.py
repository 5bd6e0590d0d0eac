"""Folders of Parquet shards, which are streamed without Ray."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import tabtide
from tables import make_table
from tabtide.cluster import shards
from tabtide.data import windows

SMALL = {"width": 16, "epochs": 8, "patience": 8}


def write_shards(frame, folder, ends):
    """Shards of unequal sizes, whose numbers are not padded."""
    folder.mkdir()
    for number, rows in enumerate(np.split(np.arange(len(frame)), ends)):
        frame.iloc[rows].to_parquet(folder / f"part-{number}.parquet", row_group_size=700)
    return folder


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("tabtide.deployment.table_predictor.PIECE_ROWS", 1000)
    monkeypatch.setattr(windows, "WINDOW_ROWS", 1500)


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    frame = make_table(6000, prior=(0.4, 0.6), shift=0.5, seed=1).drop(columns="y")
    frame["id"] = [Decimal(number) for number in range(8000, 14_000)]
    frame["paid"] = pd.Series([None] * 3000 + [True] * 3000, dtype="boolean")
    ends = [2500, 2510, 2510, *range(2600, 3400, 100), 5999]
    return frame, write_shards(frame, tmp_path_factory.mktemp("deployed") / "rows", ends)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Sorted by the label, so that no shard alone would teach anything."""
    frame = make_table(6000, prior=(0.5, 0.5)).sort_values("y", ignore_index=True)
    frame.loc[5990, "y"] = "rare"
    return frame, write_shards(frame, tmp_path_factory.mktemp("source") / "rows", [2000, 4000])


def test_pieces_keep_the_order_of_the_shards(deployed):
    frame, folder = deployed
    pieces = list(shards.stream(folder, 1024))
    assert [len(piece) for piece in pieces] == [1024] * 5 + [880]
    pd.testing.assert_series_equal(pd.concat(pieces)["age"], frame["age"])


@pytest.mark.parametrize("name", ["out.parquet", "out.csv"])
def test_a_folder_is_predicted_as_one_file_would_be(cli, model, deployed, tmp_path, name):
    frame, folder = deployed
    model.save("model")
    frame.to_parquet("whole.parquet")
    options = ["--method", "ot3a", "--keep", "id,paid", "--batch-size", 300]
    cli("predict", "model", "whole.parquet", "--out", f"whole-{name}", *options)
    assert "6,000 predictions" in cli("predict", "model", folder, "--out", name, *options)
    pd.testing.assert_frame_equal(*map(tabtide.read_table, (name, f"whole-{name}")))


def test_the_state_learns_a_folder_once(cli, model, deployed):
    frame, folder = deployed
    model.save("model")
    frame.to_parquet("whole.parquet")
    cli("predict", "model", folder, "--out", "first.csv", "--state", "state")
    assert "seen before" in cli(
        "predict", "model", "whole.parquet", "--out", "second.csv", "--state", "state"
    )
    assert tabtide.load("state").rows_seen == 6000


def test_a_bad_cell_in_a_late_shard_is_named_and_nothing_is_written(cli, model, tmp_path):
    frame = make_table(3000).astype({"age": str})
    frame.loc[2500, "age"] = "forty"
    model.save("model")
    folder = write_shards(frame, tmp_path / "rows", [1000])
    printed = cli("predict", "model", folder, "--out", "out.csv", fails=True)
    assert "row 2501" in printed and "forty" in printed
    assert not list(tmp_path.glob("*out.csv"))


def test_a_damaged_shard_is_named(cli, model, tmp_path):
    model.save("model")
    folder = write_shards(make_table(100), tmp_path / "rows", [50])
    (folder / "part-1.parquet").write_bytes(b"cut short")
    assert "part-1.parquet" in cli("predict", "model", folder, "--out", "out.csv", fails=True)


def test_windows_hold_every_row_once_and_are_each_a_fair_sample(source):
    frame, folder = source
    with windows.shuffled(folder, "y", seed=0, epochs=100) as (first, rest):
        parts = [first, *rest]
    assert len(parts) == 4
    assert sorted(pd.concat(parts)["age"]) == sorted(frame["age"])
    assert all(0.45 < (part["y"] == "yes").mean() < 0.55 for part in parts)
    assert set(first["y"]) == {"no", "yes", "rare"}


def test_training_on_a_sorted_folder_is_as_good_as_on_the_whole_table(cli, source):
    frame, folder = source
    settings = [f"--set={name}={value}" for name, value in SMALL.items()]
    options = ["--target", "y", "--backbone", "mlp", *settings]
    assert "6,000 rows" in cli("train", folder, "--out", "model", *options)

    test = make_table(2000, prior=(0.5, 0.5), seed=2)
    streamed, whole = (
        (each.predict(test)["prediction"] == test["y"]).mean()
        for each in (tabtide.load("model"), tabtide.train(frame, "y", "mlp", **SMALL))
    )
    assert streamed > max(whole - 0.02, 0.7)


def test_the_default_backbone_grows_its_forests_on_several_windows(source):
    model = tabtide.train(source[1], "y", masking=False, rounds=2, **SMALL)
    [forest] = model.backbone.forests.forests
    assert forest.dump_model()["tree_info"][0]["tree_structure"]["internal_count"] > 5000


def test_a_validation_column_is_refused_for_a_stream(source):
    with pytest.raises(tabtide.TabtideError, match="validation rows as a table"):
        tabtide.train(source[1], "y", "mlp", validation="colour")
