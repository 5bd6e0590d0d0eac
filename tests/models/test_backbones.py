"""Every backbone learns, and what is particular to each one holds."""

import sys

import numpy as np
import pytest
import torch
from torch import nn

import tabtide
from tables import make_table
from tabtide.data.source import Source
from tabtide.models import BACKBONES
from tabtide.models.backbones.tabnet import sparsemax
from tabtide.models.backbones.tangos import penalties
from tabtide.models.distributed import DistributedContext
from tabtide.models.training_loop import seeded

TREES = {name: {"rounds": 20, "lr": 0.3} for name in ("lightgbm", "xgboost", "catboost")}
QUICK = {"epochs": 4, "batch_size": 64, "lr": 0.02}
NETWORKS = {
    "ensemble": QUICK | {"width": 16, "rounds": 30},
    "ft_transformer": QUICK | {"dimension": 8, "depth": 1, "heads": 2},
    "tabm": QUICK | {"width": 16, "members": 4},
    # In 64 steps TabNet's sparse masks are unsettled, and the seed or rounding decides its score.
    "tabnet": QUICK | {"width": 8, "steps": 1, "epochs": 8},
    "tabr": QUICK | {"width": 16, "neighbours": 8},
    "switchtab": QUICK | {"dimension": 8, "depth": 1, "width": 16},
    "tangos": QUICK | {"width": 16, "neurons": 3},
}
SETTINGS = TREES | NETWORKS


def table(rows, prior, seed):
    """`age` all but gives the target away, and `years` is a rougher copy of it."""
    made = make_table(rows, prior, seed=seed)
    level = (made["y"] - 100) / 20 if prior is None else made["y"].factorize(sort=True)[0]
    rng = np.random.default_rng(seed + 100)
    return made.assign(age=level + rng.normal(0, 0.1, rows), years=level + rng.normal(0, 0.3, rows))


def source(prior):
    return Source.fit(table(300, prior, 0), table(100, prior, 1), "y")


def fit(name, given, **settings):
    backbone = BACKBONES.create(name, **SETTINGS[name] | settings)
    try:
        backbone.fit(given, 0, DistributedContext())
    except tabtide.TabtideError as error:
        if isinstance(error.__cause__, ImportError):
            pytest.skip(str(error))
        raise
    return backbone


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("prior", [(0.4, 0.3, 0.3), None], ids=["classes", "quantity"])
def test_a_backbone_learns_and_does_without_its_best_column(name, prior):
    given = source(prior)
    backbone, (rows, labels) = fit(name, given), given.validation
    whole, lacking = backbone.outputs(rows), backbone.outputs(rows.without(["age"]))
    if prior:
        assert (whole.argmax(axis=1) == labels).mean() > 0.9
        assert (lacking.argmax(axis=1) == labels).mean() > 0.7
    else:
        assert ((whole[:, 0] - labels) ** 2).mean() < 0.15
        assert ((lacking[:, 0] - labels) ** 2).mean() < 0.35


@pytest.mark.parametrize("name", TREES)
def test_masking_leaves_trees_as_they_were_on_complete_rows(name):
    given = source((0.5, 0.5))
    masked, plain = fit(name, given), fit(name, given, masking=False)
    rows, labels = given.validation
    np.testing.assert_array_equal(masked.outputs(rows), plain.outputs(rows))
    hits = [(each.outputs(rows.without(["age"])).argmax(1) == labels) for each in (masked, plain)]
    assert hits[0].mean() > hits[1].mean() + 0.15


@pytest.mark.parametrize("name", ["lightgbm", "ensemble"])
def test_a_row_is_answered_alike_among_complete_and_incomplete_ones(name):
    given = source((0.5, 0.5))
    backbone, rows = fit(name, given), given.validation.rows[:8]
    mixed = rows.masked(np.eye(8, len(given.schema.columns), dtype=bool))
    alone = np.concatenate([backbone.outputs(row) for row in mixed.batches(1)])
    np.testing.assert_allclose(backbone.outputs(mixed), alone, atol=1e-4)


def test_the_ensemble_leans_on_the_members_that_fit():
    def chequers(rows, seed):
        made = make_table(rows, seed=seed)
        return made.assign(y=(made["age"] // 8 + made["member"]) % 2 == 0)

    given = Source.fit(chequers(1500, 0), chequers(400, 1), "y")
    backbone = fit("ensemble", given, rounds=60)
    plain, masked, linear, _ = backbone.weights[0]
    assert plain + masked > 0.8 > 0.1 > linear
    rows, labels = given.validation
    assert (backbone.outputs(rows).argmax(axis=1) == labels).mean() > 0.95


def test_tabr_never_finds_a_training_row_itself():
    given = source(None)
    body, (rows, labels) = fit("tabr", given, epochs=1).network.body, given.train

    def finds_itself(rows, labels):
        x = torch.from_numpy(rows.dense)
        nearest = body._nearest(body.key(body.encoder(x)), x, labels)
        return (nearest == torch.arange(len(x))[:, None]).any(dim=1)

    assert finds_itself(rows, None).all()
    assert not finds_itself(rows, torch.tensor(labels)).any()
    assert not finds_itself(rows.without(["noise", "colour"]), torch.tensor(labels)).any()


def test_sparsemax_is_the_projection_onto_probabilities():
    z = torch.tensor([[2.0, 0.5, 0.0], [0.6, 0.2, -1.0], [0.0, 0.0, 0.0]])
    expected = torch.tensor([[1, 0, 0], [0.7, 0.3, 0], [1 / 3, 1 / 3, 1 / 3]])
    torch.testing.assert_close(sparsemax(z), expected)


def test_tangos_penalties_are_those_of_the_whole_jacobian():
    with seeded(0):
        body, x = nn.Sequential(nn.Linear(4, 3), nn.Tanh()), torch.randn(5, 4)
    jacobians = torch.stack([torch.autograd.functional.jacobian(body, row) for row in x])
    pairs = [(0, 1), (0, 2), (1, 2)]
    cosines = [torch.cosine_similarity(jacobians[:, i], jacobians[:, j]) for i, j in pairs]
    expected = jacobians.abs().mean(), torch.stack(cosines).abs().mean()
    torch.testing.assert_close(penalties(body, x, 3), expected)


@pytest.mark.parametrize(
    ("name", "package", "extra"),
    [("xgboost", "xgboost", "xgboost"), ("tabm", "tabm", "networks")],
)
def test_a_missing_package_names_its_extra(name, package, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(tabtide.TabtideError, match=rf"\[{extra}\]"):
        tabtide.train(make_table(50), "y", name)


ODD_TABLES = {
    "eight rows": lambda: make_table(8, (0.5, 0.5)),
    "eight rows of a quantity": lambda: make_table(8, None),
    "one category": lambda: make_table(60)[["colour", "y"]],
    "one number": lambda: make_table(60, None)[["age", "y"]],
    "a class of one row": lambda: make_table(60).assign(y=["rare", *["a", "b"] * 29, "a"]),
}


@pytest.mark.parametrize("kind", ODD_TABLES)
def test_the_default_backbone_trains_on_odd_tables(kind):
    rows = ODD_TABLES[kind]()
    out = tabtide.train(rows, "y", width=8, epochs=1, rounds=5).predict(rows)
    assert np.isfinite(out.select_dtypes("number")).all().all()
    assert len(out) == len(rows)
