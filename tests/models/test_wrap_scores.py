"""Models that are columns of scores, the command line, and what a wrapped model imports."""

import subprocess
import sys

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import tabtide
from tables import make_table
from tabtide import TabtideError
from tabtide.models.wrapped.model_files import read_estimator

NUMBERS = ["age", "noise"]


def scored(seed, prior=(0.7, 0.3), rows=400):
    """Rows with the scores of a model that was fitted on other rows."""
    source_prior = (0.7, 0.3) if len(prior) == 2 else prior
    training = make_table(500, source_prior, seed=99)
    model = LogisticRegression().fit(training[NUMBERS], training["y"])
    table = make_table(rows, prior, seed=seed)
    table[[f"score_{name}" for name in model.classes_]] = model.predict_proba(table[NUMBERS])
    return table.drop(columns="y"), table["y"]


@pytest.mark.parametrize(
    "scores",
    [
        "score_yes",
        {"no": "score_no"},
        ["score_yes", "score_no"],
        {"no": "score_no", "yes": "score_yes"},
    ],
)
@pytest.mark.parametrize("source", ["validation", "prior"])
def test_scores_are_the_probabilities(scores, source, tmp_path):
    given = {"validation": scored(0), "prior": {"no": 0.7, "yes": 0.3}}
    tabtide.wrap(scores, **{source: given[source]}).save(tmp_path)
    x, _ = scored(1)
    np.testing.assert_allclose(tabtide.load(tmp_path).predict(x)["p_yes"], x["score_yes"])


def test_a_column_for_each_class_is_paired_by_its_header():
    x, y = scored(0, (0.4, 0.3, 0.3))
    model = tabtide.wrap(["score_yes", "score_maybe", "score_no"], (x, y))
    np.testing.assert_allclose(model.predict(x)["p_no"], x["score_no"])


def test_points_on_any_scale_become_probabilities(tmp_path):
    x, y = scored(0, rows=2000)
    x["points"] = 600 - 50 * scipy.special.logit(x["score_yes"])
    tabtide.wrap("points", (x, y)).save(tmp_path)
    assert (tabtide.load(tmp_path).predict(x)["p_yes"] - x["score_yes"]).abs().mean() < 0.04


def test_a_regressors_column():
    table = make_table(100, None)
    x = table.drop(columns="y").assign(estimate=20 + 2 * table["age"])
    model = tabtide.wrap("estimate", (x, table["y"]))
    np.testing.assert_allclose(model.predict(x)["prediction"], x["estimate"])


def test_auto_follows_a_shift_of_the_classes_from_scores_alone():
    model = tabtide.wrap("score_yes", scored(0, rows=2000))
    x, y = scored(1, (0.15, 0.85), rows=2000)
    adapted = tabtide.adapt(model, objective="accuracy").step(x)["prediction"]
    assert (adapted == y).mean() > (model.predict(x)["prediction"] == y).mean() + 0.1


def test_a_row_with_no_score_gets_the_prior(caplog):
    x, y = scored(0)
    model = tabtide.wrap("score_yes", (x, y))
    x.loc[0, "score_yes"] = np.nan
    assert model.predict(x)["p_yes"][0] == pytest.approx(model.prior[1])
    assert "1 of 400 rows have no score" in caplog.text


def test_bad_scores_are_refused_by_their_cause():
    x, y = scored(0)
    model = tabtide.wrap("score_yes", (x, y))
    refusals = {
        "wrong classes": lambda: tabtide.wrap("score_no", (x, y)),
        "constant": lambda: tabtide.wrap("flat", (x.assign(flat=0.5), y)),
        "Did you mean 'score_yes'": lambda: tabtide.wrap("score_yse", (x, y)),
        "lacks the model's scores": lambda: model.predict(x[NUMBERS]),
        "probabilities were expected": lambda: model.predict(x.assign(score_yes=55.0)),
        "given for 'maybe'": lambda: tabtide.wrap({"maybe": "score_yes"}, (x, y)),
    }
    for cause, call in refusals.items():
        with pytest.raises(TabtideError, match=cause):
            call()


def test_the_command_line_takes_scores(cli):
    x, y = scored(0)
    x.assign(y=y).to_csv("held.csv", index=False)
    cli("wrap", "held.csv", "--target", "y", "--scores", "no=score_no", "--out", "model")
    cli("predict", "model", "held.csv", "--method", "source", "--out", "out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv")["p_yes"], x["score_yes"], atol=1e-5)
    assert "exactly one" in cli("wrap", "held.csv", "--target", "y", "--out", "other", fails=True)


def test_the_command_line_opens_only_the_file_that_it_is_given(cli, tmp_path):
    table = make_table(300)
    table.to_csv("held.csv", index=False)
    fitted = LogisticRegression().fit(table[NUMBERS], table["y"])
    joblib.dump(fitted, "churn.joblib")
    cli("wrap", "held.csv", "--target", "y", "--estimator", "churn.joblib", "--out", "model")
    files = [file for file in (tmp_path / "model").rglob("*") if file.is_file()]
    assert not any(b"churn" in file.read_bytes() for file in files)

    predict = ["predict", "model", "held.csv", "--method", "source", "--out", "out.csv"]
    assert "--estimator" in cli(*predict, fails=True)
    cli(*predict, "--estimator", "churn.joblib")
    expected = fitted.predict_proba(table[NUMBERS])[:, 1]
    np.testing.assert_allclose(pd.read_csv("out.csv")["p_yes"], expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [str, int])
def test_codes_in_a_file_get_the_type_that_the_encoder_knows(cli, dtype):
    table = make_table(300)
    codes = table["colour"].map({"red": 10, "green": 20, "blue": 30})
    x = pd.DataFrame({"shop": codes.astype(dtype), "twin": codes.astype(str)[::-1].to_numpy()})
    x["twin"] = x["twin"].mask(table["member"], "none of them")
    fitted = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    joblib.dump(fitted.fit(x, table["y"]), "fitted.pkl")
    x.assign(y=table["y"]).to_csv("held.csv", index=False)
    cli("wrap", "held.csv", "--target", "y", "--estimator", "fitted.pkl", "--out", "model")
    found = tabtide.load("model", estimator=fitted).predict("held.csv")["p_yes"]
    np.testing.assert_allclose(found, fitted.predict_proba(x)[:, 1])


@pytest.mark.parametrize("name", ["model.txt", "model.ubj", "model.cbm"])
def test_native_files_take_text_for_their_categories(name, tmp_path):
    table = make_table(400)
    x, y, path = table[["age", "colour"]], (table["y"] == "yes") * 1, tmp_path / name
    typed = x.astype({"colour": "category"})
    if name == "model.txt":
        fitted = lightgbm.LGBMClassifier(n_estimators=3, min_data_per_group=5, verbosity=-1)
        fitted.fit(typed, y).booster_.save_model(path)
    elif name == "model.ubj":
        xgboost = pytest.importorskip("xgboost", "3.1")
        fitted = xgboost.XGBClassifier(n_estimators=3, max_depth=2, enable_categorical=True)
        fitted.fit(typed, y).save_model(path)
    else:
        settings = {"cat_features": ["colour"], "verbose": 0, "allow_writing_files": False}
        fitted = pytest.importorskip("catboost").CatBoostClassifier(3, **settings)
        fitted.fit(typed, y).save_model(path)
    found = tabtide.wrap(read_estimator(path), (x, y)).predict(x)["p_1"]
    np.testing.assert_allclose(found, fitted.predict_proba(typed)[:, 1], atol=1e-6)

    path.write_text("not a model")
    with pytest.raises(TabtideError, match="Cannot open the model"):
        read_estimator(path)


WITHOUT_TORCH_OR_RAY = """
import importlib.abc, sys

class Forbid(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        assert name not in ("torch", "ray"), f"{name} was imported"

sys.meta_path.insert(0, Forbid())

import joblib
import pandas as pd
from sklearn.linear_model import LogisticRegression
import tabtide
from tabtide.cli import app

table = pd.read_csv("held.csv")
x, y = table.drop(columns="y"), table["y"]
fitted = LogisticRegression().fit(x[["age", "noise"]], y)
joblib.dump(fitted, "fitted.joblib")
for estimator in (fitted, None):
    model = tabtide.wrap(estimator or "score_yes", (x, y))
    adapter = tabtide.adapt(model, coverage=0.9)
    adapter.step(x)
    adapter.learn(table)
    adapter.save("adapter")
    tabtide.load("adapter", estimator=estimator).predict(x.drop(columns="noise"))
    tabtide.evaluate(model, table)

for command in [
    "wrap held.csv --target y --estimator fitted.joblib --out model",
    "evaluate model held.csv --estimator fitted.joblib",
    "predict model held.csv --estimator fitted.joblib --out first.csv --state first",
    "wrap held.csv --target y --scores score_yes --out scores",
    "predict scores held.csv --out second.csv --state second",
    "history second",
    "report second",
]:
    assert not app(command.split(), standalone_mode=False)
"""


def test_a_wrapped_model_imports_neither_torch_nor_ray(tmp_path):
    x, y = scored(0)
    x.assign(y=y).to_csv(tmp_path / "held.csv", index=False)
    command = [sys.executable, "-c", WITHOUT_TORCH_OR_RAY]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert len(pd.read_csv(tmp_path / "second.csv")) == len(x)
