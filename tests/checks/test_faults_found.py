"""Each kind of fault is named in its first batch, undone, and let go once it heals."""

import numpy as np
import pandas as pd
import pytest

from orders import Stream, encode, found


def assert_restored(repaired, table, *columns):
    for column in columns:
        assert repaired[column].tolist() == table[column].tolist()


@pytest.mark.parametrize("healthy", [0, 1024])
@pytest.mark.parametrize(
    ("column", "factor", "offset"),
    [
        ("price", 100, 0),
        ("price", 0.001, 0),
        ("price", 37, 0),
        ("items", 60, 0),
        ("weight", 2.20462, 0),
        ("weight", -1, 0),
        ("temperature", 100, 0),
    ],
)
def test_another_unit_is_converted_back_exactly(column, factor, offset, healthy):
    stream = Stream(healthy)
    for first in (True, False):
        table = stream.next()
        repaired, alerts = stream.step(table.assign(**{column: table[column] * factor + offset}))
        assert found(alerts) == [(column, "sign" if factor < 0 else "unit", "converted")]
        assert (alerts[0]["factor"], alerts[0]["new"]) == (factor, first)
        assert_restored(repaired, table, column)
    assert stream.step(stream.next())[1] == []


def test_fahrenheit_is_found_though_it_was_rounded():
    stream = Stream()
    table = stream.next()
    repaired, alerts = stream.step(
        table.assign(temperature=(table.temperature * 1.8 + 32).round(1))
    )
    assert "Fahrenheit" in alerts[0]["seen"]
    np.testing.assert_allclose(repaired.temperature, table.temperature, atol=0.03)


def test_a_fault_is_repaired_from_its_first_row_to_its_last():
    stream = Stream()
    for broken in (np.arange(512) >= 301, np.arange(512) < 77):
        table = stream.next()
        repaired, alerts = stream.step(table.assign(price=table.price * np.where(broken, 100, 1)))
        assert alerts[0]["rows"] == broken.sum()
        assert_restored(repaired, table, "price")


def test_two_faults_at_once_are_both_repaired():
    stream = Stream()
    table = stream.next()
    repaired, _ = stream.step(table.assign(price=table.price * 100, weight=table.weight * 1000))
    assert_restored(repaired, table, "price", "weight")


def test_a_repair_gives_way_when_the_unit_changes_again():
    stream = Stream()
    for factor in (100, 1000, 0.01):
        table = stream.next()
        repaired, _ = stream.step(table.assign(price=table.price * factor))
        assert_restored(repaired, table, "price")


@pytest.mark.parametrize(
    "pair", [("price", "weight"), ("items", "temperature"), ("plan", "region")]
)
def test_exchanged_columns_are_exchanged_back(pair):
    stream, (first, second) = Stream(), pair
    table = stream.next()
    repaired, alerts = stream.step(table.assign(**{first: table[second], second: table[first]}))
    assert found(alerts) == [(name, "swap", "swapped") for name in sorted(pair)]
    assert_restored(repaired, table, *pair)
    assert stream.step(stream.next())[1] == []


@pytest.mark.parametrize(
    "names",
    [
        {"basic": "T1", "plus": "T2", "premium": "T3"},
        {"basic": "plan_basic", "plus": "plan_plus", "premium": "plan_premium"},
        {"plus": "standard"},
        {"basic": "premium", "premium": "basic"},
    ],
)
def test_recoded_levels_are_mapped_back(names):
    stream = Stream()
    for _ in range(2):
        table = stream.next()
        repaired, alerts = stream.step(table.assign(plan=table.plan.replace(names)))
        assert found(alerts) == [("plan", "recoded", "mapped")]
        assert alerts[0]["mapping"] == {new: old for old, new in names.items()}
        assert_restored(repaired, table, "plan")
    assert stream.step(stream.next())[1] == []


@pytest.mark.parametrize(
    ("column", "value", "kind"),
    [
        ("weight", 0, "stuck"),
        ("weight", np.nan, "stuck"),
        ("price", 21.5, "stuck"),
        ("items", 0, "stuck"),
        ("plan", "basic", "stuck"),
        ("region", "UNKNOWN", "recoded"),
    ],
)
def test_a_column_at_a_default_is_absent(column, value, kind):
    stream = Stream()
    rows, alerts = stream.checks.step(encode(stream.next().assign(**{column: value})))
    assert found(alerts) == [(column, kind, "dropped")]
    assert rows.absent_columns == [column]
    assert stream.step(stream.next())[1] == []


@pytest.mark.parametrize("column", ["weight", "price", "plan"])
def test_a_column_that_is_out_of_step_with_its_rows_is_absent(column):
    stream = Stream()
    for _ in range(2):
        table = stream.next()
        repaired, alerts = stream.step(table.assign(**{column: np.roll(table[column], 1)}))
        assert found(alerts) == [(column, "noise", "dropped")]
        assert repaired[column].isna().all()
    assert stream.step(stream.next())[1] == []


def test_names_that_change_a_second_time_are_unknown():
    stream = Stream()
    for prefix in ("tier ", "x"):
        table = stream.next()
        repaired, _ = stream.step(table.assign(plan=prefix + table.plan))
        assert repaired.plan.isna().all() == (prefix == "x")


def test_a_jump_that_no_unit_explains_makes_the_column_absent():
    stream = Stream()
    table = stream.next()
    _, alerts = stream.step(table.assign(weight=table.weight + 5000))
    assert found(alerts) == [("weight", "out_of_range", "dropped")]
    assert stream.step(stream.next())[1] == []


@pytest.mark.parametrize(
    ("column", "code"),
    [("price", -999), ("price", 9999), ("temperature", -200), ("items", -1), ("weight", 0)],
)
def test_only_the_cells_with_a_code_are_emptied(column, code):
    stream, coded = Stream(), np.arange(512) % 3 == 0
    table = stream.next()
    repaired, alerts = stream.step(table.assign(**{column: table[column].mask(coded, code)}))
    assert found(alerts) == [(column, "missing_code", "emptied")]
    pd.testing.assert_series_equal(repaired[column], table[column].mask(coded).astype(float))


@pytest.mark.parametrize(
    ("broken", "within"),
    [
        (lambda table: table.assign(price=table.price * 100), 8),
        (lambda table: table.assign(price=table.weight, weight=table.price), 12),
        (lambda table: table.assign(weight=0), 12),
        (lambda table: table.assign(price=-999), 1),
        (lambda table: table.assign(plan="plan_" + table.plan), 60),
    ],
)
def test_single_rows_build_evidence(broken, within):
    stream = Stream(healthy=512)
    rows = encode(broken(stream.next(within)))
    assert [stream.checks.step(row)[1] for row in rows.batches(1)][-1]


def test_a_model_with_no_summary_finds_gross_faults_from_its_schema():
    stream = Stream(healthy=0, summaries={})
    table = stream.next()
    repaired, alerts = stream.step(table.assign(price=table.price * 1000, weight=-999))
    assert [alert["column"] for alert in alerts] == ["price", "weight"]
    assert_restored(repaired, table, "price")


def test_late_rows_are_repaired_one_by_one_after_the_column_has_healed():
    stream = Stream()
    before, during = stream.next(), stream.next()
    stream.step(before)
    stream.step(during.assign(price=during.price * 100, weight=0))
    stream.step(stream.next())
    true = pd.concat([before[:20], during[:20]], ignore_index=True)
    late = true.assign(price=true.price * np.repeat([1, 100], 20), weight=true.weight[:20])
    order = np.random.default_rng(0).permutation(40)
    repaired = stream.checks.repair_earlier(encode(late.fillna(0).iloc[order])).decode()
    assert_restored(repaired, true.iloc[order], "price")
    assert repaired.weight.isna().tolist() == (order >= 20).tolist()
