"""Times a sweep against a plain Tune trainable, and measures what each way of selecting gains.

python benchmarks/sweep.py speed [--split ood_test] [--trials 200] [--seeds 1]
python benchmarks/sweep.py selection [--trials 72] [--seeds 3]
python benchmarks/sweep.py paper [--seeds 3]
"""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
import typer

import plain_ot3a
import streams
from tabtide.experiments.results import read_results
from tabtide.experiments.spec import read_spec
from tabtide.experiments.sweeps.results import TEST
from tabtide.experiments.sweeps.runner import run_sweep
from tabtide.experiments.sweeps.search import OnResult
from tabtide.experiments.sweeps.selection import SelectionStream
from tabtide.experiments.sweeps.spec import SweepSpec
from tabtide.experiments.sweeps.trial import Trial
from tabtide.experiments.sweeps.trial_runner import TrialRunner

DATA = Path(os.environ["TABTIDE_DATA"])
SHIFT_TASKS = "readmission,lead,diabetes_2020,bank,shoppers,hotel,wine"

app = typer.Typer(add_completion=False)


def joint_search(**keys: Any) -> SweepSpec:
    """The shipped search over OT3A's settings, with some keys changed."""
    return SweepSpec.parse(read_spec("tuners", "ot3a") | keys)


@app.command()
def speed(
    trials: int = 200, split: str = "ood_validation", seeds: int = 1, models: Path | None = None
) -> None:
    """Random trials over all of OT3A's settings on readmission, once for each seed of the sampler.

    The baseline runs the same trials as a function trainable with `reuse_actors=True`, around a
    plain transcription of OT3A, with the encoded rows in the object store. Both keep Tune's default
    loggers. A time includes the start of the actors. It leaves out Ray's start, the reading of the
    table and source training.
    """
    from tabtide.cluster.connection import connect
    from tabtide.cluster.tune import search_on_tune

    rows = []

    def both(runner: TrialRunner, out: Path, on_result: OnResult) -> list[Trial]:
        start = time.perf_counter()
        done = search_on_tune(runner, out, on_result)
        wall = time.perf_counter() - start
        accuracies = plain_sweep(runner.streams[0], done, out)
        plain_wall = time.perf_counter() - start - wall
        gaps = np.abs(accuracies - [trial.score("accuracy") for trial in done])
        rows.append(
            {
                "trials": trials,
                "rows": len(runner.streams[0].evaluator),
                "tabtide_s": wall,
                "plain_s": plain_wall,
                "time_ratio": wall / plain_wall,
                "median_accuracy_gap": np.median(gaps),
            }
        )
        return done

    keys = {"search": "random", "select": "none", "seeds": 0, "split": split, "models": models}
    with connect():
        for seed in range(seeds):
            with TemporaryDirectory() as out:
                spec = joint_search(**keys, trials=trials, search_seed=seed)
                run_sweep(spec, Path(out), DATA, search=both)
    streams.record("sweep_speed", pd.DataFrame(rows))


def plain_sweep(stream: SelectionStream, trials: list[Trial], out: Path) -> np.ndarray:
    """The accuracies of the trials under the baseline, whose actors import nothing of tabtide."""
    import ray
    from ray import tune

    ray.cloudpickle.register_pickle_by_value(plain_ot3a)
    plain, prior = plain_ot3a.PlainOT3A, stream.model.target.prior

    def trainable(config: dict, network: Any, x: torch.Tensor, labels: torch.Tensor) -> None:
        method = plain(network, prior, SimpleNamespace(**config["settings"]))
        predictions = torch.cat([method.step(batch) for batch in x.split(512)]).argmax(dim=1)
        tune.report({"accuracy": (predictions == labels).double().mean().item()})

    network = stream.model.backbone.network
    shared = {
        "network": torch.nn.Sequential(network.body, network.head),
        "x": torch.from_numpy(stream.evaluator.rows.dense),
        "labels": torch.from_numpy(stream.evaluator.labels),
    }
    results = tune.Tuner(
        tune.with_parameters(trainable, **shared),
        param_space={"settings": tune.grid_search([trial.method for trial in trials])},
        tune_config=tune.TuneConfig(
            reuse_actors=True, trial_dirname_creator=lambda trial: trial.trial_id
        ),
        run_config=tune.RunConfig(name="plain", storage_path=str(out), verbose=0),
    ).fit()
    accuracies = {repr(r.config["settings"]): r.metrics["accuracy"] for r in results}
    return np.array([accuracies[repr(trial.method)] for trial in trials])


@app.command()
def selection(
    tasks: str = SHIFT_TASKS,
    ways: str = "target_validation,label_free,simulated",
    trials: int = 72,
    seeds: int = 3,
    models: Path | None = None,
) -> None:
    """The macro-F1 of OT3A's defaults on the test stream, and the gain of each way's winner.

    Both are in points, and are means over seeds of the MLP, with one seed of the sampler.
    """
    rows: dict[str, dict[str, float]] = {}
    keys = {"trials": trials, "seeds": list(range(seeds)), "models": models}
    for task in tasks.split(","):
        with TemporaryDirectory() as out:
            for way in ways.split(","):
                run_sweep(joint_search(**keys, tasks=task, select=way), Path(out), DATA)
                scores = 100 * read_results(Path(out), TEST).groupby("role")["macro_f1"].mean()
                row = rows.setdefault(task, {"defaults": scores["defaults"]})
                row[way] = scores["winner"] - scores["defaults"]
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("task")
    table.loc["mean"] = table.mean()
    streams.record("sweep_selection", table)


@app.command()
def paper(seeds: int = 3, models: Path | None = None) -> None:
    """The OT3A paper's Table 2 and Figure 4, on the test stream of shoppers with the MLP.

    Scores are in percent: the mean over seeds, and its standard error.
    """
    keys = {"seeds": list(range(seeds)), "models": models}
    with TemporaryDirectory() as out:
        for name in ("ot3a-table2", "ot3a-figure4"):
            spec = SweepSpec.parse(read_spec("tuners", name) | keys)
            runs = run_sweep(spec, Path(out), DATA)
            table = runs.groupby("trial")[list(spec.space)].first()
            if "varied" in runs:
                table = runs.groupby("trial")[["varied"]].first()
                values = runs.drop_duplicates("trial").to_dict("records")
                table["value"] = [f"{run[run['varied']]:g}" for run in values]
            for metric in ("balanced_accuracy", "macro_f1"):
                scores = (100 * runs[metric]).groupby(runs["trial"])
                table[metric], table[f"{metric}_se"] = scores.mean(), scores.sem()
            streams.record(name.replace("ot3a-", "sweep_"), table.reset_index(drop=True))


if __name__ == "__main__":
    app()
