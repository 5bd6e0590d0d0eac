"""The history's figures, against scikit-learn's on what was served."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from bookings import linear_model, month


def test_real_scores_are_those_of_the_served_and_of_the_unadapted_predictions(deploy, linear):
    live = deploy(id="id", time="day")
    served = []
    for number in (1, 2, 3, 4):
        rows = month(number)
        served.append(rows.join(live.step(rows)).assign(plain=linear.predict(rows)["prediction"]))
        live.learn(rows[: 100 * (4 - number)][["id", "y"]])
    history = live.history()

    assert history["period"].tolist() == ["2024-01", "2024-02", "2024-03", "2024-04"]
    assert history["labelled"].tolist() == [300, 200, 100, 0]
    for rows, found in zip(served[:3], history.to_dict("records"), strict=False):
        assert found["share_yes"] == pytest.approx((rows["prediction"] == "yes").mean())
        rows = rows[: found["labelled"]]
        for prefix, predicted in {"": rows["prediction"], "unadapted_": rows["plain"]}.items():
            expected = {
                "accuracy": metrics.accuracy_score(rows["y"], predicted),
                "balanced_accuracy": metrics.balanced_accuracy_score(rows["y"], predicted),
                "macro_f1": metrics.f1_score(rows["y"], predicted, average="macro"),
            }
            assert {name: found[prefix + name] for name in expected} == pytest.approx(expected)
    assert history["estimated_accuracy"].isna().tolist() == [True, False, False, False]
    assert (history["validation_accuracy"] == linear.validation_scores["accuracy"]).all()


def test_a_regression_has_its_error_its_mean_and_the_coverage_of_its_intervals(deploy):
    model = linear_model(None)
    live, rows = deploy(model=model, id="id", coverage=0.8), month(1, prior=None, shift=0.5)
    out = live.step(rows)
    live.learn(rows[["id", "y"]])
    found = live.history().iloc[0]
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(rows["y"], out["prediction"]))
    plain = model.predict(rows)["prediction"]
    assert found["unadapted_mae"] == pytest.approx(metrics.mean_absolute_error(rows["y"], plain))
    assert found["mean_prediction"] == pytest.approx(out["prediction"].mean())
    assert found["coverage"] == pytest.approx(rows["y"].between(out["lower"], out["upper"]).mean())


def test_periods_follow_the_rows_own_dates(deploy):
    live = deploy(time="day")
    rows = month(1, 280)
    live.step(rows[140:].assign(day=rows["day"].mask(rows.index >= 275)))
    live.step(rows[:140])
    assert len(live.history()) == 29
    weeks = live.history("week").set_index("period")["rows"].to_dict()
    assert weeks == {
        "no date": 5, "2024-01-01": 70, "2024-01-08": 70, "2024-01-15": 70, "2024-01-22": 65,
    }  # fmt: skip
    assert live.history("batch")["period"].tolist() == [1, 2]


def test_drift_and_alerts_name_the_column_that_matters(deploy, linear):
    live, prior = deploy(), (0.8, 0.2)
    live.step(month(1, prior=prior))
    moved = month(2, prior=prior, shift=1)
    live.step(moved.assign(noise=moved["noise"] + 2))
    live.step(month(3, prior=prior).drop(columns="age"))
    history = live.history()

    age = linear.schema.columns[linear.schema.names.index("age")]
    assert history["drift_age"][1] == pytest.approx((moved["age"].mean() - age.mean) / age.scale)
    assert history["drift_noise"][1] > history["drift_age"][1]
    assert history["suspect"].tolist() == ["", "age", "age"]
    assert history["alerts"][2] == "age: absent"


def test_the_estimate_learns_from_labels_what_confidence_cannot_see(deploy):
    live, random = deploy(id="id", method="source"), np.random.default_rng(0)
    for number in range(1, 7):
        rows = month(number, 500, (0.8, 0.2))
        rows["y"] = rows["y"].mask(random.random(500) < 0.3, "yes")
        real = (live.step(rows)["prediction"] == rows["y"]).mean()
        latest = live.history().iloc[-1] if number in (1, 6) else pd.Series()
        if number == 1:
            assert latest["estimated_accuracy"] > real + 0.15
        live.learn(rows[["id", "y"]])
    assert latest["estimated_accuracy"] == pytest.approx(real, abs=0.05)
    assert latest["estimated_accuracy_low"] < real < latest["estimated_accuracy_high"]
    assert latest["estimated_accuracy_high"] - latest["estimated_accuracy_low"] < 0.25
