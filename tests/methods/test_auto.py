"""What `auto` does on streams whose shift is known."""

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
every_objective = pytest.mark.parametrize("objective", list(OBJECTIVES))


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


def in_runs(*shares, rows=600):
    parts = [
        make_table(rows, (1 - share, share), seed=seed) for seed, share in enumerate(shares, 1)
    ]
    return pd.concat(parts, ignore_index=True)


def blobs(rows, shares, seed):
    """Any number of classes, each a cloud in twenty columns."""
    centres = np.random.default_rng(0).normal(0, 0.5, (len(shares), 20))
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), rows, p=shares / shares.sum())
    return pd.DataFrame(centres[y] + rng.normal(size=(rows, 20))).rename(columns=str).assign(y=y)


@every_objective
def test_unshifted_rows_lose_nothing(model, objective):
    assert gain(model, make_table(20_000, seed=1), objective) > -0.3


def test_unshifted_rows_keep_their_probabilities_and_report_nothing(model):
    table = make_table(4000, seed=1)
    out, adapter = play(model, table)
    assert loss(table, out) < loss(table, model.predict(table)) + 0.003
    assert adapter.insights()["moved"] == []
    assert adapter.insights()["class_mix"] == pytest.approx({"no": 0.8, "yes": 0.2}, abs=0.03)


@pytest.mark.parametrize("share", [0.05, 0.5, 0.85])
def test_a_new_class_mix_is_found_and_the_probabilities_follow_it(model, share):
    table = make_table(4000, (1 - share, share), seed=1)
    out, adapter = play(model, table)
    assert adapter.insights()["class_mix"]["yes"] == pytest.approx(share, abs=0.04)
    assert out["p_yes"].mean() == pytest.approx(share, abs=0.04)
    assert loss(table, out) < 0.9 * loss(table, model.predict(table))
    assert gain(model, table) > 1.5
    assert abs(gain(model, table, reweight=False)) < 1


def test_the_objective_moves_predictions_alone_and_each_serves_its_own(model):
    table = make_table(20_000, (0.96, 0.04), seed=1)
    outs = {objective: play(model, table, objective)[0] for objective in OBJECTIVES}
    for objective, score in OBJECTIVES.items():
        assert max(outs, key=lambda k: score(table["y"], outs[k]["prediction"])) == objective
        assert outs[objective]["p_yes"].equals(outs["accuracy"]["p_yes"])


def test_a_column_that_moves_is_named_and_not_taken_for_a_class_mix(model):
    table = make_table(4000, shift=1, seed=1)
    out, adapter = play(model, table)
    [moved] = adapter.insights()["moved"]
    assert moved == {"column": "age", "shift": pytest.approx(0.93, abs=0.1)}
    assert out["p_yes"].mean() == pytest.approx(model.predict(table)["p_yes"].mean(), abs=0.02)
    assert gain(model, table.assign(age=table["age"] - 20), "balanced_accuracy") > 10


def test_a_new_class_mix_is_used_although_an_idle_column_moved_too(model):
    table = make_table(4000, (0.3, 0.7), seed=1)
    assert gain(model, table.assign(noise=table["noise"] + 0.7)) > 6


@every_objective
def test_runs_of_a_class_are_followed(model, objective):
    table = in_runs(0.05, 0.8, 0.1, 0.02, 0.9, 0.3)
    assert gain(model, table, objective) > gain(model, table, objective, track=False) + 3


def test_a_change_after_a_long_calm_is_seen_within_a_few_hundred_rows(model):
    adapter = play(model, make_table(20_000, seed=1))[1]
    adapter.step(make_table(256, (0.1, 0.9), seed=2).drop(columns="y"), 32)
    assert adapter.insights()["class_mix"]["yes"] > 0.7


def test_rows_sorted_by_a_column_are_not_taken_for_runs(model):
    table = make_table(4000, seed=1).sort_values("age")
    assert gain(model, table) > -0.5
    assert gain(model, table, guard=False) < -2


@pytest.mark.parametrize("table", [make_table(1500, (0.5, 0.5), seed=1), in_runs(0.1, 0.8, 0.2)])
def test_one_row_at_a_time_does_nearly_as_well_as_batches(model, table):
    single, batched = (gain(model, table, "macro_f1", batch_size=size) for size in (1, 512))
    assert single > batched - 2.5 > 0


@pytest.mark.parametrize("classes", [10, 100])
def test_many_classes(classes):
    even, rng = np.ones(classes), np.random.default_rng(0)
    source = blobs(6000, even, seed=1)
    model = tabtide.train(source, "y", "mlp", task="classification", width=64, epochs=15)
    runs = [blobs(600, rng.dirichlet(0.3 * even), seed) for seed in range(2, 8)]
    assert gain(model, blobs(4000, even, seed=2)) > -0.7
    assert gain(model, blobs(4000, rng.dirichlet(0.5 * even), seed=2)) > 1
    assert gain(model, pd.concat(runs, ignore_index=True)) > 2


def test_a_category_that_the_source_hardly_knew_is_set_aside_once_it_is_common():
    source = make_table(3000)
    lone = (source["y"] == "yes") & (source.index < 400)
    source["agent"] = np.where(lone, source.index, source.index % 31 - 31).astype(str)
    model = tabtide.train(source, "y", "mlp", width=32, epochs=10, categorical="agent")
    agents = next(column for column in model.schema.columns if column.name == "agent").levels
    target = make_table(3000, seed=1).assign(agent=agents[-1])
    assert gain(model, target) > gain(model, target, mask=False) + 10


@pytest.mark.parametrize("branches", [20, 36])
def test_a_file_from_one_small_branch_keeps_what_the_branch_says(branches):
    def table(branch, seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=len(branch))
        y = x + np.linspace(3, -3, branches)[branch] + rng.logistic(size=len(branch)) > 0
        return pd.DataFrame({"x": x, "branch": [f"B{i:02}" for i in branch], "y": y})

    sizes = np.linspace(100, 60, branches).astype(int)
    model = tabtide.train(table(np.arange(branches).repeat(sizes), 0), "y", width=32, epochs=10)
    assert gain(model, table(np.full(500, branches - 1), 1)) > -1


def test_numbers_far_from_the_source_make_it_less_sure():
    model = tabtide.train(blobs(3000, np.ones(3), 1), "y", "mlp", width=32, epochs=10)
    near = blobs(2000, np.ones(3), seed=2)
    far = near + np.r_[1.5 * (-1) ** np.arange(20), 0]

    def sureness(table, **settings):
        return play(model, table, **settings)[0].drop(columns="prediction").max(axis=1).mean()

    assert sureness(near) == pytest.approx(sureness(near, blend=False), abs=0.002)
    assert sureness(far) < sureness(far, blend=False) - 0.05
    single, batched = (play(model, far[:400], batch_size=size)[0][64:] for size in (1, 512))
    assert (single["p_0"] - batched["p_0"]).abs().mean() < 0.02


@pytest.mark.parametrize("value", [np.inf, -1e300, 1e12])
def test_a_batch_of_wild_numbers_leaves_no_mark(model, value):
    table = make_table(2000, (0.5, 0.5), seed=1)
    hit = tabtide.adapt(model)
    hit.step(make_table(512, (0.5, 0.5), seed=2).assign(age=value, income=value, noise=value))
    after, (clean, spared) = hit.step(table, 512), play(model, table, "macro_f1")
    assert (after["prediction"] == clean["prediction"]).mean() > 0.97
    assert hit.insights()["class_mix"] == pytest.approx(spared.insights()["class_mix"], abs=0.04)


def test_the_state_does_not_grow_with_the_stream(model):
    short, long = (play(model, make_table(rows, seed=1))[1] for rows in (1024, 102_400))
    assert len(long.snapshot()) < 1.01 * len(short.snapshot()) < 50_000


def test_the_summary_does_not_grow_with_the_source(model):
    larger = tabtide.train(make_table(20_000), "y", "mlp", width=32, epochs=1)
    small, large = (
        len(serialisation.pack(each.summaries["method/auto"])) for each in (model, larger)
    )
    assert large < 1.05 * small < 3000
