"""The decision stage, on probabilities that are exactly right."""

import json

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

import tabtide
from tables import make_table
from tabtide.decisions.decision import Decision
from tabtide.decisions.objectives import describe_objective, objective_scores, parse_objective
from tabtide.errors import TabtideError
from tabtide.models.output import Output
from tabtide.storage import serialisation

PRIOR = (0.88, 0.12)
OBJECTIVES = [
    "macro_f1",
    "balanced_accuracy",
    "accuracy",
    "f1",
    {"f1": "no"},
    {"cost": {"yes": 5.0}},
    {"cost": {"yes": {"no": 5.0}, "no": {"yes": 2.0}}},
    {"budget": 0.05},
    {"precision": 0.6, "class": "yes"},
    {"recall": 0.9},
    {"threshold": 0.3},
]


def posterior(table):
    distance = (np.asarray(table["age"])[:, None] - 40) / 10 - np.arange(2)
    return softmax(np.log(PRIOR) - distance**2 / 2, axis=1)


@pytest.fixture(scope="module")
def exact():
    table = make_table(6000, PRIOR)
    return tabtide.wrap(posterior, (table[["age"]], table["y"]), classes=["no", "yes"])


@pytest.fixture(scope="module")
def stream():
    table = make_table(20_000, PRIOR, seed=1)
    return posterior(table), (table["y"] == "yes").to_numpy(int)


def decide(model, objective, p, batch_size=512):
    stage = Decision(model, objective)
    batches = np.split(p, range(batch_size, len(p), batch_size))
    return np.concatenate([stage.step(None, Output(batch)).predictions for batch in batches])


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_an_objective_survives_json_and_its_own_description(objective):
    parsed = parse_objective(objective)
    assert parsed == objective == json.loads(json.dumps(parsed))
    assert parse_objective(describe_objective(parsed)) == parsed


def test_the_command_line_spells_an_objective_as_yaml():
    assert parse_objective("budget: 0.05") == {"budget": 0.05}
    assert parse_objective("{cost: {1: 5}}") == {"cost": {"1": 5}}


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        ("macro-f1", "Did you mean 'macro_f1'"),
        ("budget", "needs a value"),
        ({"budget": 5}, "less than 1"),
        ({"budget": 0.1, "recall": 0.5}, "exactly one"),
        ({"recal": 0.5}, "Did you mean 'recall'"),
        ({"cost": 5}, "for each true class"),
        ({"cost": {"yes": -1}}, "cost of 'yes'"),
        ({"f1": "yess"}, "Did you mean 'yes'"),
        ("threshold", "no threshold of its own"),
    ],
)
def test_a_bad_objective_is_refused_with_its_cause(exact, objective, message):
    with pytest.raises(TabtideError, match=message):
        Decision(exact, objective)


@pytest.mark.parametrize(
    ("objective", "score"),
    [
        ("macro_f1", lambda y, predicted: metrics.f1_score(y, predicted, average="macro")),
        ("balanced_accuracy", metrics.balanced_accuracy_score),
        ("accuracy", metrics.accuracy_score),
        ("f1", metrics.f1_score),
        ({"cost": {"yes": 5}}, lambda y, predicted: -np.mean((y != predicted) * (1 + 4 * y))),
    ],
)
def test_a_rule_is_nearly_as_good_as_the_best_threshold_in_hindsight(
    exact, stream, objective, score
):
    p, y = stream
    best = max(score(y, p[:, 1] >= threshold) for threshold in np.linspace(0.08, 0.52, 12))
    assert score(y, decide(exact, objective, p)) > best - 0.007


@pytest.mark.parametrize("batch_size", [7, 512, 20_000])
def test_floors_are_met_and_not_far_exceeded(exact, stream, batch_size):
    p, y = stream
    recall = metrics.recall_score(y, decide(exact, {"recall": 0.8}, p, batch_size))
    precision = metrics.precision_score(y, decide(exact, {"precision": 0.3}, p, batch_size))
    assert 0.78 < recall < 0.83
    assert 0.285 < precision < 0.32


@pytest.mark.parametrize("batch_size", [1, 100, 512, 4000])
@pytest.mark.parametrize("order", ["random", "rising", "falling", "tied"])
def test_a_budget_is_kept_in_any_order(exact, stream, order, batch_size):
    p = stream[0][:4000]
    rising = p[p[:, 1].argsort()]
    p = {"random": p, "rising": rising, "falling": rising[::-1], "tied": p[[0] * 4000]}[order]
    flagged = decide(exact, {"budget": 0.05}, p, batch_size)
    assert flagged.mean() == pytest.approx(0.05, rel=0.1)
    if order == "random":
        assert p[flagged == 1, 1].mean() > 0.95 * rising[-200:, 1].mean()


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_infer_and_a_restored_state_agree_with_step_also_once_a_class_is_added(
    exact, stream, objective
):
    stage, restored = Decision(exact, objective), Decision(exact, objective)
    stage.step(None, Output(stream[0][:300]))
    wider = np.c_[stream[0][300:400], np.repeat([1e-3, 50], 50)]
    output = Output(wider / wider.sum(axis=1, keepdims=True))
    saved = serialisation.pack(stage.state_dict())
    inferred = stage.infer(None, output).predictions
    assert serialisation.pack(stage.state_dict()) == saved
    restored.load_state_dict(serialisation.unpack(saved))
    np.testing.assert_array_equal(stage.step(None, output).predictions, inferred)
    np.testing.assert_array_equal(restored.step(None, output).predictions, inferred)
    assert (inferred[:50] != 2).all()
    assert (inferred[50:] == 2).mean() > 0.9


def test_the_scores_of_an_objective_match_scikit_learn(exact, stream):
    p, y = stream
    predicted = (p[:, 1] > 0.2).astype(int)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(y, predicted)
    assert objective_scores({"budget": 0.1}, exact.target, y, predicted) == pytest.approx(
        {"precision": precision[1], "recall": recall[1], "f1": f1[1], "flagged": predicted.mean()}
    )
    cost = (metrics.confusion_matrix(y, predicted) * [[0, 1], [5, 0]]).sum() / len(y)
    assert objective_scores({"cost": {"yes": 5}}, exact.target, y, predicted) == {"cost": cost}
