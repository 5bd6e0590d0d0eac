"""Whole sweeps, in this process."""

import shutil

import numpy as np
import pandas as pd
import pytest

from tables import make_table
from tabtide import TabtideError
from tabtide.data.dense import DenseLayout
from tabtide.data.source import Labelled
from tabtide.evaluation.evaluator import play
from tabtide.evaluation.metrics import METRICS
from tabtide.experiments import runner, stream_worker
from tabtide.experiments.results import read_results
from tabtide.experiments.runner import run_spec
from tabtide.experiments.spec import Spec, read_spec
from tabtide.experiments.sweeps import trial_runner
from tabtide.experiments.sweeps.runner import run_sweep
from tabtide.experiments.sweeps.search import search_locally
from tabtide.experiments.sweeps.selection import simulate_shift
from tabtide.experiments.sweeps.tune_folder import TuneFolder
from tabtide.methods.ot3a import OT3A
from tabtide.models.neural import Neural
from tabtide.storage import write_bytes

TEST_ROWS = 2700
SCORES = list(METRICS)
JOINT = read_spec("tuners", "ot3a")["space"] | {"lr": {"low": 1e-4, "high": 0.1, "log": True}}


@pytest.fixture
def played(monkeypatch):
    """The number of rows in each stream that is played."""
    seen = []

    def spy(adapter, batches):
        outputs = play(adapter, batches)
        seen.append(adapter.rows_seen)
        return outputs

    monkeypatch.setattr(trial_runner, "play", spy)
    monkeypatch.setattr(stream_worker, "play", spy)
    return seen


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(1) or original(*given))
    return calls


@pytest.mark.parametrize("absence", [{}, {"decrements": 0.4, "imputers": "random"}], ids=str)
def test_a_trial_has_the_scores_of_its_single_run(keys, tuner, tmp_path, monkeypatch, absence):
    monkeypatch.setattr(trial_runner, "CACHE_BYTES", 4_000_000)  # room for a few batches
    space = JOINT | {"batch_size": [128, 300]}
    study = tuner(space=space, search="random", trials=5, select="none", **absence)
    trials = run_sweep(study, tmp_path / "sweep")
    methods = [{"name": "ot3a", **row.dropna()} for _, row in trials[list(space)].iterrows()]
    job = {key: keys[key] for key in ("tasks", "backbones", "models")} | {"methods": methods}
    singles = run_spec(Spec.parse(job | absence), tmp_path / "run")
    assert trials["macro_f1"].nunique() == 5
    pd.testing.assert_frame_equal(trials[SCORES], singles[SCORES], check_exact=True)


def test_trials_share_the_encoding_and_without_learning_the_logits(tuner, tmp_path, monkeypatch):
    study = tuner(select="none", methods=[{"name": "ot3a", "lr": 0}], batch_size=1000)
    run_sweep(study, tmp_path / "train first")
    encodings = counted(monkeypatch, DenseLayout, "__call__")
    passes = counted(monkeypatch, Neural, "outputs")
    assert len(run_sweep(study, tmp_path / "counted")) == 4
    assert len(encodings) == len(passes) == 3


def test_run_repeats_the_winners_test_from_its_spec(tuner, tmp_path):
    trials = run_sweep(tuner(seeds=[0, 1]), tmp_path)
    tested = read_results(tmp_path, "test.csv").query("role == 'winner'").reset_index()
    assert set(tested["trial"]) == {trials.groupby("trial")["macro_f1"].mean().idxmax()}
    job = Spec.parse(read_spec("jobs", str(tmp_path / "best.yaml")))
    pd.testing.assert_frame_equal(run_spec(job, tmp_path / "again")[SCORES], tested[SCORES])


@pytest.mark.parametrize("select", ["target_validation", "label_free", "simulated"])
def test_only_the_winner_and_the_defaults_meet_the_test_stream(tuner, tmp_path, played, select):
    trials = run_sweep(tuner(select=select), tmp_path)
    assert set(trials["status"]) == {"finished"}
    assert TEST_ROWS not in played[: len(trials)]
    assert played[len(trials) :] in ([TEST_ROWS], [TEST_ROWS] * 2)


@pytest.mark.parametrize("select", ["label_free", "simulated"])
def test_a_choice_without_target_labels_does_not_depend_on_them(
    tuner, tmp_path, monkeypatch, select
):
    search, load = tuner(select=select, streams="runs"), runner.load_task
    honest = run_sweep(search, tmp_path / "honest")

    def scrambled(*given):
        task = load(*given)
        for split in ("ood_validation", "ood_test"):
            task.splits[split]["y"] = task.splits[split]["y"].to_numpy()[::-1]
        return task

    monkeypatch.setattr(runner, "load_task", scrambled)
    pd.testing.assert_frame_equal(run_sweep(search, tmp_path / "scrambled")[SCORES], honest[SCORES])
    assert honest["macro_f1"].nunique() > 1


def test_label_free_selection_reads_a_table_that_has_no_labels(tuner, tmp_path):
    make_table(333, seed=5).drop(columns="y").to_csv(table := tmp_path / "new.csv", index=False)
    trials = run_sweep(tuner(select="label_free", unlabelled=table), tmp_path / "out")
    assert set(trials["rows"]) == {333}


def test_a_simulated_shift_moves_the_class_mix_and_the_numbers(model):
    table = make_table(2000)
    source = Labelled(model.encode(table.drop(columns="y")), model.target.encode(table["y"]))
    shifts = [simulate_shift(source, model, np.random.default_rng(seed)) for seed in range(8)]
    assert np.ptp([shift.labels.mean() for shift in shifts]) > 0.15
    assert np.ptp([shift.rows.dense[:, 2].mean() for shift in shifts]) > 0.3


def test_asha_stops_weak_trials_on_a_prefix(tuner, tmp_path, played):
    search = tuner(space=JOINT, search="optuna", trials=30, early_stopping=True, batch_size=32)
    trials = run_sweep(search, tmp_path).set_index("trial")
    rows = trials.groupby("status")["rows"]
    assert rows.max()["stopped"] < rows.min()["finished"] == 300
    assert rows.size()["stopped"] >= 15
    assert sum(length for length in played if length != TEST_ROWS) < 0.8 * 30 * 300
    assert set(trials.loc[read_results(tmp_path, "test.csv")["trial"], "status"]) == {"finished"}


def test_optuna_moves_towards_better_settings(tuner, tmp_path):
    space = {"lr": {"low": 1e-3, "high": 10, "log": True}}
    search = tuner(space=space, search="optuna", trials=48, metric="log_loss", methods="tent")
    rates = run_sweep(search, tmp_path)["lr"]
    assert rates[24:].median() < rates[1:24].median() / 5


def test_an_interrupted_search_resumes_to_the_same_end(tuner, tmp_path, played):
    search = tuner(space=JOINT, search="optuna", trials=28, batch_size=128)
    whole = run_sweep(search, tmp_path / "whole")
    needed = len(played)

    def interrupted(trials, out, on_result):
        def until_the_tenth(config, result):
            on_result(config, result)
            if config["trial"] == 9:
                raise KeyboardInterrupt

        search_locally(trials, out, until_the_tenth)

    with pytest.raises(KeyboardInterrupt):
        run_sweep(search, tmp_path / "broken", search=interrupted)
    assert needed < len(played) < 2 * needed
    for _ in range(2):
        pd.testing.assert_frame_equal(run_sweep(search, tmp_path / "broken"), whole)
        assert len(played) == 2 * needed


def test_more_trials_play_only_the_new_ones(tuner, tmp_path, played):
    search = {"space": JOINT, "search": "optuna", "batch_size": 300}
    first = run_sweep(tuner(**search, trials=26), tmp_path)
    pd.testing.assert_frame_equal(run_sweep(tuner(**search, trials=28), tmp_path)[:26], first)
    assert played.count(300) == 28


def test_tunes_pickles_are_read_only_where_they_were_written(tuner, tmp_path):
    def resumable(out, **changes):
        found = []

        def search(trials, out, on_result):
            folder = TuneFolder(out, trials, actors=2)
            found.append(folder.can_resume())
            folder.start_anew()
            write_bytes(folder.path / "experiment_state-0.json", b"")
            return search_locally(trials, out, on_result)

        run_sweep(tuner(select="none", space={"alpha": 0.2}, **changes), out, search=search)
        return found[0]

    assert [resumable(tmp_path / "out") for _ in range(2)] == [False, True]
    assert not resumable(shutil.copytree(tmp_path / "out", tmp_path / "copy"))
    assert not resumable(tmp_path / "out", batch_size=500)
    write_bytes(tmp_path / "mine/tune/notes", b"")
    with pytest.raises(TabtideError, match="not from tabtide"):
        resumable(tmp_path / "mine")


def test_a_failed_trial_is_reported_and_tried_again_next_time(tuner, tmp_path, monkeypatch):
    search, step = tuner(space={"alpha": [0.2, 0.7, 1]}), OT3A.step
    with monkeypatch.context() as patch:
        patch.setattr(OT3A, "step", lambda m, rows: 1 / 0 if m.alpha == 0.7 else step(m, rows))
        trials = run_sweep(search, tmp_path)
    assert list(trials["status"]) == ["finished", "finished", "failed", "failed"]
    assert "ZeroDivisionError" in trials["error"][2]
    assert "singular" in trials["error"][3]
    assert (tmp_path / "best.yaml").exists()
    assert list(run_sweep(search, tmp_path)["status"]) == [*["finished"] * 3, "failed"]


@pytest.mark.parametrize("space", [{"objective": ["accuracy", "speed"]}, {"batch_size": [64, 0]}])
def test_a_bad_objective_or_batch_size_fails_its_trial(tuner, tmp_path, space):
    trials = run_sweep(tuner(space=space), tmp_path)
    assert list(trials["status"]) == ["finished", "finished", "failed"]
    assert next(iter(space)) in trials["error"][2]


@pytest.mark.parametrize("search", ["one_at_a_time", "grid", "optuna"])
def test_a_fixed_setting_holds_in_every_trial(tuner, tmp_path, search):
    space = {"alpha": [0.2, 0.8], "lr": 0, "affinity": "knn"}
    space["k"] = {"values": [3], "when": {"affinity": "knn"}}
    trials = run_sweep(tuner(space=space, search=search, trials=4), tmp_path)
    [best] = read_spec("jobs", str(tmp_path / "best.yaml"))["methods"]
    rows = pd.concat([trials, read_results(tmp_path, "test.csv")]).to_dict("records")
    assert {(row["lr"], row["affinity"], row["k"]) for row in [*rows, best]} == {(0, "knn", 3)}


def test_trials_are_compared_by_the_objective_that_their_methods_share(tuner, tmp_path):
    def metric(**changes):
        run_sweep(tuner(**changes), tmp_path)
        return read_spec("tuners", str(tmp_path / "spec.yaml"))["metric"]

    balanced = {"name": "ot3a", "objective": "balanced_accuracy"}
    assert metric(methods=[balanced]) == "balanced_accuracy"
    assert metric(space={"objective": "accuracy"}) == "accuracy"
    assert metric(methods=[balanced, "ot3a"], metric="auroc") == "auroc"
    with pytest.raises(TabtideError, match=r"different objectives.*Set `metric`"):
        metric(methods=[balanced, "ot3a"])


def test_a_trial_that_is_skipped_where_others_are_scored_cannot_win(keys, tuner, tmp_path):
    both = {"backbones": [*keys["backbones"], "lightgbm"], "methods": ["tent", "ot3a"]}
    trials = run_sweep(tuner(**both, space={"lr": [0.001, 0.01]}), tmp_path)
    tested = read_results(tmp_path, "test.csv")
    for table in (trials, tested):
        assert table["status"].eq("failed").equals(table["method"].eq("tent"))
        assert table.query("method == 'tent'")["error"].str.contains("cannot be compared").all()
    assert tested.query("method == 'tent'")["macro_f1"].isna().all()
    assert set(tested.query("role == 'winner'")["method"]) == {"ot3a"}


def test_a_sweep_in_which_every_trial_fails_says_why(tuner, tmp_path):
    with pytest.raises(TabtideError, match=r"No trial has a score.*singular"):
        run_sweep(tuner(space={"alpha": [1]}, select="none"), tmp_path)


def test_a_study_leaves_no_winner_of_an_earlier_search(tuner, tmp_path):
    run_sweep(tuner(), tmp_path)
    run_sweep(tuner(select="none"), tmp_path)
    assert not (tmp_path / "best.yaml").exists()


def test_a_search_over_training_on_a_regression(tuner, tmp_path):
    make_table(600, None).to_parquet(table := tmp_path / "table.parquet")
    changes = {"tasks": {"table": table, "target": "y"}, "methods": "source"}
    changes["space"] = {"backbone_lr": [1e-6, 0.03]}
    with pytest.raises(TabtideError, match="no validation rows from a target"):
        run_sweep(tuner(**changes), tmp_path / "out")
    trials = run_sweep(tuner(**changes, select="source_validation"), tmp_path / "out")
    job = Spec.parse(read_spec("jobs", str(tmp_path / "out" / "best.yaml")))
    assert job.backbones[0]["lr"] == trials["backbone_lr"][trials["nrmse"].idxmin()] != 1e-6
    tested = read_results(tmp_path / "out", "test.csv")
    assert run_spec(job, tmp_path / "again")["nrmse"][0] == pytest.approx(tested["nrmse"][0])
