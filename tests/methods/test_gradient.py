"""The rules of the baselines that learn by gradient, against a few lines of plain torch each."""

import copy
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector

import tabtide
from tables import make_table
from tabtide.errors import TabtideError, UnsupportedError
from tabtide.methods.gradient import MAX_GRADIENT
from tabtide.methods.ttt import CORRUPTION, corrupt

LR = 0.05
PLAIN = {"optimiser": "sgd", "momentum": 0, "lr": LR}
MARGIN = 0.4 * math.log(2)


@pytest.fixture(scope="module")
def batches(model):
    return list(model.encode(make_table(768, (0.5, 0.5), shift=0.3, seed=1)).batches(256))


@pytest.fixture(scope="module")
def twinned():
    return tabtide.train(make_table(1000), "y", "mlp", width=16, epochs=4, prepare=["ttt"])


def entropy(logits):
    return torch.distributions.Categorical(logits=logits).entropy()


def twin(model):
    return copy.deepcopy(model.backbone.network).requires_grad_()


def forward(network, rows):
    return network(torch.from_numpy(rows.dense))


def shifted(network, loss, scale):
    """The change of each weight that `scale` times the loss's gradient makes."""
    return [scale * gradient for gradient in torch.autograd.grad(loss, list(network.parameters()))]


@torch.no_grad()
def move(network, changes):
    for weight, change in zip(network.parameters(), changes, strict=True):
        weight += change


def weights(adapter):
    return parameters_to_vector(adapter.method.learner.network.parameters()).detach().clone()


def assert_weights(adapter, network):
    expected = parameters_to_vector(network.parameters()).detach()
    torch.testing.assert_close(weights(adapter), expected, atol=1e-6, rtol=1e-5)


def raw_model(*layers):
    """A wrapped module with arbitrary weights on raw numbers, and a batch for it."""
    table = make_table(200)
    torch.manual_seed(0)
    columns = table[["noise", "age"]]
    return tabtide.wrap(nn.Sequential(*layers), (columns, table["y"]), check=False), columns


def test_tent_descends_the_mean_entropy(model, batches):
    adapter, network = tabtide.adapt(model, "tent", **PLAIN), twin(model)
    for rows in batches:
        adapter.advance(rows)
        move(network, shifted(network, entropy(forward(network, rows)).mean(), -LR))
    assert_weights(adapter, network)


@pytest.mark.parametrize("confidence", [0, 0.9])
def test_pl_learns_its_own_confident_labels(model, batches, confidence):
    adapter, network = tabtide.adapt(model, "pl", confidence=confidence, **PLAIN), twin(model)
    adapter.advance(batches[0])
    logits = forward(network, batches[0])
    logits = logits[logits.softmax(1).amax(1) > confidence]
    move(network, shifted(network, F.cross_entropy(logits, logits.argmax(1)), -LR))
    assert_weights(adapter, network)


def test_predictions_come_before_or_after_the_step(model, batches):
    before, after = (tabtide.adapt(model, "tent", lr=1e-2, predict=p) for p in ("before", "after"))
    np.testing.assert_array_equal(before.advance(batches[0]).scores, model.scores(batches[0]))
    later = after.advance(batches[0]).scores
    assert later.max(axis=1).mean() > model.scores(batches[0]).max(axis=1).mean() + 0.01
    np.testing.assert_array_equal(before.advance(batches[0]).scores, later)


@pytest.mark.parametrize("method", ["pl", "tent", "eata", "sar"])
def test_an_episode_owes_nothing_to_earlier_batches(model, batches, method):
    settings = {"episodic": True, "steps": 3, "lr": 1e-3, "optimiser": "adamw"}
    settings |= {"epsilon": 0.05} if method == "eata" else {}
    used, fresh = (tabtide.adapt(model, method, **settings) for _ in range(2))
    used.advance(batches[0])
    scores = used.advance(batches[1]).scores
    np.testing.assert_array_equal(scores, fresh.advance(batches[1]).scores)
    assert np.abs(scores - model.scores(batches[1])).max() > 1e-3


def test_settings_that_would_discard_every_step_are_refused(model):
    with pytest.raises(TabtideError, match="never adapts"):
        tabtide.adapt(model, "tent", episodic=True, predict="before")
    with pytest.raises(UnsupportedError, match="no normalisation layer"):
        tabtide.adapt(model, "tent", weights="normalisation")


def test_normalisation_alone_is_adapted_under_the_batchs_own_statistics():
    model, batch = raw_model(nn.BatchNorm1d(2), nn.Linear(2, 2))
    adapter, other = (tabtide.adapt(model, "tent", weights="normalisation") for _ in range(2))
    start = weights(adapter)
    np.testing.assert_allclose(
        adapter.step(batch)["p_yes"], other.step(3 * batch + 100)["p_yes"], atol=1e-4
    )
    assert (weights(adapter) != start).tolist() == [True] * 4 + [False] * 6
    assert adapter.step(batch[:1])["p_yes"].notna().all()


@pytest.mark.parametrize("method", ["pl", "tent", "eata", "sar"])
def test_one_extreme_cell_moves_the_weights_a_bounded_way(method):
    layer = nn.Linear(2, 2)
    layer.weight.data = torch.tensor([[0.0, 0.05], [0.0, -0.05]])
    model, batch = raw_model(layer)
    adapter = tabtide.adapt(model, method, **PLAIN, **({"rho": 0} if method == "sar" else {}))
    start = weights(adapter)
    adapter.step(batch.assign(noise=1e12))
    assert (weights(adapter) - start).norm() == pytest.approx(LR * MAX_GRADIENT, rel=1e-3)


def test_eata_weighs_reliable_novel_rows_and_pays_for_forgetting(model, batches):
    adapter, network = tabtide.adapt(model, "eata", min_share=0, beta=50, **PLAIN), twin(model)
    fisher, source = model.summaries["method/eata"], model.backbone.network.state_dict()
    typical = None
    for rows in batches:
        adapter.advance(rows)
        logits = forward(network, rows)
        logits = logits[entropy(logits) < MARGIN]
        if typical is not None:
            cosines = F.cosine_similarity(logits.softmax(1), typical[None])
            logits = logits[cosines <= cosines.median()]
        h, mean = entropy(logits), logits.softmax(1).mean(0).detach()
        typical = mean if typical is None else 0.9 * typical + 0.1 * mean
        moved = network.named_parameters()
        penalty = sum((fisher[name] * (now - source[name]) ** 2).sum() for name, now in moved)
        loss = (h * (MARGIN - h.detach()).exp()).mean() + 50 * penalty
        move(network, shifted(network, loss, -LR))
    assert penalty > 0
    assert_weights(adapter, network)


@pytest.mark.parametrize(("epsilon", "learns"), [(None, True), (0.05, False)])
def test_eatas_image_threshold_stops_learning_on_two_classes(model, batches, epsilon, learns):
    adapter = tabtide.adapt(model, "eata", epsilon=epsilon, margin=0.7)
    adapter.advance(batches[0])
    first = weights(adapter)
    adapter.advance(batches[1])
    assert torch.equal(weights(adapter), first) != learns


@pytest.mark.parametrize("method", ["eata", "sar"])
@pytest.mark.parametrize(("min_share", "learns"), [(0.1, True), (0, False)])
def test_the_margin_widens_for_a_model_with_no_reliable_row(
    model, batches, method, min_share, learns
):
    adapter = tabtide.adapt(model, method, margin=1e-6, min_share=min_share)
    start = weights(adapter)
    adapter.advance(batches[0])
    assert torch.equal(weights(adapter), start) != learns


def test_sar_steps_by_the_gradient_from_further_uphill(model, batches):
    adapter, network = tabtide.adapt(model, "sar", min_share=0, **PLAIN), twin(model)
    adapter.advance(batches[0])
    uphill = twin(model)
    h = entropy(forward(uphill, batches[0]))
    gradient = shifted(uphill, h[h < MARGIN].mean(), 1)
    move(uphill, [0.05 * part / parameters_to_vector(gradient).norm() for part in gradient])
    again = entropy(forward(uphill, batches[0]))[h < MARGIN]
    move(network, shifted(uphill, again[again < MARGIN].mean(), -LR))
    assert_weights(adapter, network)


def test_sar_undoes_its_climb_when_no_row_stays_reliable():
    layer = nn.Linear(2, 2, bias=False)
    layer.weight.data = torch.tensor([[0.0, 0.032], [0.0, -0.032]])
    model, batch = raw_model(layer)
    adapter = tabtide.adapt(model, "sar", min_share=0, rho=0.02)
    start = weights(adapter)
    adapter.step(batch.assign(age=40.0, noise=0.0))
    assert torch.equal(weights(adapter), start)


@pytest.mark.parametrize(("collapse", "restarts"), [(0.2, False), (5, True)])
def test_sar_restarts_after_a_collapse_but_not_when_healthy(model, batches, collapse, restarts):
    used, fresh = (tabtide.adapt(model, "sar", collapse=collapse) for _ in range(2))
    used.advance(batches[0])
    assert used.method.average < 0.2  # which the authors' floor would take for a collapse
    for adapter in (used, fresh):
        adapter.advance(batches[1])
    assert torch.equal(weights(used), weights(fresh)) == restarts


def test_ttt_swaps_whole_cells_within_their_columns(model):
    rows = model.encode(make_table(4000))
    swapped, changed = corrupt(rows, np.random.default_rng(0))
    same = np.isclose(swapped.cells, rows.cells, rtol=0, atol=0, equal_nan=True)
    np.testing.assert_array_equal(changed, ~same[:, model.schema.starts])
    for old, new in zip(rows.cells.T, swapped.cells.T, strict=True):
        assert np.isin(new[~np.isnan(new)], old).all()
    shares = dict(zip(model.schema.names, changed.mean(axis=0), strict=True))
    assert shares["age"] == pytest.approx(CORRUPTION, abs=0.02)
    assert shares["member"] == pytest.approx(CORRUPTION / 2, abs=0.02)


def test_ttt_improves_at_its_proxy_task_and_leaves_the_class_head_alone(twinned):
    rows = twinned.encode(make_table(256, shift=1.5, seed=1))
    adapter = tabtide.adapt(twinned, "ttt", lr=3e-3, steps=30)
    network = adapter.method.learner.network

    def proxy_loss():
        return network.proxy_loss(twinned.backbone, rows, np.random.default_rng(0)).mean()

    before, head = proxy_loss(), network.classifier.head.weight.clone()
    adapter.advance(rows)
    assert proxy_loss() < 0.95 * before
    assert torch.equal(network.classifier.head.weight, head)


def test_ttt_has_a_source_model_of_its_own_that_must_be_asked_for(model, twinned):
    table = make_table(1000, seed=2)
    own, plain = tabtide.adapt(twinned, "ttt").step(table), twinned.predict(table)
    assert (own["p_yes"] - plain["p_yes"]).abs().max() > 0.01
    assert own["p_yes"].corr(plain["p_yes"]) > 0.9
    with pytest.raises(UnsupportedError, match=r"prepare=\['ttt'\]"):
        tabtide.adapt(model, "ttt")


def test_ftat_follows_its_released_rule(model, batches):
    adapter, networks = tabtide.adapt(model, "ftat", lr=LR), [twin(model) for _ in range(3)]
    source = prior = torch.tensor(model.prior).float()
    for rows in batches:
        copies = [forward(network, rows).softmax(1) for network in networks]
        losses = [entropy(p) * (p[:, 1] - p[:, 0]).abs() for p in copies]
        p = sum((1 - h.mean()) * p for h, p in zip(losses, copies, strict=True)).detach()
        x, labels = torch.from_numpy(rows.dense).double(), p.argmax(1)
        near = torch.cdist(x, x) <= torch.cdist(x, x).mean()
        kept = (near & (labels == labels[:, None])).sum(1) / near.sum(1) >= 0.7
        for network, h, times in zip(networks, losses, (0.1, 1, 5), strict=True):
            move(network, shifted(network, h[kept].mean(), -LR * times))
        q = F.normalize(p * prior / source, p=1)
        confusion = torch.stack([q[q.argmax(1) == k].mean(0) for k in (0, 1)])
        prior = (prior - 0.1 * confusion.inverse() @ q[q.amax(1) > 0.7].mean(0)).softmax(0)
        expected = F.normalize(p * prior / source, p=1)
        np.testing.assert_allclose(adapter.advance(rows).scores, expected, atol=1e-5)


@pytest.mark.parametrize(("unpredicted", "share"), [("ignore", 0.5), ("freeze", 0.2)])
def test_ftats_prior_settles_near_uniform_unless_frozen(model, batches, unpredicted, share):
    adapter = tabtide.adapt(model, "ftat", unpredicted=unpredicted)
    majority = batches[0][model.scores(batches[0])[:, 0] > 0.8]
    priors = [adapter.advance(majority).prior for _ in range(8)]
    assert priors[-1][1] == pytest.approx(share, abs=0.12)
