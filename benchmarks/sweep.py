"""Times sweeps against ordinary Ray Tune, and measures what selection gains. See docs/sweeps.md.

python benchmarks/sweep.py speed [--split ood_test] [--trials 200] [--against reuse]
python benchmarks/sweep.py selection
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch
import typer

import plain_ot3a
from tabtide.cli.console import say, show
from tabtide.data.tasks import load_task
from tabtide.experiments.executor import LocalExecutor, limited_threads
from tabtide.experiments.model_store import ModelStore
from tabtide.experiments.results import read_results
from tabtide.experiments.spec import read_spec
from tabtide.experiments.stream_worker import Checkpoint
from tabtide.experiments.sweeps.journal import Journal
from tabtide.experiments.sweeps.results import TEST
from tabtide.experiments.sweeps.runner import run_sweep
from tabtide.experiments.sweeps.search import Search
from tabtide.experiments.sweeps.selection import base_runs, build_stages
from tabtide.experiments.sweeps.tuner import Tuner
from tabtide.models.output import Output

SHIFT_TASKS = "readmission,lead,diabetes_2020,bank,shoppers,hotel,wine"
SCORES = ("accuracy", "balanced_accuracy", "macro_f1")
BASELINES = {"reuse": "Tune, reuse_actors=True", "ordinary": "Tune, ordinary"}

app = typer.Typer(add_completion=False)


def joint_search(**keys):
    return Tuner.parse(read_spec("tuners", "ot3a") | keys)


@app.command()
def speed(
    trials: int = 200,
    split: str = "ood_validation",
    against: str = "reuse,ordinary",
    singles: int = 200,
    models: Path | None = None,
) -> None:
    """Fixed trials over all of OT3A's six settings, on readmission.

    Each time includes the start of the actors. It leaves out Ray's start, source training, and
    the reading of the table. The first `singles` trials are also run alone, and compared.
    """
    from tabtide.cluster.connection import connect
    from tabtide.cluster.tune import perform_on_tune

    fixed = {"search": "random", "select": "none", "metric": "macro_f1", "seeds": 0}
    tuner = joint_search(**fixed, trials=trials, split=split)
    tasks = {name: load_task(name) for name in tuner.tasks}
    with TemporaryDirectory() as scratch:
        runs, store = base_runs(tuner, tasks), ModelStore(models or Path(scratch), tasks)
        store.train(runs, LocalExecutor(tuner), lambda: None)
        [stage], _ = build_stages(tuner, runs, tasks, store)
        with connect():
            start = time.perf_counter()
            search = Search(tuner, Journal(Path(scratch, "trials"), [stage]), 1)
            perform_on_tune(tuner, [stage], search.rounds(), search.journal.record)
            ours = time.perf_counter() - start
            say(f"{trials} trials on {len(stage):,} rows of {split}\ntabtide: {ours:.1f} s")
            for name in filter(None, against.split(",")):
                seconds, theirs = _baseline(stage, search.trials, name == "reuse", scratch)
                gap = np.median(np.abs(theirs - [t.score("accuracy") for t in search.trials]))
                say(
                    f"{BASELINES[name]}: {seconds:.1f} s, {seconds / ours:.1f}x as long; "
                    f"its accuracy differs by a median of {100 * gap:.3f} points"
                )
    if gaps := [_gap(stage, trial) for trial in search.trials[:singles]]:
        say(f"Largest gap to {len(gaps)} single runs: {100 * max(gaps):.3f} points")


def _stream(stage):
    return next(stage.evaluator.shards(Checkpoint(), len(stage))).rows


def _gap(stage, trial):
    run = trial.run(stage.evaluator.run)
    with limited_threads(1):
        outputs = map(run.adapter(stage.model).advance, _stream(stage).batches(run.batch_size))
        alone = stage.evaluator.scores(Output.join(list(outputs)))
    return max(abs(alone[metric] - trial.score(metric)) for metric in SCORES)


def _baseline(stage, trials, reuse, scratch):
    """The seconds and the accuracies of the same trials as a function trainable.

    It gets encoded tensors from the object store, and its actors import nothing of tabtide.
    """
    import ray
    from ray import tune

    ray.cloudpickle.register_pickle_by_value(plain_ot3a)
    plain, prior = plain_ot3a.PlainOT3A, stage.model.target.prior

    def trainable(config, network, x, labels):
        method = plain(network, prior, SimpleNamespace(**config["settings"]))
        predictions = torch.cat([method.step(batch) for batch in x.split(512)]).argmax(dim=1)
        tune.report({"accuracy": (predictions == labels).double().mean().item()})

    network = stage.model.backbone.network
    shared = {
        "network": torch.nn.Sequential(network.body, network.head),
        "x": torch.from_numpy(_stream(stage).dense),
        "labels": torch.from_numpy(stage.evaluator.labels),
    }
    start = time.perf_counter()
    results = tune.Tuner(
        tune.with_parameters(trainable, **shared),
        param_space={"settings": tune.grid_search([trial.method for trial in trials])},
        tune_config=tune.TuneConfig(
            reuse_actors=reuse, trial_dirname_creator=lambda trial: trial.trial_id
        ),
        run_config=tune.RunConfig(storage_path=scratch, verbose=0),
    ).fit()
    seconds = time.perf_counter() - start
    accuracies = {repr(r.config["settings"]): r.metrics["accuracy"] for r in results}
    return seconds, np.array([accuracies[repr(trial.method)] for trial in trials])


@app.command()
def selection(
    tasks: str = SHIFT_TASKS,
    ways: str = "target_validation,label_free,simulated",
    trials: int = 72,
    models: Path | None = None,
) -> None:
    """The winner's macro-F1 on the test stream, against the defaults', by way of selecting."""
    rows = {}
    for task in tasks.split(","):
        with TemporaryDirectory() as out:
            for way in ways.split(","):
                run_sweep(
                    joint_search(tasks=task, select=way, trials=trials, models=models), Path(out)
                )
                scores = 100 * read_results(Path(out), TEST).groupby("role")["macro_f1"].mean()
                row = rows.setdefault(task, {"defaults": scores["defaults"]})
                row[way] = scores["winner"] - scores["defaults"]
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    cells = [
        (task, f"{defaults:.1f}", *(f"{gain:+.1f}" for gain in gains))
        for task, defaults, *gains in table.itertuples()
    ]
    show("Macro-F1 of the defaults, and the winner's gain", ["task", *table.columns], cells)


if __name__ == "__main__":
    app()
