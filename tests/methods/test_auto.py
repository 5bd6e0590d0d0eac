"""What `auto` gains on streams whose shift is known."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, f1_score, log_loss

import tabtide
from tables import make_table
from tabtide.storage import serialisation

OBJECTIVES = {
    "accuracy": accuracy_score,
    "balanced_accuracy": balanced_accuracy_score,
    "macro_f1": lambda y, predicted: f1_score(y, predicted, average="macro"),
}


def play(model, table, objective="accuracy", batch_size=512, **settings):
    adapter = tabtide.adapt(model, objective=objective, **settings)
    return adapter.step(table.drop(columns="y"), batch_size), adapter


def gain(model, table, objective="accuracy", **settings):
    """Points of the objective over the unadapted model."""
    score, out = OBJECTIVES[objective], play(model, table, objective, **settings)[0]
    plain = model.predict(table.drop(columns="y"))
    return 100 * (score(table["y"], out["prediction"]) - score(table["y"], plain["prediction"]))


def loss(table, out):
    return log_loss(table["y"], out.drop(columns="prediction"))


def in_runs(*shares, rows=768):
    parts = [make_table(rows, (1 - share, share), seed=i) for i, share in enumerate(shares, 1)]
    return pd.concat(parts, ignore_index=True)


def clouds(rows, shares, seed, drift=0.0, spread=0.5):
    """One Gaussian for each class. Over the rows, each mean moves in a direction of its own."""
    centres, moves = np.random.default_rng(0).normal(0, spread, (2, len(shares), 16))
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), rows, p=shares / shares.sum())
    x = centres[y] + np.linspace(0, drift, rows)[:, None] * moves[y] + rng.normal(size=(rows, 16))
    return pd.DataFrame(x).rename(columns=str).assign(y=y)


@pytest.fixture(scope="module")
def model():
    """A small MLP. `auto` finds a moderate change of mix only against enough validation rows."""
    validation = make_table(2000, seed=9)
    return tabtide.train(make_table(1600), "y", "mlp", validation=validation, width=32, epochs=10)


@pytest.fixture(scope="module")
def separated():
    """A model of ten classes that hardly overlap."""
    source = clouds(2500, np.ones(10), seed=1, spread=0.9)
    return tabtide.train(source, "y", "mlp", task="classification", width=64, epochs=15)


@pytest.mark.parametrize("share", [0.05, 0.5, 0.85])
def test_a_new_class_mix_is_found_and_the_probabilities_follow_it(model, share):
    table = make_table(4000, (1 - share, share), seed=1)
    out, adapter = play(model, table)
    assert adapter.insights()["class_mix"]["yes"] == pytest.approx(share, abs=0.06)
    assert loss(table, out) < 0.9 * loss(table, model.predict(table))
    assert gain(model, table) > 1.5
    assert abs(gain(model, table, reweight=False)) < 1


def test_a_new_class_mix_is_used_although_an_unrelated_column_moved_too(model):
    table = make_table(4000, (0.3, 0.7), seed=1)
    assert gain(model, table.assign(noise=table["noise"] + 0.7)) > 6


@pytest.mark.parametrize("shift", [-0.5, 0.5, 1.0])
def test_a_column_that_moves_is_not_taken_for_a_class_mix(model, shift):
    table = make_table(4000, shift=shift, seed=1)
    out = play(model, table)[0]
    assert out["p_yes"].mean() == pytest.approx(model.predict(table)["p_yes"].mean(), abs=0.03)


def test_the_objective_moves_predictions_alone_and_each_serves_its_own(model):
    # At a share of 0.1, the rules for accuracy and for macro-F1 score within 0.3 points of F1.
    table = make_table(10_000, (0.95, 0.05), seed=1)
    outs = {objective: play(model, table, objective)[0] for objective in OBJECTIVES}
    for objective, score in OBJECTIVES.items():
        assert max(outs, key=lambda name: score(table["y"], outs[name]["prediction"])) == objective
        assert outs[objective]["p_yes"].equals(outs["accuracy"]["p_yes"])


@pytest.mark.parametrize("objective", list(OBJECTIVES))
def test_runs_of_a_class_are_followed(model, objective):
    table = in_runs(0.05, 0.8, 0.1, 0.02, 0.9, 0.3)
    assert gain(model, table, objective) > gain(model, table, objective, track=False) + 3


def test_the_reported_class_mix_is_that_of_the_latest_rows(model):
    adapter = play(model, make_table(8000, seed=1))[1]
    out = adapter.step(make_table(1024, (0.1, 0.9), seed=2), 32)
    assert out["p_yes"][256:512].mean() > 0.7
    latest = out["p_yes"][-512:].mean()
    assert adapter.insights()["class_mix"]["yes"] == pytest.approx(latest, abs=0.05)


def test_a_correction_is_revoked_by_the_first_batch_that_contradicts_it(model):
    adapter = play(model, make_table(4000, (0.2, 0.8), seed=1))[1]
    table = make_table(4000, seed=2)
    segment = table[table["colour"] == "blue"][:256]
    fresh = tabtide.adapt(model, reweight=False, track=False).step(segment)
    assert adapter.predict(segment)["p_yes"].mean() > fresh["p_yes"].mean() + 0.2
    np.testing.assert_allclose(adapter.step(segment)["p_yes"], fresh["p_yes"], atol=1e-6)


@pytest.mark.parametrize("table", [make_table(1000, (0.5, 0.5), seed=1), in_runs(0.1, 0.8)])
def test_one_row_at_a_time_does_nearly_as_well_as_batches(model, table):
    single, batched = (gain(model, table, batch_size=size, check=False) for size in (1, 512))
    assert single > batched - 3 > 0


def test_the_mix_of_many_classes_is_found():
    even, rng = np.ones(30), np.random.default_rng(0)
    source = clouds(5000, even, seed=1)
    model = tabtide.train(source, "y", "mlp", task="classification", width=64, epochs=15)
    assert gain(model, clouds(4000, even, seed=2)) > -0.7
    assert gain(model, clouds(4000, rng.dirichlet(0.5 * even), seed=2)) > 2
    assert list(tabtide.adapt(model).insights()["class_mix"]) == list(range(30))


def test_classes_that_drift_gradually_are_followed(separated):
    table = clouds(8000, np.ones(10), seed=2, drift=1.5, spread=0.9)
    assert gain(separated, table) > gain(separated, table, follow=False) + 5 > 4


def test_moved_class_means_are_dropped_when_the_source_returns(separated):
    adapter = play(separated, clouds(6000, np.ones(10), seed=2, drift=1.5, spread=0.9))[1]
    table = clouds(1024, np.ones(10), seed=3, spread=0.9)
    assert loss(table, adapter.step(table)) < 1.1 * loss(table, separated.predict(table))


def test_rows_far_from_the_source_are_predicted_with_less_confidence(separated):
    near = clouds(1000, np.ones(10), seed=2, spread=0.9)
    far = near + np.r_[2.5 * (-1) ** np.arange(16), 0]

    def confidence(table, **settings):
        out = play(separated, table, repair=False, follow=False, **settings)[0]
        return out.drop(columns="prediction").max(axis=1).mean()

    assert confidence(near) == pytest.approx(confidence(near, blend=False, temper=False))
    assert confidence(far) < confidence(far, temper=False) - 0.05


def test_rare_levels_are_masked_once_they_are_common():
    source = make_table(12_000)
    is_rare = (source["y"] == "yes") & (source.index < 2000)
    source["agent"] = np.where(is_rare, 100 + is_rare.cumsum() // 9, source.index % 31).astype(str)
    model = tabtide.train(source, "y", "mlp", width=32, epochs=5, categorical="agent")
    agents = next(column for column in model.schema.columns if column.name == "agent").levels
    target = make_table(2000, seed=1).assign(agent=agents[-1])
    assert gain(model, target, repair=False) > gain(model, target, repair=False, mask=False) + 10


@pytest.mark.parametrize("value", [np.inf, -1e300, 1e12])
def test_a_batch_of_absurd_numbers_leaves_no_lasting_mark(model, value):
    table = make_table(3000, (0.5, 0.5), seed=1)
    adapter = tabtide.adapt(model)
    adapter.step(make_table(512, (0.5, 0.5), seed=2).assign(age=value, income=value, noise=value))
    after, clean = adapter.step(table, 512), play(model, table, "macro_f1")[0]
    assert (after["prediction"] == clean["prediction"])[1536:].mean() > 0.97


def test_neither_the_state_nor_the_summary_grows_with_the_rows(model):
    short, long = (play(model, make_table(rows, seed=1))[1] for rows in (1024, 30_000))
    sizes = [len(serialisation.pack(each.method.state_dict())) for each in (short, long)]
    assert sizes[1] < 1.05 * sizes[0] < 5000
    larger = tabtide.train(make_table(20_000), "y", "mlp", width=32, epochs=1)
    sizes = [len(serialisation.pack(each.summaries["method/auto"])) for each in (model, larger)]
    assert sizes[1] < 1.05 * sizes[0] < 5000
