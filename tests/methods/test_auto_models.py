"""`auto` on models that were fitted elsewhere, with absent columns, and on quantities."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss, root_mean_squared_error

import tabtide
from tables import make_table
from tabtide.errors import TabtideError


def numeric(rows, prior=(0.8, 0.2), seed=0):
    """Rows and labels for scikit-learn. `twin` is nearly a copy of `age`."""
    table = make_table(rows, prior, seed=seed)
    twin = table["age"] + np.random.default_rng([seed, 1]).normal(0, 3, rows)
    x = table[["age", "noise"]].assign(twin=twin, red=1.0 * (table["colour"] == "red"))
    return x, table["y"]


def wrapped(estimator, prior=(0.8, 0.2)):
    return tabtide.wrap(estimator.fit(*numeric(2000, prior)), validation=numeric(800, prior, 9))


def adapted(model, x, objective="accuracy", **settings):
    return tabtide.adapt(model, objective=objective, **settings).step(x, 512)


def accuracy(y, out):
    return (out["prediction"] == y).mean()


def loss(y, out):
    return log_loss(y, out.drop(columns="prediction"))


@pytest.fixture(scope="module")
def blind():
    """A model with no labelled rows, and so no summary."""
    return tabtide.wrap(LogisticRegression().fit(*numeric(2000)), prior=[0.8, 0.2])


def test_a_forest_that_answers_zero_is_calibrated_and_adapts():
    model = wrapped(RandomForestClassifier(20, random_state=0))
    x, y = numeric(3000, seed=1)
    assert accuracy(y, adapted(model, x)) > accuracy(y, model.predict(x)) - 0.005
    assert loss(y, adapted(model, x)) < 0.8 * loss(y, model.predict(x))
    x, y = numeric(3000, (0.3, 0.7), seed=1)
    assert accuracy(y, adapted(model, x)) > accuracy(y, model.predict(x)) + 0.1


def test_a_model_with_class_weights_gets_honest_probabilities():
    model, (x, _) = wrapped(LogisticRegression(class_weight="balanced")), numeric(3000, seed=1)
    assert model.predict(x)["p_yes"].mean() > 0.3
    assert adapted(model, x)["p_yes"].mean() == pytest.approx(0.2, abs=0.03)


def test_with_only_a_prior_it_decides_for_the_objective(blind):
    x, y = numeric(3000, seed=1)
    outs = adapted(blind, x, "balanced_accuracy"), blind.predict(x)
    ours, plain = (balanced_accuracy_score(y, out["prediction"]) for out in outs)
    assert ours > plain + 0.04


def test_with_only_a_prior_a_sorted_file_keeps_its_probabilities(blind):
    x, y = numeric(2000, seed=1)
    x = x.sort_values("age")
    assert loss(y[x.index], adapted(blind, x)) < loss(y[x.index], blind.predict(x)) + 1e-6


def test_with_only_a_prior_huge_numbers_leave_no_mark(blind):
    x, _ = numeric(2000, seed=1)
    hit = tabtide.adapt(blind, objective="balanced_accuracy")
    hit.step(x[:512].assign(age=1e30))
    clean = adapted(blind, x, "balanced_accuracy")
    assert (hit.step(x, 512)["prediction"] == clean["prediction"]).mean() > 0.98


def test_it_carries_on_after_the_estimator_refuses_a_batch(blind):
    x, y = numeric(1000, seed=1)
    adapter = tabtide.adapt(blind, objective="accuracy")
    with pytest.raises(TabtideError, match="cannot predict"):
        adapter.step(x[:20].assign(age=np.nan))
    assert accuracy(y, adapter.step(x, 50)) > accuracy(y, blind.predict(x)) - 0.01


def test_an_absent_column_is_not_taken_for_a_new_class_mix(model):
    table = make_table(4000, seed=1).drop(columns="age")
    assert loss(table["y"], adapted(model, table)) < 1.01 * loss(table["y"], model.predict(table))


def test_a_plain_classifier_has_its_absent_column_filled():
    model, (x, y) = wrapped(LogisticRegression()), numeric(3000, seed=1)
    x = x.drop(columns="age")
    assert loss(y, adapted(model, x)) < 0.95 * loss(y, adapted(model, x, fill=False))


def test_a_plain_regressor_has_its_absent_column_filled_unless_the_user_fills_it():
    model, (x, y) = wrapped(LinearRegression(), None), numeric(2000, None, seed=1)
    pd.testing.assert_frame_equal(adapted(model, x), model.predict(x))
    x = x.drop(columns="age")
    ours, plain = (root_mean_squared_error(y, out) for out in (adapted(model, x), model.predict(x)))
    assert ours < 0.85 * plain
    given = adapted(model, x, imputer="zero")
    pd.testing.assert_frame_equal(given, model.predict(x, imputer="zero"))


def test_a_regressor_that_was_trained_with_masks_is_left_as_it_is():
    model = tabtide.train(make_table(1000, None), "y", "mlp", width=32, epochs=5)
    x = make_table(200, None, seed=1).drop(columns=["age", "y"])
    pd.testing.assert_frame_equal(adapted(model, x), model.predict(x))
