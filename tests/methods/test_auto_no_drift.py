"""Seeded properties: whatever the order or selection of rows that have not drifted, `auto` loses
at most 2 points of macro-F1 and adds at most 10% to the log loss."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import tabtide
from selections import selections
from tabtide.evaluation.metrics import score
from tabtide.models.output import Output

SEEDS = range(8)


@cache
def random_task(seed):
    """A model and 5,000 more rows. The seed draws the classes, their balance and the signal."""
    rng = np.random.default_rng(seed)
    classes, width = rng.choice([2, 2, 3, 5]), rng.integers(4, 12)
    x = rng.normal(size=(9000, width)) @ (np.eye(width) + rng.normal(0, 0.2, (width, width)))
    x[:, -1] = rng.random(len(x)) < 0.2  # a branch with a rule of its own
    weights = rng.normal(0, rng.uniform(0.8, 2.5) / width**0.5, (width, classes))
    weights[-1] *= 3
    p = softmax(x @ weights - rng.uniform(0, 2.5) * np.linspace(0, 1, classes), axis=1)
    y = (p.cumsum(axis=1) > rng.random((len(x), 1))).argmax(axis=1)
    table = pd.DataFrame(x).add_prefix("x")
    estimator = LogisticRegression().fit(table[:3000], y[:3000])
    model = tabtide.wrap(estimator, validation=(table[3000:4000], y[3000:4000]))
    return model, model.encode(table[4000:]), y[4000:]


def play(adapter, rows, batch_size=512):
    return Output.join([adapter.advance(batch) for batch in rows.batches(batch_size)])


def scores(seed, selection, batch_size=512, **options):
    """The scores of `auto` and of the unadapted model."""
    model, rows, labels = random_task(seed)
    adapter = tabtide.adapt(model, **options)
    play(adapter, rows[selection.history], batch_size)
    rows, labels = rows[selection.scored], labels[selection.scored]
    outputs = play(adapter, rows, batch_size), model.output(rows)
    return [score(model.target, labels, output) for output in outputs]


def selections_of(seed):
    model, rows, _ = random_task(seed)
    return selections(model.scores(rows), rows.dense, seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_order_or_selection_does_harm(seed):
    harmed = {}
    for name, selection in selections_of(seed).items():
        auto, plain = scores(seed, selection, check=False)
        change, ratio = auto["macro_f1"] - plain["macro_f1"], auto["log_loss"] / plain["log_loss"]
        if change < -0.02 or ratio > 1.1:
            harmed[name] = round(change, 3), round(ratio, 2)
    assert not harmed


@pytest.mark.parametrize("batch_size", [50, 5000])
@pytest.mark.parametrize("name", ["sorted by score, falling", "ordinary days after retries"])
def test_nor_does_it_in_other_batch_sizes_with_the_checks_on(name, batch_size):
    auto, plain = scores(1, selections_of(1)[name], batch_size)
    assert auto["macro_f1"] > plain["macro_f1"] - 0.02
    assert auto["log_loss"] < 1.1 * plain["log_loss"]


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_a_sorted_file_does_not_mislead_the_rule_for_balanced_accuracy(seed):
    selection = selections_of(seed)["sorted by score, rising"]
    auto, plain = scores(seed, selection, objective="balanced_accuracy", check=False)
    assert auto["balanced_accuracy"] > plain["balanced_accuracy"] - 0.02


def test_a_queue_does_harm_without_the_guard():
    selection = selections_of(1)["queue of the highest scores"]
    auto, plain = scores(1, selection, guard=False, check=False)
    assert auto["log_loss"] > 1.1 * plain["log_loss"]
