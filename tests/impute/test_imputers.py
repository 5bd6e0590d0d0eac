import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import tabtide
from tables import make_table
from tabtide.data.masking import mask_at_random
from tabtide.data.source import Source
from tabtide.errors import TabtideError, UnsupportedError
from tabtide.impute import IMPUTERS
from tabtide.impute.conditional import Conditional
from tabtide.storage import serialisation

FILLS = ["zero", "random", "mean", "conditional"]


def source_of(table):
    cut = len(table) * 4 // 5
    return Source.fit(table[:cut], table[cut:], "y")


def ready(name, source, seed=0):
    imputer = IMPUTERS.create(name)
    imputer.start(source.schema, imputer.prepare(source), seed)
    return imputer


def fill(name, source, gone, seed=0):
    rows = ready(name, source, seed).fill(source.validation.rows.without(gone))
    return rows.decode()


@pytest.fixture(scope="module")
def table():
    return make_table(1000).assign(day=pd.date_range("2020-01-01", periods=1000, freq="7h"))


@pytest.fixture(scope="module")
def source(table):
    return source_of(table)


def test_zero_is_in_raw_units_and_takes_the_first_category_not_the_commonest(source):
    filled = fill("zero", source, ["age", "income", "colour"])
    assert (filled[["age", "income"]] == 0).all(axis=None)
    assert set(filled.colour) == {"blue"}


def test_mean_takes_the_training_mean_and_mode(table, source):
    filled, train = fill("mean", source, ["income", "colour", "day"]), table[:800]
    assert np.allclose(filled.income, train.income.mean())
    assert set(filled.colour) == {train.colour.mode()[0]}
    assert (filled.day - train.day.mean()).abs().max() < pd.Timedelta("1s")


def test_random_covers_the_source_range_and_follows_the_seed(table, source):
    filled = fill("random", source, ["age", "noise", "colour"])
    low, high = table.age[:800].min(), table.age[:800].max()
    assert filled.age.between(low - 1, high + 1).all()  # The range is rounded outwards.
    assert filled.age.std() == pytest.approx((high - low) / 12**0.5, rel=0.15)
    assert abs(filled.age.corr(filled.noise)) < 0.2
    assert set(filled.colour) == {"red", "green", "blue"}
    assert not filled.age.equals(fill("random", source, ["age", "noise", "colour"], seed=1).age)


@pytest.mark.parametrize("name", FILLS)
def test_only_absent_cells_change_and_batches_make_no_difference(name, source):
    imputer, whole = ready(name, source), source.validation.rows
    assert imputer.fill(whole) is whole
    rows = mask_at_random(whole, np.random.default_rng(0))
    filled, gone = imputer.fill(rows).cells, rows.absent[:, source.schema.owners]
    np.testing.assert_array_equal(filled[~gone], whole.cells[~gone])
    assert np.isfinite(filled[gone]).all()
    parts = np.concatenate([imputer.fill(part).cells for part in rows.batches(7)])
    np.testing.assert_allclose(parts, filled, rtol=1e-9)


@pytest.mark.parametrize("name", FILLS)
def test_a_saved_adapter_fills_as_an_unbroken_one(name, model, tmp_path):
    first, second = (make_table(50, seed=s).drop(columns=["y", "age", "colour"]) for s in (1, 2))
    adapter = tabtide.adapt(model, "source", imputer=name)
    adapter.step(first)
    adapter.save(tmp_path)
    pd.testing.assert_frame_equal(tabtide.load(tmp_path).step(second), adapter.step(second))
    assert model.predict(second[:0], imputer=name).empty


def test_conditional_recovers_columns_that_the_others_imply():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    table = pd.DataFrame(
        {
            "x": x,
            "line": 50 + 10 * x + rng.normal(size=3000),
            "bend": np.abs(x) + 0.05 * rng.normal(size=3000),
            "side": np.where(x > 0, "right", "left"),
            "y": rng.random(3000) < 0.5,
        }
    )
    filled, truth = fill("conditional", source_of(table), ["line", "bend", "side"]), table[2400:]
    assert np.std(filled.line - truth.line.to_numpy()) < 0.2 * truth.line.std()
    assert np.std(filled.bend - truth.bend.to_numpy()) < 0.5 * truth.bend.std()
    assert np.mean(filled.side == truth.side.to_numpy()) > 0.93


def test_an_unpredictable_category_gets_a_level_of_middling_effect():
    rng = np.random.default_rng(0)
    shift = rng.choice(["early", "late", "midday"], 2000, p=[0.4, 0.35, 0.25])
    table = pd.DataFrame({"shift": shift, "x": rng.normal(size=2000)})
    table["y"] = table.x + table["shift"].map({"early": -5, "midday": 0, "late": 5})
    assert (fill("conditional", source_of(table), ["shift"])["shift"] == "midday").mean() > 0.9


@pytest.mark.parametrize("prior", [(0.5, 0.3, 0.2), None])
def test_conditional_beats_the_mean_on_a_plainly_trained_model(prior):
    table = make_table(4000, prior)
    table["tenure"] = table.age + np.random.default_rng(1).normal(0, 6, 4000)
    model = tabtide.train(table[:2000], "y", "lightgbm", masking=False)
    rows = table[2000:].drop(columns="age")
    mean, conditional = (model.predict(rows, imputer=i).prediction for i in FILLS[2:])
    if prior:
        assert (conditional == rows.y).mean() > (mean == rows.y).mean() + 0.02
    else:
        assert (conditional - rows.y).abs().mean() < 0.9 * (mean - rows.y).abs().mean()


def test_the_summary_is_bounded_on_a_wide_table():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2000))).add_prefix("c")
    source = source_of(table.assign(y=table.c0 > 0))
    assert len(serialisation.pack(Conditional.prepare(source))) < 1_500_000
    assert fill("conditional", source, ["c1"]).c1.notna().all()


def test_no_component_is_made_of_a_few_rows():
    table = make_table(500)
    table.loc[3, ["y", "age"]] = ["rare", 1234.5]
    summary = Conditional.prepare(source_of(table))
    assert summary["mixture"]["weights"].min() * 400 > 15


@pytest.fixture(scope="module")
def twins():
    table = make_table(1500, (0.5, 0.5))
    x = table[["age", "noise"]].assign(tenure=table.age + 5 * table.noise)
    return LogisticRegression().fit(x[:500], table.y[:500]), x[500:], table.y[500:]


@pytest.mark.parametrize("labelled", [True, False])
def test_conditional_learns_from_a_wrapped_models_validation_rows(twins, labelled):
    estimator, x, y = twins
    model = tabtide.wrap(estimator, (x[:500], y[:500]) if labelled else x[:500], prior=[0.5, 0.5])
    whole = model.predict(x[500:]).p_yes
    mean, conditional = (model.predict(x[500:], imputer=i, absent="age").p_yes for i in FILLS[2:])
    assert (conditional - whole).abs().mean() < 0.3 * (mean - whole).abs().mean()
    with pytest.raises(TabtideError, match="'years' looks like it"):
        model.predict(x[500:].rename(columns={"age": "years"}))


@pytest.mark.parametrize("name", FILLS)
def test_a_model_wrapped_without_rows_refuses_to_fill(twins, name):
    estimator, x, _ = twins
    model = tabtide.wrap(estimator, prior=[0.5, 0.5])
    with pytest.raises(UnsupportedError, match="validation rows"):
        model.predict(x.drop(columns="age"), imputer=name)
    with pytest.raises(TabtideError, match="'age_v2' looks like it"):
        model.predict(x.rename(columns={"age": "age_v2"}))
