"""Intervals and sets: their coverage, their size, and what they do with late labels."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import tabtide
from tabtide.data.calibration_rows import split_calibration
from tabtide.data.source import Source
from tabtide.decisions import conformal
from tabtide.decisions.quantiles import conformal_quantile, histogram

FEATURES = ["a", "b"]


def make_quantities(count, seed, offset=0.0):
    """The noise grows with `b`."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=count), rng.uniform(-1, 1, count)
    return pd.DataFrame(
        {"a": a, "b": b, "y": 50 + offset + 6 * a + np.exp(b) * rng.normal(size=count)}
    )


def make_classes(count, seed, mix=(0.8, 0.15, 0.05)):
    rng = np.random.default_rng(seed)
    codes = rng.choice(3, count, p=mix)
    cells = np.array([[0, 0], [1.5, 0], [0, 1.5]])[codes] + rng.normal(size=(count, 2))
    return pd.DataFrame(cells, columns=FEATURES).assign(y=np.array(["x", "y", "z"])[codes])


def wrapped(estimator, make):
    train, validation = make(2000, 100), make(6000, 101)
    estimator.fit(train[FEATURES], train.y)
    return tabtide.wrap(estimator, (validation[FEATURES], validation.y))


@pytest.fixture(scope="module")
def regressor():
    return wrapped(LinearRegression(), make_quantities)


@pytest.fixture(scope="module")
def classifier():
    return wrapped(LogisticRegression(), make_classes)


def without_summary(model):
    summaries = {key: value for key, value in model.summaries.items() if key != conformal.KEY}
    return replace(model, summaries=summaries)


def covered(served, table):
    if "lower" in served:
        return table.y.between(served.lower, served.upper)
    return pd.Series([served.at[row, f"in_{label}"] for row, label in table.y.items()])


def width(served):
    return served.upper - served.lower


def test_the_quantile_is_that_of_split_conformal_prediction():
    scores = np.random.default_rng(0).normal(size=99)
    exact = np.sort(scores)[89]
    assert exact <= conformal_quantile(histogram(scores), 0.9) <= exact + 0.051


@pytest.mark.parametrize("coverage", [0.5, 0.8, 0.95])
def test_intervals_have_the_coverage_that_was_asked_for(regressor, coverage):
    table = make_quantities(5000, 0)
    served = tabtide.adapt(regressor, coverage=coverage).step(table)
    assert covered(served, table).mean() == pytest.approx(coverage, abs=0.035)


def test_an_intervals_width_fits_its_row(regressor):
    table = make_quantities(5000, 0)
    served = tabtide.adapt(regressor, coverage=0.9).step(table)
    quiet, noisy = table.b < -0.5, table.b > 0.5
    assert width(served)[noisy].mean() > 3 * width(served)[quiet].mean()
    assert min(covered(served, table)[rows].mean() for rows in (quiet, noisy)) > 0.85


def test_intervals_widen_for_an_absent_column(regressor):
    table = make_quantities(3000, 0)
    served = tabtide.adapt(regressor, coverage=0.9, absent=["a"]).step(table.drop(columns="a"))
    assert 0.86 < covered(served, table).mean() < 0.95


@pytest.mark.parametrize(("method", "batch_size"), [("auto", 500), ("em", 500), ("source", 20)])
@pytest.mark.parametrize("mix", [(0.8, 0.15, 0.05), (0.2, 0.3, 0.5)])
def test_sets_keep_their_coverage_under_another_class_mix(classifier, method, batch_size, mix):
    table = make_classes(4000, 0, mix)
    served = tabtide.adapt(classifier, method, coverage=0.9).step(table, batch_size=batch_size)
    assert 0.865 < covered(served, table).mean() < 0.94
    assert covered(served, table.assign(y=served.prediction)).all()


@pytest.mark.parametrize("method", ["auto", "source"])
@pytest.mark.parametrize("task", ["quantity", "classes"])
def test_late_labels_restore_coverage_after_drift(regressor, classifier, method, task):
    if task == "quantity":
        model, batches = regressor, [make_quantities(300, seed, offset=4) for seed in range(10)]
    else:
        model, batches = classifier, [make_classes(300, seed) for seed in range(10)]
        batches = [batch.assign(y=batch.y.replace({"y": "z", "z": "y"})) for batch in batches]
    adapter, shares = tabtide.adapt(model, method, coverage=0.9), []
    for number, batch in enumerate(batches):
        shares.append(covered(adapter.step(batch), batch).mean())
        if number:
            adapter.learn(batches[number - 1])
    assert np.mean(shares[:2]) < 0.85
    assert np.mean(shares[4:]) > 0.88
    assert np.mean(shares) < 0.93


def test_a_model_without_the_summary_gets_wide_intervals_that_labels_narrow(regressor):
    adapter = tabtide.adapt(without_summary(regressor), coverage=0.9)
    first, second = make_quantities(1000, 0), make_quantities(1000, 1)
    before = adapter.step(first)
    adapter.learn(first)
    after = adapter.step(second)
    assert covered(before, first).mean() > 0.9
    assert covered(after, second).mean() == pytest.approx(0.9, abs=0.04)
    assert width(after).mean() < width(before).mean() / 3


def test_a_model_without_the_summary_gets_sets_from_its_probabilities(classifier):
    table = make_classes(3000, 0)
    served = tabtide.adapt(without_summary(classifier), coverage=0.95).step(table)
    assert covered(served, table).mean() == pytest.approx(0.95, abs=0.02)


def test_an_empty_batch_has_the_same_columns(regressor, classifier):
    for model, table in ((regressor, make_quantities(5, 0)), (classifier, make_classes(5, 0))):
        adapter = tabtide.adapt(model, coverage=0.9)
        assert list(adapter.step(table[:0])) == list(adapter.step(table))


def test_calibration_rows_are_apart_from_the_tuning_rows_with_their_copies():
    validation = pd.concat([make_quantities(300, 1)] * 2)
    tuning, calibration = split_calibration(Source.fit(make_quantities(300, 0), validation, "y"))
    assert (len(tuning.validation.labels), len(calibration.labels)) == (400, 200)
    assert not set(tuning.validation.labels) & set(calibration.labels)


def test_calibration_rows_do_not_tune_the_model():
    train, validation = make_quantities(400, 0), make_quantities(300, 1)
    source = Source.fit(train, validation, "y")
    held = np.isin(source.validation.labels, split_calibration(source)[1].labels)
    altered = validation.assign(y=validation.y.mask(held, 100 - validation.y))
    models = [tabtide.train(train, "y", "lightgbm", validation=v) for v in (validation, altered)]
    served = [tabtide.adapt(model, "source", coverage=0.9).step(train) for model in models]
    pd.testing.assert_series_equal(served[0].prediction, served[1].prediction)
    assert width(served[1]).mean() > 3 * width(served[0]).mean()
