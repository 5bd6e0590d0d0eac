"""The rules of the baselines and controls that correct a model's outputs."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score, f1_score

import tabtide
from tables import make_table
from tabtide.errors import UnsupportedError
from tabtide.methods.ods import Reservoir
from tabtide.models.output import normalise

ESTIMATORS = [("em", {}), ("bbse", {}), ("bbse", {"votes": "hard"})]
SHIFTS = [((0.7, 0.3), (0.2, 0.8)), ((0.4, 0.3, 0.3), (0.1, 0.3, 0.6))]


@pytest.fixture(scope="module")
def rows(model):
    return model.encode(make_table(120, (0.5, 0.5), shift=0.3, seed=1))


def posterior(table, prior, sharpness=1):
    """A model of `age` alone: the exact posterior, or one that is too sure of itself."""
    distance = (np.asarray(table["age"])[:, None] - 40) / 10 - np.arange(len(prior))
    return softmax(sharpness * (np.log(prior) - distance**2 / 2), axis=1)


def bayes_model(prior, sharpness=1, prepare=()):
    table, classes = make_table(8000, prior), ["no", "yes", "maybe"][: len(prior)]
    return tabtide.wrap(
        lambda x: posterior(x, prior, sharpness),
        (table[["age"]], table["y"]),
        classes=classes,
        prepare=prepare,
    )


def affinity(features, kind):
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)
    distances = cdist(unit, unit)
    ranked = np.sort(distances, axis=1)
    if kind == "knn":
        return (distances <= ranked[:, 3:4]) & ~np.eye(len(unit), dtype=bool)
    if kind == "rbf":
        return np.exp(-(distances**2) / (2 * ranked[:, 4].mean() ** 2))
    return unit @ unit.T


@pytest.mark.parametrize("kind", ["knn", "rbf", "linear"])
def test_lame_reaches_the_fixed_point_of_its_update(model, rows, kind):
    rows = rows[:24]
    z = tabtide.adapt(model, "lame", affinity=kind, k=3).advance(rows).scores
    pull = affinity(model.backbone.features(rows), kind) @ z
    np.testing.assert_allclose(z, softmax(np.log(model.scores(rows)) + pull, axis=1), atol=1e-3)


def test_lames_default_keeps_both_classes_where_a_dense_affinity_collapses(model):
    table = make_table(512, seed=1)
    default, dense = (
        tabtide.adapt(model, "lame", **settings).step(table)["prediction"]
        for settings in ({}, {"affinity": "linear"})
    )
    plain = model.predict(table)["prediction"]
    assert dense.nunique() == 1
    assert 0.9 < (default == plain).mean() < 1


def test_lame_does_not_depend_on_the_order_of_duplicate_rows(model, rows):
    repeated, order = rows[np.arange(60) % 20], np.random.default_rng(0).permutation(60)
    adapter = tabtide.adapt(model, "lame", k=3)
    forwards = adapter.advance(repeated).scores
    np.testing.assert_allclose(adapter.advance(repeated[order]).scores, forwards[order], atol=1e-5)


@pytest.mark.parametrize("lr", [0, 1e-2])
def test_ods_blends_the_model_with_lame_and_learns_only_afterwards(model, rows, lr):
    z, ods = tabtide.adapt(model, "lame").advance(rows).scores, tabtide.adapt(model, "ods", lr=lr)
    first, second = ods.advance(rows).scores, ods.advance(rows).scores
    np.testing.assert_allclose(first, normalise(np.sqrt(model.scores(rows) * z)), atol=1e-6)
    assert np.array_equal(first, second) == (lr == 0)


def test_ods_weighs_the_entropy_of_rare_classes_more(model, rows, monkeypatch):
    adapter, losses = tabtide.adapt(model, "ods", memory=len(rows)), []
    monkeypatch.setattr(adapter.method.learner, "descend", losses.append)
    labels, p = adapter.advance(rows).predictions, model.scores(rows)
    weights = 1.1 - np.bincount(labels)[labels] / len(labels)
    expected = np.average(-(p * np.log(p)).sum(axis=1), weights=weights)
    assert losses[0].item() == pytest.approx(expected, rel=1e-4)


def test_the_reservoir_is_bounded_and_balanced_and_samples_the_whole_stream():
    reservoir, rng = Reservoir(64), np.random.default_rng(0)
    for batch in range(20):
        reservoir.offer(np.full((100, 1), batch), np.arange(100) // 95, rng)
    assert np.bincount(reservoir.kept["labels"]).tolist() == [32, 32]
    assert reservoir.kept["inputs"].mean() == pytest.approx(9.5, abs=2)
    assert reservoir.kept["latest"].tolist() == [0] * 59 + [1] * 5


def test_adaptable_tempers_the_outer_quartiles_and_aligns_with_a_running_mix(model, rows):
    adapter, running = tabtide.adapt(model, "adaptable"), np.full(2, 0.5)
    torch.nn.init.zeros_(adapter.method.calibrator.temperature.weight)  # rank by the raw margin
    imbalance = model.prior.max() / model.prior.min()
    for batch in rows.batches(60):
        p = model.scores(batch)
        mix = 0.9 * normalise(p / model.prior).mean(axis=0) + 0.1 * running
        rank = p.max(axis=1).argsort().argsort()
        power = (1.5 * imbalance / (imbalance - 1)) ** np.select([rank < 15, rank >= 45], [-1, 1])
        tempered = normalise(p ** power[:, None])
        expected = (tempered + normalise(tempered * mix / model.prior)) / 2
        np.testing.assert_allclose(adapter.advance(batch).scores, expected, atol=1e-5)
        running = 0.9 * expected.mean(axis=0) + 0.1 * running


def test_adaptables_calibrator_learns_to_soften_a_model_that_is_too_sure():
    layers = [
        tabtide.adapt(
            bayes_model((0.7, 0.3), sharpness, ["adaptable"]), "adaptable"
        ).method.calibrator
        for sharpness in (1, 6)
    ]
    graphs, logits = torch.zeros(1, 1, 64), torch.tensor([[1.0, -1.0]])
    honest, softened = (layer(graphs, logits).exp().max() for layer in layers)
    assert softened < honest


def test_adaptables_temperature_is_bounded_on_a_balanced_source():
    table = make_table(200, (0.5, 0.5))
    model = tabtide.wrap(
        lambda x: posterior(x, (0.5, 0.5)),
        (table[["age"]], table["y"]),
        prior=[0.5, 0.5],
        prepare=["adaptable"],
    )
    p = tabtide.adapt(model, "adaptable").step(table)["p_yes"]
    assert p.nunique() == len(table)


def test_prior_gives_the_posterior_under_equal_classes():
    model, table = bayes_model((0.9, 0.1)), make_table(50, seed=1)
    p = tabtide.adapt(model, "prior").step(table)[["p_no", "p_yes"]]
    np.testing.assert_allclose(p, posterior(table, (0.5, 0.5)), atol=0.02)


@pytest.mark.parametrize("backbone", [{"name": "mlp", "width": 16, "epochs": 4}, "lightgbm"])
def test_balanced_is_a_second_model_that_finds_the_rare_class(backbone):
    model = tabtide.train(make_table(1500, (0.9, 0.1)), "y", backbone, prepare=["balanced"])
    table, adapter = make_table(1000, (0.9, 0.1), seed=1), tabtide.adapt(model, "balanced")
    out, plain = adapter.step(table), model.predict(table)
    gains = [balanced_accuracy_score(table["y"], each["prediction"]) for each in (plain, out)]
    assert gains[1] > gains[0] + 0.05
    pd.testing.assert_frame_equal(adapter.step(table), out)


def test_a_wrapped_model_cannot_be_trained_again_on_balanced_classes():
    with pytest.raises(UnsupportedError, match="trained elsewhere"):
        tabtide.adapt(bayes_model((0.8, 0.2)), "balanced")


@pytest.mark.parametrize(("method", "settings"), ESTIMATORS)
@pytest.mark.parametrize(("source", "target"), SHIFTS)
def test_an_estimator_finds_the_mix_through_a_miscalibrated_model(method, settings, source, target):
    model = bayes_model(source, sharpness=3)
    output = tabtide.adapt(model, method, **settings).advance(
        model.encode(make_table(8000, target, seed=1))
    )
    np.testing.assert_allclose(output.prior, target, atol=0.1)


def test_em_gives_the_true_posterior_on_the_target():
    table = make_table(8000, (0.3, 0.7), seed=1)
    out = tabtide.adapt(bayes_model((0.8, 0.2), sharpness=3), "em").step(table)
    assert np.abs(out["p_yes"] - posterior(table, (0.3, 0.7))[:, 1]).mean() < 0.04


def test_bbse_keeps_the_source_mix_where_the_votes_say_nothing():
    model = bayes_model((0.9, 0.1), sharpness=1e-9)
    adapter = tabtide.adapt(model, "bbse")
    output = adapter.advance(model.encode(make_table(500, (0.2, 0.8), seed=1)))
    np.testing.assert_allclose(output.prior, model.prior, atol=0.01)


@pytest.mark.parametrize("method", ["em", "bbse"])
def test_an_estimator_pools_small_batches_and_forgets_beyond_its_window(model, rows, method):
    pooled, whole = (tabtide.adapt(model, method, window=60) for _ in range(2))
    last = [pooled.advance(batch) for batch in rows.batches(10)][-1]
    np.testing.assert_allclose(last.prior, whole.advance(rows[60:]).prior, atol=1e-4)


def test_distpfn_multiplies_by_the_batchs_mean_over_the_prior(model, rows):
    p = model.scores(rows)
    expected = normalise(p * p.mean(axis=0) / model.prior)
    np.testing.assert_allclose(tabtide.adapt(model, "distpfn").advance(rows).scores, expected)


def test_tuned_keeps_the_probabilities_and_finds_the_best_threshold_on_validation_rows():
    model, table = bayes_model((0.9, 0.1)), make_table(8000, (0.9, 0.1))
    out, plain = tabtide.adapt(model, "tuned").step(table), model.predict(table)
    pd.testing.assert_series_equal(out["p_yes"], plain["p_yes"])
    is_yes = table["y"] == "yes"
    best = max(f1_score(is_yes, plain["p_yes"] > t, average="macro") for t in np.arange(1, 10) / 20)
    assert f1_score(is_yes, out["prediction"] == "yes", average="macro") > best - 0.002
