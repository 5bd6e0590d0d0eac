"""The scikit-learn estimators."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import tabtide
from tables import make_table

SMALL = {"name": "mlp", "width": 16, "epochs": 4}


def parts(rows, prior=(0.8, 0.2), **settings):
    table = make_table(rows, prior, **settings)
    return table.drop(columns="y"), table["y"]


@pytest.fixture(scope="module")
def classifier():
    return tabtide.TabtideClassifier(SMALL, objective="balanced_accuracy").fit(*parts(1000))


def test_it_adapts_to_the_rows_that_it_predicts(classifier):
    x, y = parts(2000, shift=-1, seed=1)
    unadapted = classifier.model_.predict(x)["prediction"]
    gain = balanced_accuracy_score(y, classifier.predict(x)) - balanced_accuracy_score(y, unadapted)
    assert gain > 0.05
    assert classifier.classes_.tolist() == ["no", "yes"]
    np.testing.assert_allclose(classifier.predict_proba(x).sum(axis=1), 1, atol=1e-6)


def test_only_adapt_changes_what_later_calls_give(classifier):
    x, copy = parts(20, seed=1)[0], pickle.loads(pickle.dumps(classifier))
    before, stream = classifier.predict_proba(x), parts(1500, (0.2, 0.8), seed=2)[0]
    copy.predict(stream)
    np.testing.assert_array_equal(copy.predict_proba(x), before)
    assert copy.adapt(stream).predict_proba(x)[:, 1].mean() > before[:, 1].mean() + 0.05


def test_named_columns_may_be_absent_and_those_of_a_matrix_may_not(classifier):
    x = parts(20, seed=1)[0]
    assert len(classifier.predict(x.drop(columns="age"))) == 20
    np.testing.assert_array_equal(classifier.predict(x.to_numpy()), classifier.predict(x))
    with pytest.raises(ValueError, match="expecting 5 features"):
        classifier.predict(x.to_numpy()[:, 1:])


def test_a_clone_has_the_settings_and_is_not_fitted(classifier):
    fresh = clone(classifier)
    assert fresh.get_params() == classifier.get_params()
    with pytest.raises(NotFittedError):
        fresh.predict(parts(5)[0])


def test_a_search_over_a_pipeline_with_sparse_columns():
    columns = make_column_transformer(
        (StandardScaler(), ["age"]), (OneHotEncoder(), ["colour"]), sparse_threshold=1
    )
    steps = make_pipeline(columns, tabtide.TabtideClassifier(SMALL))
    grid = {"tabtideclassifier__method": ["source", {"name": "ot3a", "lr": 0}]}
    search = GridSearchCV(steps, grid, cv=2, scoring="roc_auc", error_score="raise", refit=False)
    assert search.fit(*parts(400)).cv_results_["mean_test_score"].min() > 0.7


def test_a_regressor_in_cross_validation():
    scores = cross_val_score(tabtide.TabtideRegressor(SMALL), *parts(400, None), cv=2)
    assert scores.min() > 0.35


def test_a_method_that_does_not_suit_is_refused_by_fit():
    with pytest.raises(tabtide.UnsupportedError, match="needs classes"):
        tabtide.TabtideRegressor(SMALL, "ot3a").fit(*parts(60, None))
