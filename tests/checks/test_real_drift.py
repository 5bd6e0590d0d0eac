"""What only looks broken raises no alert."""

import numpy as np
import pandas as pd
import pytest

from orders import SUMMARIES, Stream, encode
from tabtide.checks import reference
from tabtide.checks.drift import ColumnDrift, describe_moved
from tabtide.checks.fault_check import FaultCheck
from tabtide.checks.spelling import abbreviates
from tabtide.data.rows import Rows
from tabtide.data.source import Source

DRIFTS = {
    "seasons, nights and new months": lambda table: table,
    "sorted by a number": lambda table: table.sort_values("price", ascending=False),
    "sorted by a count": lambda table: table.sort_values("items", kind="stable"),
    "sorted by the target": lambda table: table.sort_values("y"),
    "one region": lambda table: table[table.region == "south"],
    "one plan": lambda table: table[table.plan == "basic"],
    "no items": lambda table: table[table["items"] == 0],
    "one row again and again": lambda table: table.iloc[[7] * 1024],
    "prices up by a fifth": lambda table: table.assign(price=(1.2 * table.price).round(2)),
    "a new level": lambda table: table.assign(region=table.region.mask(table.y > 1, "west")),
}


@pytest.mark.parametrize("summaries", [SUMMARIES, {}], ids=["summary", "schema alone"])
@pytest.mark.parametrize("drift", DRIFTS)
def test_drift_is_no_fault(drift, summaries):
    stream = Stream(summaries=summaries)
    assert stream.checks.scan(encode(DRIFTS[drift](stream.next(6000)))) == []


def test_a_stream_of_another_shop_with_its_own_regions_is_not_recoded():
    stream = Stream(healthy=0)
    table = stream.next(3000)
    table = table[table.y > 0.3]
    table["region"] = table.region.map({"north": "Kent", "south": "Fife", "east": "Avon"})
    assert stream.checks.scan(encode(table)) == []


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        ("M", "Male", True),
        ("NY", "New York", True),
        ("plan_basic", "Basic", True),
        ("male", "female", False),
        ("3", "305", False),
        ("store 1", "store 12", False),
        ("Plan A", "Plan B", False),
    ],
)
def test_only_abbreviations_count_as_the_same_level(first, second, alike):
    assert abbreviates(first, second) == abbreviates(second, first) == alike


def small_source_checks(table, rows):
    source = Source.fit(table[:rows], table[:rows], "y", keep=table.columns.drop("y"))
    checks = FaultCheck(source.schema, source.target, {reference.KEY: reference.prepare(source)})
    return lambda new: checks.infer(Rows.encode(source.schema, new))[1]


def test_columns_of_mostly_rare_levels_are_swapped_only_if_they_are():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.zipf(1.3, 1200) for name in ("cpu", "gpu")}).astype(str)
    table = table.assign(cpu="c" + table.cpu, gpu="g" + table.gpu, y=rng.normal(size=1200))
    alerts, new = small_source_checks(table, 400), table[400:]
    assert not any(alerts(new[start : start + 50]) for start in range(0, 800, 50))
    assert [a["kind"] for a in alerts(new.assign(cpu=new.gpu, gpu=new.cpu))] == ["swap", "swap"]


def test_a_small_source_does_not_make_sorted_categories_look_stuck():
    rng = np.random.default_rng(0)
    cells = rng.choice(list("badc"), (700, 15), p=[0.3, 0.2, 0.4, 0.1])
    table = pd.DataFrame(cells).add_prefix("x").assign(y=rng.normal(size=700))
    alerts, new = small_source_checks(table, 200), table[200:]
    for column in table.columns.drop("y"):
        assert alerts(new.sort_values(column)) == alerts(new[new[column] == "d"]) == []


def test_small_batches_of_healthy_rows_raise_no_alert():
    stream = Stream(healthy=0)
    rows = encode(stream.next(1500))
    assert not any(stream.checks.step(batch)[1] for batch in rows.batches(5))


def test_columns_that_moved_are_those_of_the_latest_batch_with_their_units():
    stream = Stream()
    table = stream.next()
    stream.step(table.assign(price=100 * table.price, region="east"))
    first, *others = stream.checks.moved_columns()
    assert first["latest"] == pytest.approx(100 * table.price.mean())
    assert describe_moved([first]).startswith("price up from 2")
    assert "region: the share of east up from 20% to 100%" in describe_moved(others)
    stream.step(stream.next())
    assert not {"price", "region"} & {entry["column"] for entry in stream.checks.moved_columns()}


def test_totals_add_up_over_batches():
    stream = Stream(healthy=0)
    drift, rows = ColumnDrift(stream.checks.schema, SUMMARIES), encode(stream.next())
    assert sum(map(drift.totals, rows.batches(100))) == pytest.approx(drift.totals(rows))


@pytest.mark.parametrize("name", ["occupancy", "room", "activity", "electricity", "bank"])
def test_real_streams_that_look_broken_raise_no_alert(data, name):
    table = pd.read_parquet(data / "streams" / f"{name}.parquet")
    is_source = table.pop("part") == "source"
    source = Source.fit(table[is_source], table[is_source], "y")
    checks = FaultCheck(source.schema, source.target, {reference.KEY: reference.prepare(source)})
    assert checks.scan(Rows.encode(source.schema, table[~is_source])) == []
