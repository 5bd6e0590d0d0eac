import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tables import make_table
from tabtide import TabtideError
from tabtide.data.tasks import load_task
from tabtide.evaluation.evaluator import Batch
from tabtide.experiments import output_folder
from tabtide.experiments.plan import plan
from tabtide.experiments.recorder import RunRecorder
from tabtide.experiments.runner import run_spec
from tabtide.experiments.spec import Spec, read_spec
from tabtide.experiments.stream_worker import Checkpoint, Shard, StreamWorker
from tabtide.storage import write_yaml


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    home = tmp_path_factory.mktemp("job")
    parts = {"old": make_table(1200), "new": make_table(1000, (0.3, 0.7), seed=1)}
    pd.concat(parts, names=["site"]).reset_index("site").to_csv(home / "t.csv", index=False)
    split = {"column": "site", "deploy": ["new"]}
    return {
        "tasks": [{"table": str(home / "t.csv"), "target": "y", "split": split}],
        "backbones": [{"name": "mlp", "width": 16, "epochs": 3}],
        "methods": ["source", {"name": "ot3a", "lr": 1e-3}],
        "batch_size": 100,
        "models": home / "models",
    }


def predictions(out, results):
    return [pd.read_parquet(out / "runs" / key / "predictions.parquet") for key in results["run"]]


def written(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("runs/*/*")}


def test_results_have_a_column_for_each_setting_that_varies(job, tmp_path):
    methods = [{"name": "ot3a", "alpha": alpha} for alpha in (0.2, 0.8)]
    run_spec(Spec.parse(job | {"methods": methods}), tmp_path)
    results = pd.read_csv(tmp_path / "results.csv")
    assert results["alpha"].tolist() == [0.2, 0.8]
    assert "sigma" not in results


def test_a_second_run_does_only_what_is_missing(job, tmp_path):
    first = run_spec(Spec.parse(job), tmp_path)
    before = written(tmp_path)
    again = Spec.parse(read_spec("jobs", str(tmp_path / "spec.yaml")))
    pd.testing.assert_frame_equal(run_spec(again, tmp_path, connect=None), first)
    assert len(run_spec(Spec.parse(job | {"streams": ["shuffled", "runs"]}), tmp_path)) == 4
    assert before.items() < written(tmp_path).items()


def test_changed_data_or_settings_reuse_nothing(job, tmp_path):
    copy, out = tmp_path / "t.csv", tmp_path / "out"
    table = pd.read_csv(job["tasks"][0]["table"])
    table.to_csv(copy, index=False)
    job = job | {"tasks": [job["tasks"][0] | {"table": str(copy)}]}
    keys = [*run_spec(Spec.parse(job), out)["run"]]
    keys += [*run_spec(Spec.parse(job | {"batch_size": 99}), out)["run"]]
    table.loc[len(table) - 1, "age"] += 1
    table.to_csv(copy, index=False)
    keys += [*run_spec(Spec.parse(job), out)["run"]]
    assert len(set(keys)) == 6


def test_shards_and_interruptions_change_no_prediction(job, tmp_path, monkeypatch):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    expected = predictions(whole, run_spec(Spec.parse(job), whole))
    recorded, record = [], RunRecorder.record

    def interrupt(recorder, result):
        record(recorder, result)
        recorded.append(result.checkpoint.number)
        if len(recorded) == 7:
            raise KeyboardInterrupt

    monkeypatch.setattr(RunRecorder, "record", interrupt)
    spec = Spec.parse(job | {"shard_size": 130})
    with pytest.raises(KeyboardInterrupt):
        run_spec(spec, parts)
    for got, wanted in zip(predictions(parts, run_spec(spec, parts)), expected, strict=True):
        pd.testing.assert_frame_equal(got, wanted, check_exact=True)
    assert recorded == [1, 2, 3, 4, 5] * 2


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(arrivals=st.lists(st.integers(0, 3), max_size=8))
def test_a_shard_has_one_result_however_often_and_whenever_it_arrives(job, model, arrivals):
    spec = Spec.parse(job)
    run = plan(spec, load_task(spec.tasks[0]))[1]
    orderly, start, shards, expected = StreamWorker(model), Checkpoint(), [], []
    for rows in model.encode(make_table(400, seed=2)).batches(100):
        shards.append(Shard(run, run.imputer, start, [Batch(rows)], last=False))
        expected.append(orderly.consume(shards[-1]))
        start = expected[-1].checkpoint
    worker = StreamWorker(model)
    for number in arrivals:
        result = worker.consume(shards[number])
        assert np.array_equal(result.output.scores, expected[number].output.scores)
        assert result.checkpoint.position == 100 * (number + 1)


def test_an_unsupported_pair_is_a_skipped_row(job, tmp_path):
    changes = {"backbones": ["lightgbm"], "methods": ["source", "tent"]}
    results = run_spec(Spec.parse(job | changes), tmp_path)
    assert results["accuracy"].notna().tolist() == [True, False]
    assert "not a torch network" in results["skipped"][1]


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_method_that_diverges_is_a_skipped_row(job, tmp_path):
    methods = ["source", {"name": "tent", "lr": 1e30}]
    results = run_spec(Spec.parse(job | {"methods": methods}), tmp_path)
    assert results["accuracy"].notna().tolist() == [True, False]
    assert "diverged" in results["skipped"][1]


def test_a_fault_is_played_beside_the_unbroken_stream_and_can_be_repaired(job, tmp_path):
    methods = ["source", {"name": "source", "repair": True}]
    faults = {"kind": "unit", "column": "age", "factor": 100}
    results = run_spec(Spec.parse(job | {"methods": methods, "faults": faults}), tmp_path)
    loss = results.set_index(["fault", "label"])["log_loss"]
    assert loss["none", "source"] == loss["none", "source (repair=True)"]
    assert loss["age x 100", "source (repair=True)"] == pytest.approx(loss["none", "source"], 0.1)
    assert loss["age x 100", "source"] != pytest.approx(loss["none", "source"], 0.1)
    with pytest.raises(TabtideError, match="Did you mean 'age'"):
        run_spec(Spec.parse(job | {"faults": faults | {"column": "agee"}}), tmp_path, connect=None)


def test_a_specs_objective_leaves_the_baselines_alone(job, tmp_path):
    methods = ["source", "auto", {"name": "source", "objective": "balanced_accuracy"}]
    plain = run_spec(Spec.parse(job | {"methods": methods}), tmp_path)
    named = run_spec(Spec.parse(job | {"methods": methods, "objective": "budget: 0.1"}), tmp_path)
    assert (plain["accuracy"] == named["accuracy"]).tolist() == [True, False, True]
    assert named["label"][2] == "source (objective=balanced_accuracy)"
    assert named["flagged"][1] == pytest.approx(0.1, abs=0.01)
    assert named["flagged"][0] > 0.2


def test_entries_that_differ_only_in_their_label_are_refused(job, tmp_path):
    methods = [{"name": "ot3a", "label": label} for label in "AB"]
    with pytest.raises(TabtideError, match="only in their label: 'A', 'B'"):
        run_spec(Spec.parse(job | {"methods": methods}), tmp_path)


def test_a_missing_extra_is_refused_before_any_work(job, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(TabtideError, match=r"pip install .*xgboost"):
        run_spec(Spec.parse(job | {"backbones": ["mlp", "xgboost"]}), tmp_path, connect=None)


def test_runs_and_sweeps_keep_out_of_each_others_folders(job, tmp_path):
    run_spec(Spec.parse(job), tmp_path)
    with (
        pytest.raises(TabtideError, match="results of a run"),
        output_folder.claim(tmp_path, "sweep"),
    ):
        pass
    write_yaml(tmp_path / "spec.yaml", {"space": {}})
    with pytest.raises(TabtideError, match="results of a sweep"):
        run_spec(Spec.parse(job), tmp_path)


def test_a_folder_has_one_writer_and_keeps_a_users_files(job, tmp_path):
    with output_folder.claim(tmp_path / "busy"), pytest.raises(TabtideError, match="Another run"):
        run_spec(Spec.parse(job), tmp_path / "busy")
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(TabtideError, match="not from tabtide"):
        run_spec(Spec.parse(job), tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_local_never_imports_ray(job, tmp_path):
    write_yaml(tmp_path / "job.yaml", job | {"models": str(job["models"])})
    command = ["-X", "importtime", "-m", "tabtide", "run", "job.yaml", "--out", "out", "--local"]
    done = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
    assert (tmp_path / "out/report.html").exists(), done.stderr[-2000:]
    assert "ray" not in {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(("task", "rows"), [("randhie", 8273), ("lead", 11_466)])
def test_ot3a_is_ahead_of_the_source_model_on_real_shifts(task, rows, request, tmp_path):
    data = None if task == "randhie" else request.getfixturevalue("data")
    spec = Spec.parse(read_spec("jobs", "quickstart", [f"tasks={task}", "seeds=0"]))
    results = run_spec(spec, tmp_path, data).set_index("method")
    assert (results["rows"] == rows).all()
    assert results["balanced_accuracy"]["ot3a"] > results["balanced_accuracy"]["source"] + 0.03
