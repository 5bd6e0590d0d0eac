"""Broken columns in a deployment: with keys, in the server's answers, and in the estimate."""

import json
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import tabtide
from bookings import FEATURES, linear_model, month
from tabtide.deployment.history import read_history
from tabtide.deployment.report_text import conclusions
from tabtide.deployment.requests import PredictRequest, RequestHandler

PRIOR = (0.8, 0.2)


@pytest.fixture
def scored(linear):
    """Makes a month's rows with the linear model's probability as a column."""

    def make(number):
        rows = month(number, 600, PRIOR)
        return rows.assign(score=linear.backbone.estimator.predict_proba(rows[FEATURES])[:, 1])

    return make


@pytest.fixture
def of_scores(scored):
    return tabtide.wrap("score", validation=(scored(9)[[*FEATURES, "score"]], scored(9)["y"]))


def test_an_alert_counts_each_row_once_however_many_streams_learn_from_it(deploy):
    rows = pd.concat([month(1, 300, PRIOR), month(2, 40, PRIOR, "small")], ignore_index=True)
    (alert,) = deploy(by="shop").step(rows.assign(age=100 * rows["age"])).attrs["alerts"]
    assert alert["rows"] == 340


def test_a_key_that_is_a_feature_is_never_dropped_and_its_renaming_is_reported(deploy):
    columns, source = ["age", "colour"], month(9, 2000, PRIOR)
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["colour"]), remainder="passthrough"
    )
    pipeline = make_pipeline(encode, LogisticRegression(max_iter=500))
    pipeline.fit(source[columns], source["y"])
    held_out = month(10, 2000, PRIOR)
    live = deploy(model=tabtide.wrap(pipeline, (held_out[columns], held_out["y"])), by="colour")
    live.step(month(1, 1000, PRIOR))
    for number in (2, 3, 4):
        out = live.step(month(number, 1000, PRIOR).replace({"green": "lime"}))
    assert [(a["column"], a["action"]) for a in out.attrs["alerts"]] == [("colour", "reported")]


def test_there_is_no_estimate_while_a_broken_column_is_not_repaired(deploy, scored, of_scores):
    live = deploy(model=of_scores, id="id")
    live.step(scored(1))
    live.learn(scored(1))
    live.step(scored(2).assign(score=0.0))
    assert live.history()["estimated_accuracy"].isna().all()
    assert conclusions(read_history(live.path))[0].answer == "Probably."


def test_a_score_that_is_no_probability_is_a_bad_cell(deploy, scored, of_scores):
    live, rows = deploy(model=of_scores), scored(1)
    rows.loc[7, "score"] = -999
    with pytest.raises(tabtide.TabtideError, match="column 'score', row 7"):
        live.step(rows)
    assert [bad["row"] for bad in live.step(rows, set_aside=True).attrs["set_aside"]] == [7]


def test_the_servers_answers_carry_their_alerts(linear, tmp_path):
    rows = month(1, 300, PRIOR)
    request = PredictRequest(rows.assign(age=100 * rows["age"]).to_dict("records"))
    (answers,) = RequestHandler(linear, tmp_path).predict([request])
    assert {answer["alerts"][0]["column"] for answer in answers} == {"age"}


def test_an_unbounded_interval_is_valid_json_and_fits_a_sheet(cli):
    rows = month(1, 20, None)
    model = tabtide.wrap(linear_model(None).backbone.estimator, validation=rows[FEATURES])
    request = PredictRequest(rows[FEATURES].to_dict("records"))
    (answers,) = RequestHandler(model, Path("state"), {"coverage": 0.9}).predict([request])
    assert '"lower": null' in json.dumps(answers, allow_nan=False)

    model.save("model")
    joblib.dump(model.backbone.estimator, "linear.joblib")
    rows.to_csv("rows.csv", index=False)
    options = ["--coverage", 0.9, "--estimator", "linear.joblib"]
    cli("predict", "model", "rows.csv", "--out", "out.xlsx", *options)
    written = pd.read_excel("out.xlsx", engine="calamine")
    assert written["prediction"].notna().all()
    assert not np.isfinite(written["upper"].astype(float)).any()
