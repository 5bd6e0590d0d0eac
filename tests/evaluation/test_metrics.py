"""Each metric against scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy
from sklearn import metrics as reference

from tabtide.data.target import Target
from tabtide.evaluation import metrics
from tabtide.models.output import Output

RNG = np.random.default_rng(0)


def classes(count):
    return Target(name="y", classes=list(range(count)), prior=[1 / count] * count)


@pytest.mark.parametrize("count", [2, 5])
def test_the_metrics_of_classes(count):
    labels = RNG.choice(count, 500, p=RNG.dirichlet(np.full(count, 5)))
    weights = RNG.integers(1, 5, (500, count)) + np.eye(count)[labels]  # with many ties
    output = Output(weights / weights.sum(axis=1, keepdims=True))
    ranked = output.scores[:, 1] if count == 2 else output.scores
    assert metrics.score(classes(count), labels, output) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(labels, output.predictions),
            "balanced_accuracy": reference.balanced_accuracy_score(labels, output.predictions),
            "macro_f1": reference.f1_score(labels, output.predictions, average="macro"),
            "auroc": reference.roc_auc_score(labels, ranked, multi_class="ovr"),
            "log_loss": reference.log_loss(labels, output.scores),
        }
    )


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_a_class_that_never_occurs_and_one_that_the_source_lacked():
    labels = RNG.choice([0, 1, 3], 300)
    output = Output(RNG.dirichlet(np.ones(3), 300))
    scores = metrics.score(classes(3), labels, output)
    predictions = output.predictions
    areas = [reference.roc_auc_score(labels == code, output.scores[:, code]) for code in (0, 1)]
    assert scores["macro_f1"] == pytest.approx(
        reference.f1_score(labels, predictions, average="macro")
    )
    assert scores["balanced_accuracy"] == pytest.approx(
        reference.balanced_accuracy_score(labels, predictions)
    )
    assert scores["auroc"] == pytest.approx(np.mean(areas))


def test_the_metrics_of_a_regression():
    target = Target.fit(pd.Series(np.linspace(-50, 150, 41).repeat(10), name="y"), "regression")
    true, predicted = (pd.Series(RNG.normal(40, 90, 200)) for _ in range(2))
    output = Output(target.encode(predicted)[:, None])
    assert metrics.score(target, target.encode(true), output) == pytest.approx(
        {
            "nrmse": reference.root_mean_squared_error(true, predicted) / 200,
            "mae": reference.mean_absolute_error(true, predicted),
        }
    )


def test_the_interval_score_is_a_sum_of_two_pinball_losses():
    true = pd.Series(RNG.normal(size=200), name="y")
    target = Target.fit(true, "regression")
    lower = RNG.normal(-1, 0.5, 200)
    upper = lower + 2
    output = Output(np.zeros((200, 1)), columns={"lower": lower, "upper": upper})
    pinball = reference.mean_pinball_loss(true, lower, alpha=0.1)
    pinball += reference.mean_pinball_loss(true, upper, alpha=0.9)
    assert metrics.coverage_scores(target, target.encode(true), output, 0.8) == pytest.approx(
        {
            "covered": true.between(lower, upper).mean(),
            "interval_width": 2,
            "interval_score": 10 * pinball,
        }
    )


def test_no_set_covers_a_class_that_it_has_no_column_for():
    columns = {"in_0": np.array([True, True, True]), "in_1": np.array([False, False, True])}
    output = Output(np.full((3, 2), 0.5), columns=columns)
    scores = metrics.coverage_scores(classes(2), np.array([0, 1, 2]), output, 0.9)
    assert scores == pytest.approx({"covered": 1 / 3, "set_size": 4 / 3})


def test_the_divergence_of_class_priors():
    true, estimated = np.array([0.7, 0.3, 0]), np.array([0.2, 0.5, 0.3])
    assert metrics.divergence(true, estimated) == pytest.approx(entropy(true, estimated))
