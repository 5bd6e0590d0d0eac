"""The one evaluator: when it hands out labels, and that every way of using it scores alike."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference

import tabtide
from tables import make_table
from tabtide.data.tasks import load_task
from tabtide.evaluation.evaluator import UNSEEN_CLASS, Evaluator, LabelSchedule, play
from tabtide.evaluation.metrics import ALL_METRICS
from tabtide.experiments.runner import run_spec
from tabtide.experiments.spec import Spec
from tabtide.experiments.sweeps.runner import run_sweep
from tabtide.experiments.sweeps.spec import SweepSpec

BATCH = 100


class Spy:
    """Stands in for an adapter, and notes how many rows it had predicted when each label came."""

    def __init__(self):
        self.predicted, self.arrivals, self.labels = 0, {}, {}

    def advance(self, rows, ids):
        self.predicted += len(rows)

    def learn_rows(self, rows, labels, ids):
        assert not self.arrivals.keys() & set(ids)
        self.arrivals |= dict.fromkeys(ids.tolist(), self.predicted)
        self.labels |= dict(zip(ids.tolist(), labels, strict=True))


@pytest.fixture(scope="module")
def table():
    return make_table(1000, (0.4, 0.5, 0.1), seed=3)


def played(model, table, schedule, *cuts):
    rows, labels = model.encode(table.drop(columns="y")), model.target.encode(table["y"])
    evaluator, spy = Evaluator(model.target, rows, labels), Spy()
    for start, stop in zip([0, *cuts], [*cuts, None], strict=True):
        play(spy, replace(evaluator, schedule=schedule).batches(BATCH, start, stop))
    return spy


def test_by_default_no_label_arrives(model, table):
    assert played(model, table, LabelSchedule()).arrivals == {}


@pytest.mark.parametrize("delay", [0, 30, 250])
def test_a_label_arrives_once_after_its_row_and_its_delay(model, table, delay):
    spy = played(model, table, LabelSchedule(delay))
    assert list(spy.arrivals) == list(range(1000 - delay))
    assert all(delay < when - row <= delay + BATCH for row, when in spy.arrivals.items())
    expected = table["y"].replace({"maybe": UNSEEN_CLASS})
    assert list(spy.labels.values()) == expected[: 1000 - delay].tolist()


def test_a_share_of_the_labels_arrives_wherever_the_stream_is_cut(model, table):
    schedule = LabelSchedule(0, share=0.2)
    arrivals = played(model, table, schedule).arrivals
    assert 160 < len(arrivals) < 240
    assert played(model, table, schedule, 300, 700).arrivals == arrivals


def reference_scores(labels, predicted):
    if "p_yes" not in predicted:
        return {
            "mae": reference.mean_absolute_error(labels, predicted["prediction"]),
            "covered": labels.between(predicted["lower"], predicted["upper"]).mean(),
        }
    classes = predicted["prediction"]
    return {
        "accuracy": reference.accuracy_score(labels, classes),
        "balanced_accuracy": reference.balanced_accuracy_score(labels, classes),
        "macro_f1": reference.f1_score(labels, classes, average="macro"),
        "auroc": reference.roc_auc_score(labels == "yes", predicted["p_yes"]),
        "log_loss": reference.log_loss(labels == "yes", predicted["p_yes"].clip(1e-7, 1 - 1e-7)),
    }


def with_late_labels(adapter, table):
    """Predict a table in batches, and give each batch's labels by id after the next batch."""
    parts, earlier = [], None
    for start in range(0, len(table), BATCH):
        batch = table.iloc[start : start + BATCH]
        rows, attrs = adapter.encode(batch.drop(columns="y"))
        ids = start + np.arange(len(batch))
        parts.append(adapter.table(adapter.advance(rows, ids), batch.index, attrs))
        if earlier:
            adapter.learn_rows(*earlier)
        earlier = rows, batch["y"], ids
    return pd.concat(parts)


@pytest.mark.parametrize(
    ("method", "priors", "delay"),
    [
        ({"name": "ot3a", "lr": 1e-3}, [(0.8, 0.2), (0.4, 0.6)], None),
        ({"name": "auto"}, [(0.8, 0.2), (0.4, 0.6)], None),
        ({"name": "auto"}, [(0.8, 0.2), (0.4, 0.6)], BATCH),
        ({"name": "auto"}, [None, None], BATCH),
    ],
    ids=["ot3a", "auto", "late labels", "regression"],
)
def test_step_evaluate_run_and_a_trial_give_the_same_scores(method, priors, delay, tmp_path):
    make_table(1500, priors[0]).to_parquet(tmp_path / "old.parquet")
    make_table(1000, priors[1], shift=0.5, seed=1).to_parquet(tmp_path / "new.parquet")
    coverage = 0.8 if delay else None
    split = {"file": tmp_path / "new.parquet"}
    keys = {
        "tasks": [{"table": tmp_path / "old.parquet", "target": "y", "split": split}],
        "backbones": [{"name": "mlp", "width": 16, "epochs": 3}],
        "methods": [method],
        "streams": "file",
        "batch_size": BATCH,
        "label_delay": delay,
        "coverage": coverage,
        "shard_size": 400,
        "models": tmp_path / "models",
    }
    spec = Spec.parse(keys)
    run = run_spec(spec, tmp_path / "run").iloc[0]
    study = SweepSpec.parse(keys | {"space": {"batch_size": [50, BATCH]}, "select": "none"})
    trial = run_sweep(study, tmp_path / "sweep").iloc[1]
    [folder] = (tmp_path / "models").iterdir()
    model, table = tabtide.load(folder), load_task(spec.tasks[0]).splits["ood_test"]
    options = {"batch_size": BATCH, "label_delay": delay, "coverage": coverage}
    evaluated = tabtide.evaluate(model, table, [method], **options)

    adapter = tabtide.adapt(model, method, coverage=coverage)
    predicted = with_late_labels(adapter, table) if delay else adapter.step(table, BATCH)
    for metric, expected in reference_scores(table["y"], predicted).items():
        assert run[metric] == pytest.approx(expected, rel=1e-5)
    scored = [metric for metric in ALL_METRICS if metric in evaluated]
    assert run[scored].tolist() == trial[scored].tolist() == evaluated[scored].iloc[1].tolist()


def test_rows_without_a_label_are_streamed_and_not_scored(model, table):
    table = table[table["y"] != "maybe"]
    gaps = table.assign(y=table["y"].where(np.arange(len(table)) % 3 > 0))
    scores = tabtide.evaluate(model, gaps, "ot3a").loc["ot3a"]
    predicted = tabtide.adapt(model, "ot3a").step(table.drop(columns="y"), 512)["prediction"]
    assert scores["rows"] == gaps["y"].count()
    assert scores["accuracy"] == pytest.approx((predicted == table["y"])[gaps["y"].notna()].mean())


def test_a_table_that_is_sorted_by_its_class_is_played_shuffled(model, caplog):
    table = make_table(3000, (0.5, 0.5), seed=4)
    as_it_came = tabtide.evaluate(model, table, "auto", batch_size=BATCH)["accuracy"]
    assert "sorted" not in caplog.text
    exported = tabtide.evaluate(model, table.sort_values("y"), "auto", batch_size=BATCH)["accuracy"]
    assert "sorted by 'y'" in caplog.text
    assert exported.tolist() == pytest.approx(as_it_came.tolist(), abs=0.02)


def test_a_baseline_keeps_the_likeliest_class_unless_it_is_given_an_objective(model, table):
    budget = {"budget": 0.05}
    methods = ["auto", {"name": "source", "objective": budget, "label": "top"}]
    scores = tabtide.evaluate(model, table, methods, objective=budget)
    likeliest = model.predict(table.drop(columns="y"))["prediction"]
    assert scores["flagged"]["source"] == (likeliest == "yes").mean() > 0.2
    assert scores["flagged"][["auto", "top"]].tolist() == pytest.approx([0.05, 0.05], abs=0.005)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_method_that_diverges_has_no_scores_and_the_others_do(model, table, caplog):
    scores = tabtide.evaluate(model, table, [{"name": "tent", "lr": 1e30}], batch_size=BATCH)
    assert scores["accuracy"].notna().to_dict() == {"source": True, "tent (lr=1e+30)": False}
    assert "tent (lr=1e+30) has no scores" in caplog.text
