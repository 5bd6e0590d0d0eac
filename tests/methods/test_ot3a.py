import itertools

import numpy as np
import pytest
import torch

import tabtide
import transcription
from tables import make_table
from tabtide.methods.neighbours import Neighbours
from tabtide.methods.ot3a import propagate_labels

READINGS = {
    "pseudo_labels": ["argmax", "relative"],
    "quantiles": ["above", "top"],
    "neighbourhood": ["mean_distance", "nearest"],
    "model_estimate": ["mean", "rebalanced"],
}
VARIANTS = [
    *(dict(zip(READINGS, c, strict=True)) for c in itertools.product(*READINGS.values())),
    {"affinity": "knn", "k": 5, "alpha": 0.8},
    {"sigma": 2.5, "alpha": 0.2},
    {"alpha": 0.99},
    {"confidence": "margin"},
    {"cfp": False},
    {"csp": False},
    {"cfp": False, "csp": False},
]


@pytest.fixture(scope="module", params=[(0.8, 0.2), (0.6, 0.3, 0.1)], ids=["two", "three"])
def case(request):
    model = tabtide.train(make_table(1500, request.param), "y", "mlp", width=16, epochs=5)
    return model, model.encode(make_table(200, request.param[::-1], shift=0.3, seed=1))


def transcribe(model, rows, settings):
    return transcription.correct(
        rows.dense.astype(float), model.scores(rows), model.prior, settings
    )


def weights(adapter):
    return torch.nn.utils.parameters_to_vector(adapter.method.learner.weights).detach()


@pytest.mark.parametrize("settings", VARIANTS, ids=str)
def test_the_correction_follows_the_equations(case, settings):
    model, rows = case
    adapter = tabtide.adapt(model, "ot3a", **settings)
    probabilities, mix, _, _ = transcribe(model, rows, adapter.method)
    output = adapter.advance(rows)
    np.testing.assert_allclose(output.prior, mix, atol=1e-6)
    np.testing.assert_allclose(output.scores, probabilities, atol=1e-6)


@pytest.mark.parametrize("losses", [{}, {"em": False}, {"pl": False}], ids=str)
def test_the_update_follows_the_equations(case, losses):
    model, rows = case
    adapter = tabtide.adapt(model, "ot3a", optimiser="sgd", lr=0.1, **losses)
    _, _, c2p, labels = transcribe(model, rows, adapter.method)
    gradient = transcription.logit_gradient(model.scores(rows)[c2p], labels[c2p], adapter.method)
    adapter.advance(rows)
    moved = adapter.method.learner.network.head.weight - model.backbone.network.head.weight
    expected = -0.1 * gradient.T @ model.backbone.features(rows)[c2p]
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(moved.detach(), expected, atol=1e-6)


def test_without_both_losses_nothing_is_learnt(case):
    model, rows = case
    adapter = tabtide.adapt(model, "ot3a", em=False, pl=False, lr=0.1)
    np.testing.assert_array_equal(adapter.advance(rows).scores, adapter.advance(rows).scores)


def test_predicting_after_the_update_uses_it(case):
    model, rows = case
    before, after, frozen = (
        tabtide.adapt(model, "ot3a", lr=lr, predict=when).advance(rows).scores
        for lr, when in [(0.01, "before"), (0.01, "after"), (0, "after")]
    )
    np.testing.assert_allclose(before, frozen, atol=1e-6)
    assert np.abs(after - frozen).max() > 1e-3


def test_alpha_of_one_is_refused_with_the_reason(model):
    with pytest.raises(tabtide.TabtideError, match="singular"):
        tabtide.adapt(model, "ot3a", alpha=1)


@pytest.mark.parametrize("method", ["ot3a", "ot3a_printed"])
@pytest.mark.parametrize("settings", [{}, {"affinity": "knn"}, {"sigma": 0.01}], ids=str)
@pytest.mark.parametrize("batch", ["one row", "two rows", "one class", "identical rows"])
def test_degenerate_batches(model, method, settings, batch):
    table = make_table(100, seed=2)
    frame = {
        "one row": table[:1],
        "two rows": table[:2],
        "one class": table[model.predict(table)["prediction"] == "no"],
        "identical rows": table.iloc[[0] * 50],
    }[batch]
    adapter = tabtide.adapt(model, method, **settings)
    probabilities = adapter.step(frame).filter(like="p_")
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert weights(adapter).isfinite().all()


@pytest.mark.parametrize("rows", [1, 50])
def test_rows_with_nothing_to_be_ranked_against_keep_their_own_label(model, rows):
    table = make_table(200, seed=2)
    likely = table.iloc[[model.predict(table)["p_yes"].argmax()] * rows]
    assert (tabtide.adapt(model, "ot3a").step(likely)["prediction"] == "yes").all()


def test_with_no_selected_point_the_models_estimate_stands(model):
    # The single most confident row of each class is seldom also the most consistent one.
    strict = {"tau_p": 1, "tau_c": 1, "lr": 0.1}
    for seed in range(20):
        rows = model.encode(make_table(60, (0.5, 0.5), seed=seed))
        adapter = tabtide.adapt(model, "ot3a_printed", **strict)
        with np.errstate(invalid="ignore"):
            if not transcribe(model, rows, adapter.method)[2].any():
                break
    else:
        pytest.fail("every batch had a selected point")
    before = weights(adapter)
    np.testing.assert_allclose(adapter.advance(rows).prior, model.scores(rows).mean(axis=0))
    assert torch.equal(weights(adapter), before)


def test_a_narrow_kernel_links_each_row_to_its_nearest():
    neighbours = Neighbours(np.array([[0.0], [10.0], [25.0]]))
    affinity = neighbours.rbf_affinity(0.1)
    np.testing.assert_allclose(affinity, neighbours.knn_affinity(1).toarray(), atol=1e-12)
    mass = propagate_labels(affinity, np.float32([[1], [0], [0]]), 0.5)
    np.testing.assert_allclose(mass[:, 0], [2 / 3, 1 / 3, 1 / 6], atol=1e-4)


def test_it_recovers_the_rare_class_under_label_shift(model):
    target = make_table(2048, (0.5, 0.5), seed=3)
    adapter = tabtide.adapt(model, "ot3a")
    adapted = np.concatenate([adapter.step(target[i : i + 512])["prediction"] for i in (0, 512)])
    truth = target["y"][:1024]
    assert (adapted == truth).mean() > (model.predict(target)["prediction"][:1024] == truth).mean()
