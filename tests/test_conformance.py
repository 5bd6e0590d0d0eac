"""The contract of every method and backbone. A new entry in either table inherits it."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tabtide
from tables import make_table
from tabtide.errors import UnsupportedError
from tabtide.methods import METHODS
from tabtide.methods.method import Method
from tabtide.models import BACKBONES, DEFAULT_BACKBONE
from tabtide.models.neural import Neural
from tabtide.storage import serialisation
from zoo import NAMES, PRIORS, Zoo

NETWORKS = [name for name in NAMES if issubclass(BACKBONES[name], Neural)]
LEARNERS = [m for m in METHODS if "network" in METHODS[m].needs or "learner" in METHODS[m].state]


def meet(backbone, method):
    """Whether a pair takes the whole suite. Every other pair takes one batch, further down."""
    if backbone == "mlp":
        return True
    if backbone in (DEFAULT_BACKBONE, "wrapped_module"):
        return not METHODS[method].costly
    return method == "auto" or (method == "eata" and backbone in NETWORKS)


PAIRS = [(backbone, method) for backbone in NAMES for method in METHODS if meet(backbone, method)]
OTHER_TIMINGS = [
    {"name": "tent", "predict": "before"},
    {"name": "tent", "predict": "before", "steps": 2},
    {"name": "ot3a", "predict": "after"},
]
SEEDED = settings(derandomize=True, database=None, deadline=None, phases=[Phase.generate])
every_pair = pytest.mark.parametrize(("backbone", "method"), PAIRS)
every_backbone = pytest.mark.parametrize("backbone", NAMES)
every_method = pytest.mark.parametrize("method", list(METHODS))


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    return Zoo(tmp_path_factory.mktemp("zoo"))


def target_rows(rows, classes=2, seed=1):
    """Rows whose class mix and features have both moved, on an index of their own."""
    prior = PRIORS[classes] and PRIORS[classes][::-1]
    table = make_table(rows, prior, shift=0.3, seed=seed).drop(columns="y")
    return table.set_axis(np.arange(rows)[::-1] * 2)


def stream(classes=2):
    return [target_rows(rows, classes, seed) for seed, rows in enumerate([96, 1, 64, 40], 1)]


def play(adapter, batches):
    return pd.concat([adapter.step(batch) for batch in batches])


def assert_same(left, right):
    pd.testing.assert_frame_equal(left, right, check_exact=True)


def assert_valid(out, batch, model):
    assert list(out.columns) == ["prediction", *(f"p_{name}" for name in model.classes)]
    assert out.index.equals(batch.index)
    if not model.classes:
        assert np.isfinite(out["prediction"]).all()
        return
    p = out.drop(columns="prediction").to_numpy()
    assert out["prediction"].isin(model.classes).all()
    assert ((p >= 0) & (p <= 1)).all()
    np.testing.assert_allclose(p.sum(axis=1), 1, atol=1e-6)


def weights(state):
    """All the weights of the networks within a method's state, as one vector."""
    if "network" in state:
        return torch.cat([values.flatten().float() for values in state["network"].values()])
    inner = [weights(part) for part in state.values() if isinstance(part, dict)]
    return torch.cat([torch.empty(0), *inner])


@every_pair
@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_are_valid(zoo, backbone, method, classes):
    adapter = zoo.adapter(backbone, method, classes)
    for batch in stream(classes):
        assert_valid(adapter.step(batch), batch, adapter.model)


@every_pair
def test_an_empty_batch_gives_no_rows_and_changes_nothing(zoo, backbone, method):
    adapter, empty = zoo.adapter(backbone, method), target_rows(0)
    before = adapter.snapshot()
    assert_valid(adapter.step(empty), empty, adapter.model)
    assert adapter.snapshot() == before


@every_pair
def test_predict_answers_and_learns_nothing(zoo, backbone, method):
    adapter, first, second = zoo.adapter(backbone, method), *stream()[::2]
    adapter.step(first)
    before = adapter.snapshot()
    out = adapter.predict(second)
    assert_valid(out, second, adapter.model)
    assert adapter.snapshot() == before
    assert_same(adapter.predict(second), out)


@pytest.mark.parametrize("choice", [*METHODS, *OTHER_TIMINGS], ids=str)
def test_a_method_predicts_before_or_after_its_update_as_it_says(zoo, choice):
    adapter, unchanged = zoo.adapter("mlp", choice), []
    for seed in range(4):
        batch = target_rows(256, seed=seed)
        before = adapter.predict(batch).filter(like="p_")
        unchanged.append(np.allclose(adapter.step(batch).filter(like="p_"), before, 0, 1e-9))
    if type(adapter.method).infer is Method.infer:  # a copy of the method takes the step
        assert all(unchanged)
    else:
        assert all(unchanged) == (adapter.method.predicts == "before")


@every_pair
def test_a_stream_of_single_rows(zoo, backbone, method):
    adapter, rows = zoo.adapter(backbone, method), target_rows(6)
    assert_valid(play(adapter, [rows.iloc[[i]] for i in range(6)]), rows, adapter.model)


@pytest.mark.parametrize(("backbone", "method"), [p for p in PAIRS if {"mlp", "auto"} & set(p)])
def test_a_batch_of_ten_thousand_rows(zoo, backbone, method):
    adapter, batch = zoo.adapter(backbone, method), target_rows(10_000)
    assert_valid(adapter.step(batch), batch, adapter.model)


@every_pair
def test_the_same_seed_gives_the_same_result_in_any_column_order(zoo, backbone, method):
    first = play(zoo.adapter(backbone, method), stream())
    with torch.no_grad():
        reordered = [batch[batch.columns[::-1]] for batch in stream()]
        assert_same(play(zoo.adapter(backbone, method), reordered), first)


@every_pair
def test_save_load_and_continue_equals_an_unbroken_run(zoo, backbone, method, tmp_path):
    adapter, batches = zoo.adapter(backbone, method), stream()
    play(adapter, batches[:2])
    reopened = zoo.reopen(adapter, adapter.model, tmp_path)
    assert_same(play(reopened, batches[2:]), play(adapter, batches[2:]))


@every_pair
def test_what_the_caller_owns_is_unchanged(zoo, backbone, method):
    model, batches = zoo.model(backbone), stream()
    predictions, summaries = model.predict(batches[0]), serialisation.pack(model.summaries)
    random_state = torch.get_rng_state()
    play(zoo.adapter(backbone, method), batches)
    assert_same(model.predict(batches[0]), predictions)
    assert serialisation.pack(model.summaries) == summaries
    assert_same(pd.concat(batches), pd.concat(stream()))
    assert torch.equal(torch.get_rng_state(), random_state)


@every_pair
def test_huge_and_infinite_values_do_not_poison_later_batches(zoo, backbone, method):
    wild = target_rows(24, seed=9)
    wild[["age", "noise"]] = np.resize([np.inf, -np.inf, 1e308, -1e30, np.nan, 1e9, 0], (24, 2))
    hit, spared, batches = zoo.adapter(backbone, method), zoo.adapter(backbone, method), stream()
    assert_valid(hit.step(wild), wild, hit.model)
    after, clean = play(hit, batches * 2), play(spared, batches * 2)
    assert_valid(after, pd.concat(batches * 2), hit.model)
    # On a model with nearly constant scores, two equally good decision rules differ in many rows.
    same_scores = np.isclose(after["p_yes"], clean["p_yes"], rtol=0, atol=1e-9)
    assert ((after["prediction"] == clean["prediction"]) | same_scores).tail(200).mean() > 0.85
    assert weights(hit.method.state_dict()).isfinite().all()


@pytest.mark.parametrize(("backbone", "method"), [p for p in PAIRS if p[1] in LEARNERS])
@pytest.mark.parametrize("classes", [2, 4])
def test_a_gradient_method_keeps_moving_its_weights(zoo, backbone, method, classes):
    adapter = zoo.adapter(backbone, method, classes)
    for seed in range(3):
        before = weights(adapter.method.state_dict())
        adapter.step(target_rows(128, classes, seed))
        assert not torch.equal(weights(adapter.method.state_dict()), before)


@every_method
def test_a_method_handles_regression_or_says_that_it_needs_classes(zoo, method):
    model, batch = zoo.model("mlp", "quantity"), target_rows(50, "quantity")
    if "classes" in METHODS[method].needs:
        with pytest.raises(UnsupportedError, match="needs classes"):
            tabtide.adapt(model, method)
    else:
        assert_valid(tabtide.adapt(model, method).step(batch.drop(columns="age")), batch, model)


def test_every_method_works_after_training_on_a_tiny_table(zoo):
    model, batch = zoo.train("mlp", classes=4, rows=14, prepare=list(METHODS)), target_rows(30)
    for method in METHODS:
        assert_valid(tabtide.adapt(model, method).step(batch), batch, model)


@every_backbone
@every_method
def test_any_pair_works_on_absent_columns_or_is_refused_by_name(zoo, backbone, method):
    model, batch = zoo.model(backbone, 4), target_rows(20, 4).drop(columns="noise")
    if METHODS[method].obstacle(model):
        with pytest.raises(UnsupportedError, match=f"{method} cannot adapt this model"):
            tabtide.adapt(model, method)
    else:
        assert_valid(tabtide.adapt(model, method).step(batch), batch, model)


@every_backbone
@pytest.mark.parametrize("classes", PRIORS)
def test_a_model_predicts_each_row_on_its_own_and_survives_saving(zoo, backbone, classes, tmp_path):
    model, batch = zoo.model(backbone, classes), target_rows(40, classes)
    whole, numbers = model.predict(batch), slice(1 if model.classes else 0, None)
    assert_valid(whole, batch, model)
    assert_valid(model.predict(batch[:0]), batch[:0], model)
    parts = pd.concat([model.predict(batch[:1]), model.predict(batch[1:])])
    np.testing.assert_allclose(parts.iloc[:, numbers], whole.iloc[:, numbers], 1e-4, 1e-4)
    assert_same(zoo.reopen(model, model, tmp_path).predict(batch[batch.columns[::-1]]), whole)


@every_backbone
def test_training_repeats_for_a_seed(zoo, backbone):
    batch = target_rows(50)
    assert_same(zoo.train(backbone).predict(batch), zoo.model(backbone).predict(batch))


@st.composite
def odd_batches(draw):
    """A few rows, some repeated, with any number in a cell, a new category and absent columns."""
    batch = target_rows(12).iloc[draw(st.lists(st.integers(0, 11), max_size=12))]
    ages = draw(st.lists(st.floats(), min_size=len(batch), max_size=len(batch)))
    batch = batch.assign(age=np.array(ages), colour=draw(st.sampled_from(["red", "mauve", None])))
    return batch[draw(st.lists(st.sampled_from(list(batch.columns)), min_size=1, unique=True))]


@every_method
@settings(SEEDED, max_examples=12)
@given(st.sampled_from([2, 4]), st.lists(odd_batches(), min_size=1, max_size=4))
def test_any_stream_is_valid_and_survives_a_restart_at_each_batch(zoo, method, classes, batches):
    unbroken = zoo.adapter("mlp", method, classes)
    for batch in batches:
        restarted = zoo.adapter("mlp", method, classes)
        restarted.restore(unbroken.snapshot())
        out = unbroken.step(batch)
        assert_valid(out, batch, unbroken.model)
        assert_same(restarted.step(batch), out)


@every_method
@settings(SEEDED, max_examples=5)
@given(st.lists(st.integers(0, 40), min_size=1, max_size=3))
def test_empty_batches_and_the_callers_index_change_nothing(zoo, method, sizes):
    batches = [target_rows(size, seed=seed) for seed, size in enumerate([*sizes, 5])]
    plain = play(zoo.adapter("mlp", method), [batch for batch in batches if len(batch)])
    renamed = [batch.set_axis(["same"] * len(batch)) for batch in batches]
    padded = [part for batch in renamed for part in (batch[:0], batch)]
    assert_same(play(zoo.adapter("mlp", method), padded).set_axis(plain.index), plain)


@every_method
@settings(SEEDED, max_examples=5)
@given(st.integers(1, 60), st.integers(8, 40))
def test_a_table_taken_in_batches_equals_those_batches_one_by_one(zoo, method, rows, size):
    table = target_rows(rows)
    batches = [table[first : first + size] for first in range(0, rows, size)]
    whole = zoo.adapter("mlp", method).step(table, batch_size=size)
    assert_same(whole, play(zoo.adapter("mlp", method), batches))
