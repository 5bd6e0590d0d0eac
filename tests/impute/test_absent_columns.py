import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tabtide
from tables import make_table
from tabtide.checks.renames import UnknownColumn
from tabtide.data.columns import Date, Number
from tabtide.errors import TabtideError

ROWS = make_table(300, seed=5)


def test_complete_rows_raise_no_notice(model, caplog):
    out = model.predict(ROWS.assign(age_band=1))
    assert out.attrs == {"absent": [], "expected_cost": {}, "alerts": []}
    assert not caplog.records


def test_predict_names_the_absent_columns_and_their_cost_every_time(model, caplog):
    for _ in range(2):
        out = model.predict(ROWS.drop(columns=["age", "colour"]))
    assert out.attrs["absent"] == ["age", "colour"]
    assert [record.levelno for record in caplog.records] == [logging.WARNING] * 2
    assert "'age', 'colour'" in caplog.text
    assert f"{100 * out.attrs['expected_cost']['accuracy']:.1f} points" in caplog.text


def test_an_adapter_warns_once_for_each_set(model, caplog):
    adapter = tabtide.adapt(model, "source")
    for gone in ["age"], ["age"], [], ["noise"], ["age"]:
        assert adapter.step(ROWS.drop(columns=gone)).attrs["absent"] == gone
    assert len(caplog.records) == 2


@pytest.mark.parametrize("prior", [(0.5, 0.5), None])
def test_the_expected_cost_is_near_the_real_one(prior):
    source, rows = make_table(4000, prior), make_table(8000, prior, seed=1)
    model = tabtide.train(source, "y", "mlp", validation=make_table(2000, prior, seed=2), epochs=4)

    def loss(out):
        if prior:
            return (out.prediction != rows.y).mean()
        return np.sqrt(((out.prediction - rows.y) ** 2).mean())

    metric, tolerance = ("accuracy", 0.03) if prior else ("rmse", 1.2)
    for gone in ["noise"], ["age"], ["noise", "member"], ["age", "colour", "income"]:
        out = model.predict(rows.drop(columns=gone))
        real = loss(out) - loss(model.predict(rows))
        assert out.attrs["expected_cost"][metric] == pytest.approx(real, abs=tolerance)
    assert real > 3 * tolerance


def test_a_model_with_no_measurement_says_so(model, caplog):
    out = replace(model, summaries={}).predict(ROWS.drop(columns="age"))
    assert out.attrs == {"absent": ["age"], "expected_cost": {}, "alerts": []}
    assert "unknown" in caplog.text


@pytest.mark.parametrize(
    "old, new",
    [("income", "annual_income"), ("colour", "color"), ("colour", "shade"), ("age", "years")],
)
def test_a_likely_rename_is_refused_until_the_user_says_which_it_is(model, old, new):
    rows = ROWS.rename(columns={old: new})
    with pytest.raises(TabtideError, match=f"{old!r} is absent, and {new!r} looks like it"):
        model.predict(rows)
    pd.testing.assert_frame_equal(model.predict(rows, rename={new: old}), model.predict(ROWS))
    pd.testing.assert_frame_equal(
        model.predict(rows, absent=[old]), model.predict(ROWS.drop(columns=old))
    )
    assert new in rows


@pytest.mark.parametrize(
    "name, header, alike",
    [
        ("age", "customerAge", True),
        ("temperature", "temp", True),
        ("income", "incme", True),
        ("blood pressure", "pressure.blood", True),
        ("größe", "Größe (cm)", True),
        ("sensor_1", "sensor_01_v2", True),
        ("sensor_1", "sensor_2", False),
        ("age", "wage", False),
        ("age", "agent", False),
        ("admission_id", "id", False),
        ("min_price", "max_price", False),
    ],
)
def test_which_names_are_enough_without_the_cells(name, header, alike):
    column = Number.fit(name, pd.Series([1.0, 2.0]))
    assert bool(UnknownColumn(header, pd.Series([7.5]), {}).likeliest([column])) == alike


@pytest.mark.parametrize(
    "table, old, new",
    [
        (ROWS, "income", "salary"),
        (ROWS.astype(str), "age", "years"),
        (ROWS[:1], "age", "age_v2"),
        (ROWS[:3], "colour", "shade"),
        (ROWS, "member", "mbr"),
        (ROWS, "noise", "nz_noise"),
        (ROWS.assign(age=ROWS.age * 12), "age", "age_in_months"),
        (make_table(300, shift=0.5), "age", "ag"),
    ],
)
def test_renames_are_noticed_in_text_few_rows_other_units_and_drift(model, table, old, new):
    with pytest.raises(TabtideError, match=f"{old!r} is absent, and {new!r} looks like it"):
        model.predict(table.rename(columns={old: new}))


def test_each_renamed_column_is_paired_with_its_own(model):
    rows = ROWS.rename(columns={"age": "years", "income": "salary", "colour": "shade"})
    with pytest.raises(TabtideError, match=r"'salary' looks like 'income'\. 'shade' looks like"):
        model.predict(rows)


@pytest.mark.parametrize("size", [1, 40, 300])
def test_ordinary_extra_columns_raise_no_alarm(model, size):
    rng = np.random.default_rng(0)
    rows = ROWS.assign(
        customer_id=rng.permutation(300) + 20,
        exported=pd.Timestamp("2026-01-01"),
        region=rng.choice(["north", "south"], 300),
        is_test=rng.random(300) < 0.5,
        extra=rng.normal(size=300),
        score=rng.random(300),
        comment=None,
        age_group=rng.choice(["young", "old"], 300),
        income_source="salary",
        colour_code=rng.integers(9, size=300),
    )
    for gone in model.schema.names:
        assert model.predict(rows[:size].drop(columns=gone)).attrs["absent"] == [gone]


def test_a_first_batch_too_small_to_tell_does_not_clear_the_headers(model):
    adapter, rows = tabtide.adapt(model, "source"), ROWS.rename(columns={"age": "years"})
    adapter.step(rows[:2])
    with pytest.raises(TabtideError, match="'years' looks like it"):
        adapter.step(rows)


def test_a_date_is_noticed_under_any_name_but_a_stamp_is_not():
    days = pd.Series(pd.date_range("2020-01-01", periods=50))
    columns = [Date.fit("day", days)]
    assert UnknownColumn("when", (days + pd.Timedelta("400D")).astype(str), {}).likeliest(columns)
    assert not UnknownColumn("exported", pd.Series(["2021-01-01"] * 50), {}).likeliest(columns)
    assert not UnknownColumn("code", pd.Series(range(2000, 2050)), {}).likeliest(columns)


def test_the_target_left_out_and_unrelated_columns_are_no_lookalikes():
    table = make_table(300).rename(columns={"y": "age group"}).assign(age_next_year=ROWS.age + 1)
    model = tabtide.train(table, "age group", "mlp", drop=["age_next_year"], epochs=1, width=8)
    extra = {"id": range(300), "z": ROWS.noise, "flag": ROWS.member, "note": "none"}
    out = model.predict(table.drop(columns=["age", "noise", "member"]).assign(**extra))
    assert out.attrs["absent"] == ["age", "member", "noise"]


def test_a_refused_batch_is_not_learnt_and_the_answer_is_saved(model, tmp_path):
    rows = ROWS.rename(columns={"age": "age_years", "income": "income_band"})
    adapter = tabtide.adapt(model, "ot3a", rename={"age_years": "age"})
    adapter.step(ROWS)
    before = adapter.snapshot()
    with pytest.raises(TabtideError, match="income_band"):
        adapter.step(rows)
    assert adapter.snapshot() == before
    adapter.declare(absent=["income"])
    adapter.save(tmp_path)
    out = tabtide.load(tmp_path).step(rows)
    assert out.attrs["absent"] == ["income"]
    pd.testing.assert_frame_equal(out, adapter.step(rows))


def test_the_command_refuses_a_rename_writes_nothing_and_then_takes_either_answer(
    model, tmp_path, cli
):
    model.save(tmp_path / "model")
    ROWS.rename(columns={"age": "years"}).to_csv(tmp_path / "t.csv", index=False)
    command = ["predict", tmp_path / "model", tmp_path / "t.csv", "--out", tmp_path / "p.csv"]
    assert "--rename 'years=age'" in cli(*command, fails=True)
    assert not (tmp_path / "p.csv").exists()
    assert "Absent" not in cli(*command, "--rename", "years=age")
    assert "Absent: 'age'" in cli(*command, "--absent", "age", "--force")


def test_a_column_said_to_be_absent_is_not_read(model):
    out = model.predict(ROWS.assign(age="broken"), absent="age")
    pd.testing.assert_frame_equal(out, model.predict(ROWS.drop(columns="age")))


@pytest.mark.parametrize(
    "said, message",
    [
        ({"rename": {"x": "agee"}}, "Did you mean 'age'"),
        ({"absent": ["agee"]}, "Did you mean 'age'"),
        ({"rename": {"x": "age"}, "absent": ["age"]}, "both"),
        ({"rename": {"noise": "age"}}, "age"),
        ({"absent": ["age", "colour", "income", "member", "noise"]}, "none of the model's"),
    ],
)
def test_bad_declarations_are_refused(model, said, message):
    with pytest.raises(TabtideError, match=message):
        model.predict(ROWS, **said)
