"""The checks as users meet them: settings, alerts, wrapped models and stored state."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import tabtide
from orders import SOURCE_ROWS, Stream, encode, found, orders
from tabtide.checks import reference, renames
from tabtide.checks.alerts import AlertError, describe_alert
from tabtide.checks.fault_check import FaultCheck
from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.errors import TabtideError
from tabtide.storage import serialisation

NEW = orders(512, seed=2, start=SOURCE_ROWS).drop(columns="y")
IN_CENTS = NEW.assign(price=100 * NEW.price)


@pytest.fixture(scope="module")
def wrapped():
    train, validation = orders(1000, seed=3), orders(SOURCE_ROWS)
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["plan", "region"]), remainder="passthrough"
    )
    pipeline = make_pipeline(encoder, Ridge()).fit(train.drop(columns="y"), train.y)
    return tabtide.wrap(pipeline, (validation.drop(columns="y"), validation.y))


@pytest.mark.parametrize(
    "broken",
    [
        IN_CENTS,
        NEW.assign(items=NEW["items"] * 1000),
        NEW.assign(plan=NEW.region, region=NEW.plan),
        NEW.assign(plan="tier " + NEW.plan),
    ],
)
def test_auto_gives_a_wrapped_model_the_repaired_cells(wrapped, broken):
    untouched = broken.copy()
    out = tabtide.adapt(wrapped).step(broken)
    pd.testing.assert_frame_equal(out, tabtide.adapt(wrapped).step(NEW))
    pd.testing.assert_frame_equal(broken, untouched)
    assert json.loads(json.dumps(out.attrs["alerts"])) == out.attrs["alerts"] != []


def test_other_methods_and_predict_only_report_unless_asked(wrapped):
    unrepaired, healthy = wrapped.predict(IN_CENTS), wrapped.predict(NEW)
    assert found(unrepaired.attrs["alerts"]) == [("price", "unit", "reported")]
    assert not np.allclose(unrepaired, healthy)
    for settings, expected in [
        ({}, unrepaired),
        ({"repair": True}, healthy),
        ({"confirm": ["price"], "fail_on_alert": True}, healthy),
        ({"repair": True, "forbid": ["price"], "fail_on_alert": True}, unrepaired),
    ]:
        out = tabtide.adapt(wrapped, "source", **settings).step(IN_CENTS)
        np.testing.assert_allclose(out, expected)


def test_an_alert_names_the_column_what_was_seen_what_was_done_and_the_cost(wrapped):
    (converted,) = tabtide.adapt(wrapped).step(IN_CENTS).attrs["alerts"]
    assert describe_alert(converted) == (
        "In column 'price', the values are 100 times the usual ones (512 rows). "
        "They were converted back, so no cost is expected."
    )
    (dropped,) = tabtide.adapt(wrapped).step(NEW.assign(weight=0)).attrs["alerts"]
    absent = wrapped.predict(NEW.drop(columns="weight"))
    assert dropped["expected_cost"] == absent.attrs["expected_cost"]
    assert "every cell holds 0 (512 rows). It was treated as absent" in describe_alert(dropped)


def test_failing_on_an_alert_and_predicting_learn_nothing(wrapped):
    adapter = tabtide.adapt(wrapped, fail_on_alert=True)
    adapter.step(NEW)
    before = adapter.snapshot()
    with pytest.raises(AlertError, match=r"'price'.*100 times.*--confirm"):
        adapter.step(IN_CENTS)
    adapter.declare(fail_on_alert=False)
    adapter.predict(IN_CENTS.assign(weight=0, plan="tier " + NEW.plan, items=-999))
    assert adapter.snapshot() == before


def test_settings_name_known_columns_and_do_not_clash(wrapped):
    with pytest.raises(TabtideError, match="Did you mean 'price'"):
        tabtide.adapt(wrapped, forbid=["prize"])
    with pytest.raises(TabtideError, match="both confirmed and forbidden"):
        tabtide.adapt(wrapped, forbid=["price"], confirm=["price"])


@pytest.mark.parametrize("repair", [True, False])
def test_a_fault_never_enters_the_reference(repair):
    healthy, broken = Stream(), Stream(repair=repair)
    for _ in range(4):
        table = healthy.next()
        healthy.step(table)
        broken.step(table.assign(price=100 * table.price))
    np.testing.assert_allclose(broken.checks.reference.shares, healthy.checks.reference.shares)


def test_late_labels_of_broken_rows_teach_what_those_of_healthy_rows_would(wrapped):
    labels = orders(512, seed=2, start=SOURCE_ROWS).y + 1
    answers = []
    for table in (NEW, IN_CENTS):
        adapter = tabtide.adapt(wrapped)
        adapter.step(table)
        adapter.learn(table.assign(y=labels))
        answers.append(adapter.predict(NEW).prediction)
    np.testing.assert_allclose(*answers, atol=1e-6)
    assert (answers[1] - wrapped.predict(NEW).prediction).mean() > 0.5


def test_a_restored_state_goes_on_as_the_first_would():
    first, second = Stream(), Stream(healthy=0)

    def broken(table):
        return table.assign(price=table.price * 60, weight=0, plan="tier " + table.plan)

    for size in (3, 300, 2, 40):
        state = serialisation.pack(first.checks.state_dict())
        second.checks.load_state_dict(serialisation.unpack(state))
        table = broken(first.next(size))
        (rows, alerts), (other_rows, other_alerts) = first.step(table), second.step(table)
        pd.testing.assert_frame_equal(rows, other_rows)
        assert alerts == other_alerts
    assert len(alerts) == 3


def test_summaries_and_state_hold_no_single_value():
    table = orders(1000).assign(price=np.random.default_rng(0).lognormal(10, size=1000))
    source = Source.fit(table, table, "y")
    summaries = {reference.KEY: reference.prepare(source), renames.KEY: renames.prepare(source)}
    checks = FaultCheck(source.schema, source.target, summaries)
    checks.step(source.train.rows)
    stored = serialisation.pack([summaries, checks.state_dict()])
    assert not any(price.tobytes() in stored for price in table.price.to_numpy())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("columns", [["price"], ["plan"], ["plan", "light", "month"]])
@pytest.mark.parametrize("source_rows", [3, 300])
def test_odd_tables_and_extreme_cells_pass_without_error(columns, source_rows):
    table = orders(1500).sample(source_rows, random_state=5)[[*columns, "y"]]
    source = Source.fit(table, table, "y", task="regression", keep=columns)
    checks = FaultCheck(source.schema, source.target, {reference.KEY: reference.prepare(source)})
    for size in (0, 1, 2, 40, 300):
        for value in (None, 0, 1e300, -1e-300, np.nan):
            batch = orders(size)[columns]
            if value is not None:
                batch[columns[-1]] = value
            rows = Rows.encode(source.schema, batch)
            assert len(checks.step(rows)[0]) == len(checks.repair_earlier(rows)) == size


def test_absent_columns_raise_no_alert():
    stream = Stream()
    assert stream.checks.scan(encode(stream.next(2000).drop(columns=["price", "plan"]))) == []
