"""The parts of the estimate, against simulations of what they assume."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, f1_score

from tabtide.data.target import Target
from tabtide.deployment.estimates import SCORE_PRIOR, estimate_gaps, expected_scores, fit_dispersion
from tabtide.deployment.summaries import prediction_totals
from tabtide.models.output import Output


def test_calibrated_probabilities_imply_the_real_scores():
    random = np.random.default_rng(0)
    p = random.dirichlet([2, 1, 0.5], 50_000)
    labels = (random.random((len(p), 1)) > p.cumsum(axis=1)).sum(axis=1)
    predicted = p.argmax(axis=1)
    totals = prediction_totals(Target(name="y", classes=[0, 1, 2]), Output(p))
    real = {
        "accuracy": accuracy_score(labels, predicted),
        "balanced_accuracy": balanced_accuracy_score(labels, predicted),
        "macro_f1": f1_score(labels, predicted, average="macro"),
    }
    assert expected_scores(totals) == pytest.approx(real, abs=0.01)


@pytest.mark.parametrize(("counts", "macro_f1"), [([990, 10], 0.5), ([1000, 0], 1.0)])
def test_labels_show_whether_an_unpredicted_class_occurs(counts, macro_f1):
    totals = np.array([[990, 0], [990, 10], [1000, 0]])
    dispersion = fit_dispersion([(totals, np.array(counts))] * 3)
    assert expected_scores(totals, dispersion)["macro_f1"] == pytest.approx(macro_f1, abs=0.08)


def test_a_gap_is_carried_forward_only_if_gaps_have_lasted():
    rows = np.full(11, 5000)
    lasting = np.append(np.full(10, -0.1), np.nan)
    mean, low, high = estimate_gaps(lasting, rows, rows, SCORE_PRIOR)[:, -1]
    assert mean == pytest.approx(-0.1, abs=0.01)
    assert high - low < 0.1

    passing = np.append(np.resize([0.1, -0.1], 10), np.nan)
    mean, low, high = estimate_gaps(passing, rows, rows, SCORE_PRIOR)[:, -1]
    assert abs(mean) < 0.02
    assert low < -0.1 < 0.1 < high
