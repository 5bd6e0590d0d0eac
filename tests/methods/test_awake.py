"""The fast paths of learning give the results of plain torch."""

import copy

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

import tabtide
from tables import make_table
from tabtide.methods.awake import AwakeLearner, new_learner
from tabtide.methods.gradient import Learner, entropy
from tabtide.methods.neighbours import Geometry, propagate
from tabtide.methods.stepper import Stepper


@pytest.fixture(scope="module", params=[{}, {"depth": 3, "dropout": 0.1}], ids=str)
def sleepy(request):
    """An MLP in which most units fire only for rows far from the source."""
    model = tabtide.train(make_table(600), "y", "mlp", width=32, epochs=2, **request.param)
    first = model.backbone.network.body[0]
    with torch.no_grad():
        first.weight[6:, :] = 0
        first.weight[6:, 0] = 1
        first.bias[6:] = -torch.linspace(0.2, 2, 26)
    return model


def aged(model, age, seed):
    return model.encode(make_table(64, seed=seed).assign(age=age))


@pytest.mark.parametrize("optimiser", ["adam", "adamw", "sgd"])
def test_skipping_units_changes_no_output_and_no_step(sleepy, optimiser):
    fast, plain = new_learner(sleepy, optimiser, 0.01), Learner(sleepy, optimiser, lr=0.01)
    assert isinstance(fast, AwakeLearner)
    chosen, awake = np.arange(64) % 3 == 0, []
    for seed, age in enumerate([30, 45, 30, 48, 70, 30]):
        rows = aged(sleepy, age, seed)
        np.testing.assert_allclose(fast.scores(rows), plain.scores(rows), atol=1e-5)
        for learner in (fast, plain):
            learner.descend(entropy(learner.logits(rows, chosen)).mean())
        awake.append(int(fast.awake.sum()))
    assert awake[0] < awake[1] == awake[2] < awake[3] <= 16 < awake[4]
    torch.testing.assert_close(*(parameters_to_vector(each.weights) for each in (fast, plain)))


def test_a_batch_may_fire_no_unit_at_all(sleepy):
    model = copy.deepcopy(sleepy)
    model.backbone.network.body[0].bias.data[:] = -100
    rows = aged(model, 40, 0)
    fast, plain = new_learner(model, "adam", 0.01), Learner(model, "adam", lr=0.01)
    for learner in (fast, plain):
        learner.descend(entropy(learner.logits(rows)).mean())
    np.testing.assert_allclose(fast.scores(rows), plain.scores(rows), atol=1e-6)


def test_a_restored_adapter_knows_which_units_have_fired(sleepy):
    first, second = (tabtide.adapt(sleepy, "ot3a", lr=0.5) for _ in range(2))
    first.advance(aged(sleepy, 48, 0))
    second.restore(first.snapshot())
    for seed in (1, 2):
        rows = aged(sleepy, 40, seed)
        np.testing.assert_array_equal(first.advance(rows).scores, second.advance(rows).scores)


@pytest.mark.parametrize(
    ("kind", "theirs", "settings"),
    [
        ("adam", torch.optim.Adam, {}),
        ("adamw", torch.optim.AdamW, {}),
        ("sgd", torch.optim.SGD, {}),
        ("sgd", torch.optim.SGD, {"momentum": 0.9}),
    ],
)
def test_the_stepper_takes_the_steps_of_torchs_optimisers(kind, theirs, settings):
    ours = torch.nn.Linear(4, 3)
    other, x = copy.deepcopy(ours), torch.randn(8, 4)
    pairs = [
        (ours, Stepper(kind, list(ours.parameters()), lr=0.1, **settings)),
        (other, theirs(other.parameters(), lr=0.1, **settings)),
    ]
    for step in range(4):
        for layer, optimiser in pairs:
            optimiser.zero_grad()
            # The bias has no gradient at first, and its steps are counted from when it has one.
            (layer(x) if step else x @ layer.weight.T).square().mean().backward()
            optimiser.step()
    torch.testing.assert_close(ours.state_dict(), other.state_dict())


@pytest.mark.parametrize("alpha", [0, 0.2, 0.9, 0.999])
@pytest.mark.parametrize(("kind", "size"), [("rbf", 0.05), ("rbf", 3), ("knn", 1), ("knn", 8)])
def test_propagation_reaches_the_closed_form(kind, size, alpha):
    rng = np.random.default_rng(0)
    affinity = getattr(Geometry(torch.from_numpy(rng.normal(size=(120, 3))).float()), kind)(size)
    seeds = np.float32(rng.integers(10, size=120) == np.arange(3)[:, None])
    dense = np.array(affinity.toarray() if kind == "knn" else affinity.numpy(), dtype=float)
    exact = (1 - alpha) * np.linalg.solve(np.eye(120) - alpha * dense, seeds.T).T
    atol = 1e-5 + 2e-7 / (1 - alpha)  # the system is held in single precision
    np.testing.assert_allclose(propagate(affinity, seeds, alpha), exact, atol=atol)
