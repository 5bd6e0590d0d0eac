"""Native models, other containers, thresholds, class weights, and the checks on validation rows."""

from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import tabtide
import wrapped_examples
from tables import make_table
from tabtide import TabtideError

NUMBERS = ["age", "noise"]
QUIET = {"verbosity": -1, "num_threads": 1}


def parts(seed, columns=NUMBERS, rows=300, prior=(0.7, 0.3)):
    table = make_table(rows, prior, seed=seed)
    return table[columns], table["y"]


def saved_bytes(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("with_rows", [True, False])
def test_lightgbm_gets_its_categories_from_a_file(with_rows, tmp_path):
    x, y = parts(0, ["age", "colour"])
    typed = x.astype({"colour": "category"})
    trees = lightgbm.LGBMClassifier(n_estimators=5, min_data_per_group=5, **QUIET).fit(typed, y)
    x.to_csv(tmp_path / "rows.csv", index=False)
    model = tabtide.wrap(trees, x if with_rows else None, prior=[0.7, 0.3])
    found = model.predict(tmp_path / "rows.csv")["p_yes"]
    np.testing.assert_allclose(found, trees.predict_proba(typed)[:, 1], atol=1e-6)


def test_xgboost_takes_a_sparse_matrix_with_its_zeros_as_gaps():
    xgboost = pytest.importorskip("xgboost")
    x, y = parts(0)
    matrix = scipy.sparse.csr_matrix(np.where(x > x.median(), x, 0))
    settings = {"objective": "multi:softmax", "num_class": 2, "max_depth": 2}
    booster = xgboost.train(settings, xgboost.DMatrix(matrix, y == "yes"), 3)
    margins = booster.predict(xgboost.DMatrix(matrix), output_margin=True)
    found = tabtide.wrap(booster, (matrix, y)).predict(matrix)["p_yes"]
    np.testing.assert_allclose(found, scipy.special.softmax(margins, axis=1)[:, 1], atol=1e-6)


def test_a_polars_pipeline_gets_polars_with_its_types():
    pl = pytest.importorskip("polars")
    x, y = parts(0, ["age", "income", "colour"])
    table = pl.from_pandas(x).with_columns(
        pl.col("age").cast(pl.Int16),
        day=pl.date(2024, 1, 1) + pl.duration(days=pl.int_range(len(x))),
        colour=pl.col("colour").cast(pl.Enum(["red", "green", "blue"])),
    )
    schemas = []

    def features(frame):
        schemas.append(frame.schema)
        weekday, code = pl.col("day").dt.weekday(), pl.col("colour").to_physical()
        return frame.select("age", pl.col("income").fill_null(0), weekday, code)

    pipeline = make_pipeline(FunctionTransformer(features), LogisticRegression(max_iter=500))
    model = tabtide.wrap(pipeline.fit(table, y), (table, y))
    for batch in (table, table.to_pandas().astype({"colour": str})):
        found = model.predict(batch)["p_yes"]
        assert schemas[-1] == table.schema
        np.testing.assert_allclose(found, pipeline.predict_proba(table)[:, 1], atol=1e-6)


def test_a_pipeline_on_one_column_of_text():
    x, y = parts(0, ["colour"])
    text = (x["colour"] + " paint").rename("text")
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(text, y)
    found = tabtide.wrap(pipeline, (text, y)).predict(text.to_frame())["p_yes"]
    np.testing.assert_allclose(found, pipeline.predict_proba(text)[:, 1], atol=1e-6)


def test_a_matrix_is_taken_in_the_estimators_order():
    x, y = parts(0)
    for headers in (NUMBERS, [1, 2]):
        named = x.set_axis(headers, axis="columns")
        fitted = LogisticRegression().fit(named, y)
        found = tabtide.wrap(fitted, (named, y)).predict(x.to_numpy())["p_yes"]
        np.testing.assert_allclose(found, fitted.predict_proba(named)[:, 1], atol=1e-6)


def test_columns_that_a_pipeline_drops_are_not_needed():
    x, y = parts(0, ["age", "noise", "colour"])
    columns = make_column_transformer(("passthrough", ["age"]))
    pipeline = make_pipeline(columns, LogisticRegression()).fit(x, y)
    model = tabtide.wrap(pipeline, (x[NUMBERS], y))
    assert model.schema.left_out == {"colour": "unused", "noise": "unused"}
    assert model.predict(x[["age"]]).attrs["absent"] == []


def test_each_column_takes_empty_cells_or_is_filled_by_itself():
    def risk(table):
        return scipy.special.expit(table["age"] / 50 - table["noise"].fillna(9))

    x, _ = parts(0)
    found = tabtide.wrap(risk, x, prior=[1, 1]).predict(x[:1] * np.nan)["p_1"]
    assert found[0] == pytest.approx(scipy.special.expit(x["age"].mean() / 50 - 9), rel=0.02)


def test_levels_that_a_strict_encoder_refuses_are_filled_and_rare_ones_are_not():
    x, y = parts(0, ["colour", "age"])
    x = x.assign(branch=np.resize([10, 10, 20], len(x)))
    x.loc[:1, ["colour", "branch"]] = ["teal", 30]
    columns = make_column_transformer((OneHotEncoder(), ["colour", "branch"]))
    pipeline = make_pipeline(columns, LogisticRegression()).fit(x, y)
    validation = x[2:].copy()
    validation.loc[5, "colour"] = "unseen in training"
    model = tabtide.wrap(pipeline, (validation, y[2:]))

    batch = pd.DataFrame({"colour": ["teal", "pink", None, "blue"], "branch": [30, 20, 20, 99]})
    handed = pd.DataFrame({"colour": ["teal", "red", "red", "blue"], "branch": [30, 20, 20, 10]})
    np.testing.assert_allclose(model.predict(batch)["p_yes"], pipeline.predict_proba(handed)[:, 1])


def test_outputs_that_are_paired_with_the_wrong_classes_are_refused():
    x, y = parts(0, prior=(0.4, 0.3, 0.3))
    order = ["yes", "maybe", "no"]
    settings = {"objective": "multiclass", "num_class": 3, **QUIET}
    booster = lightgbm.train(settings, lightgbm.Dataset(x, y.map(order.index)), 5)
    validation = parts(1, prior=(0.4, 0.3, 0.3))
    with pytest.raises(TabtideError, match=r"wrong classes.*classes=\['yes', 'maybe', 'no'\]"):
        tabtide.wrap(booster, validation)
    assert tabtide.wrap(booster, validation, classes=order).classes == order
    with pytest.raises(TabtideError, match="decision_function_shape"):
        tabtide.wrap(SVC(decision_function_shape="ovo").fit(x, y), prior=[1, 1, 1])


def test_constant_and_random_answers_are_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(TabtideError, match="constant"):
        tabtide.wrap(lambda table: np.full(len(table), 0.5), parts(0))
    with pytest.raises(TabtideError, match="differ"):
        tabtide.wrap(lambda table: rng.random(len(table)), parts(0))


@pytest.mark.parametrize(
    ("forest", "prior"), [(RandomForestClassifier, (0.7, 0.3)), (RandomForestRegressor, None)]
)
def test_training_rows_are_refused_as_validation_rows(forest, prior):
    training = parts(0, prior=prior)
    fitted = forest(20, random_state=0).fit(*training)
    with pytest.raises(TabtideError, match="training rows"):
        tabtide.wrap(fitted, training)
    assert tabtide.wrap(fitted, parts(1, prior=prior)).validation_scores


def test_a_single_trees_training_rows_are_refused():
    training = parts(0, rows=1000)
    with pytest.raises(TabtideError, match="training rows"):
        tabtide.wrap(DecisionTreeClassifier(random_state=0).fit(*training), training)


def test_a_model_with_fine_detail_is_not_taken_for_one_that_memorises():
    def ripples(table):
        return np.sin(table["age"] / 2) * np.sin(5 * table["noise"])

    x, _ = parts(0)
    y = ripples(x) + np.random.default_rng(0).normal(0, 0.2, len(x))
    np.testing.assert_allclose(tabtide.wrap(ripples, (x, y)).predict(x)["prediction"], ripples(x))


class Cautious(LogisticRegression):
    def predict(self, x):
        return self.classes_[(self.predict_proba(x)[:, 1] > 0.2).astype(int)]


@pytest.mark.parametrize(
    ("classifier", "is_stated"),
    [
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.2), True),
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.4, pos_label="no"), True),
        (TunedThresholdClassifierCV(LogisticRegression(), cv=2), True),
        (FixedThresholdClassifier(LinearSVC(), threshold=-0.4), False),
        (Cautious(), False),
    ],
)
def test_a_classifier_keeps_its_own_threshold(classifier, is_stated, tmp_path):
    classifier.fit(*parts(0))
    x, y = parts(1)
    assert (classifier.predict(x) != LogisticRegression().fit(*parts(0)).predict(x)).any()
    for source in [{"validation": (x, y)}, {"prior": [7, 3]}][: 1 + is_stated]:
        tabtide.wrap(classifier, **source).save(tmp_path)
        model = tabtide.load(tmp_path, estimator=classifier)
        assert model.predict(x)["prediction"].tolist() == classifier.predict(x).tolist()
    adapted = tabtide.adapt(model).step(x)["prediction"]
    assert (adapted == classifier.predict(x)).mean() > 0.95


@pytest.mark.parametrize("with_rows", [True, False])
@pytest.mark.parametrize(
    "weighted",
    [
        LogisticRegression(class_weight="balanced"),
        make_pipeline(LogisticRegression(class_weight={"yes": 9})),
        lightgbm.LGBMClassifier(n_estimators=40, num_leaves=3, scale_pos_weight=9, **QUIET),
    ],
)
def test_class_weights_are_undone_before_adapting(weighted, with_rows, tmp_path):
    training, (x, y) = (parts(seed, rows=2000, prior=(0.9, 0.1)) for seed in (0, 1))
    weighted.fit(*training)
    tabtide.wrap(weighted, training[0] if with_rows else None, prior=[0.9, 0.1]).save(tmp_path)
    model = tabtide.load(tmp_path, estimator=weighted)
    np.testing.assert_allclose(model.predict(x)["p_yes"], weighted.predict_proba(x)[:, 1])
    unweighted = log_loss(y, LogisticRegression().fit(*training).predict_proba(x))
    assert log_loss(y, tabtide.adapt(model).step(x)["p_yes"]) < unweighted + 0.01


def people(seed):
    x, y = parts(seed, ["age", "colour"])
    person = np.random.default_rng(seed).integers(40, size=len(x))
    x = x.assign(
        email=pd.Categorical([f"person{each}@example.org" for each in person]),
        phone=447700900100 + person,
        customer_id=[f"key{each:04}" for each in person],
    )
    x.loc[:1, "colour"] = "rare shade"
    return x.astype({"colour": "category"}), y


def test_people_reach_the_estimator_and_are_not_saved(tmp_path):
    columns = make_column_transformer(
        (OneHotEncoder(), ["email", "customer_id", "colour"]),
        (FunctionTransformer(lambda phones: phones % 7), ["phone"]),
        remainder="passthrough",
    )
    x, y = people(0)
    pipeline = make_pipeline(columns, LogisticRegression(max_iter=500)).fit(x, y)
    adapter = tabtide.adapt(tabtide.wrap(pipeline, (x, y)))
    adapter.step(x)
    adapter.save(tmp_path)
    for secret in (b"example.org", b"4477009", b"key00", b"rare shade"):
        assert secret not in saved_bytes(tmp_path)

    model = tabtide.load(tmp_path, estimator=pipeline).model
    np.testing.assert_allclose(model.predict(x)["p_yes"], pipeline.predict_proba(x)[:, 1])
    strangers = x.assign(email="new@example.com", customer_id=x.index.astype(str))
    assert model.predict(strangers)["p_yes"].notna().all()
    assert model.predict(x[["age"]])["p_yes"].notna().all()


def test_a_model_that_needs_the_list_of_people_is_not_saved(tmp_path):
    x, _ = people(0)
    model = tabtide.wrap(lambda table: table["email"].cat.codes, x)
    np.testing.assert_allclose(model.predict(x)["prediction"], x["email"].cat.codes)
    with pytest.raises(TabtideError, match="'email' identify people"):
        model.save(tmp_path)


@pytest.mark.parametrize("name", ["function", "no_rows", "module"])
def test_wrapped_models_of_format_1_predict_as_they_did(name, tmp_path):
    stored = Path(__file__).parents[1] / "formats/1/wrapped"
    estimator = {"function": wrapped_examples.risk, "no_rows": wrapped_examples.age_risk}.get(name)
    estimator = estimator or wrapped_examples.network()
    rows = wrapped_examples.typed_table(make_table(12, seed=1)).drop(columns="y")
    batches = [rows, rows.astype({"colour": str, "visits": float}).assign(shop="NORTH")]
    if name != "no_rows":
        batches.append(rows.drop(columns=["noise", "colour", "visits", "note", "day"]))
        batches.append(rows.assign(age=np.nan))
    model = tabtide.load(stored / name, estimator=estimator)
    model.save(tmp_path)
    for each in (model, tabtide.load(tmp_path, estimator=estimator)):
        found = pd.concat(map(each.predict, batches), ignore_index=True)
        pd.testing.assert_frame_equal(found, pd.read_csv(stored / f"{name}.csv"), atol=1e-6)
    assert len(tabtide.adapt(model).step(rows)) == len(rows)
