"""Sweeps: their speed, what selection gains, and the OT3A paper's studies of its settings.

The command `speed` times random trials over all of OT3A's settings on readmission's validation
rows, once for each seed of the sampler. The plain sweep runs the same trials as a Tune function
trainable with `reuse_actors=True`, around a plain transcription of OT3A, with the encoded rows in
the object store. Both keep Tune's default loggers. A time includes the start of the actors, and
leaves out Ray's start, the reading of the table and source training.

The command `selection` runs the tuner `ot3a` with 72 trials and each way of selecting. It gives the
macro-F1 of the defaults on the test stream and the winner's gain in points, as means over seeds of
the MLP, with one seed of the sampler.

The command `paper` runs the tuners `ot3a-table2` and `ot3a-figure4` on the test stream of shoppers.
Its scores are in percent, as the mean over three seeds with its standard error (se).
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
    """Time a sweep against a plain trainable."""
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
                "tabtide_seconds": wall,
                "plain_seconds": plain_wall,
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
    """Measure what each way of selecting gains."""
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
    streams.record("sweep_selection", table.assign(seeds=seeds))


@app.command()
def paper(seeds: int = 3, models: Path | None = None) -> None:
    """Repeat the OT3A paper's Table 2 and Figure 4."""
    keys = {"seeds": list(range(seeds)), "models": models}
    with TemporaryDirectory() as out:
        grid, curves = (
            run_sweep(SweepSpec.parse(read_spec("tuners", name) | keys), Path(out), DATA)
            for name in ("ot3a-table2", "ot3a-figure4")
        )
    grid["sigma_or_k"] = grid["sigma"].fillna(grid["k"])
    streams.record("sweep_table2", means_over_seeds(grid, ["affinity", "sigma_or_k", "alpha"]))
    curves["setting"] = [f"{run['varied']}={run[run['varied']]:g}" for _, run in curves.iterrows()]
    streams.record("sweep_figure4", means_over_seeds(curves, ["setting"]))


def means_over_seeds(runs: pd.DataFrame, settings: list[str]) -> pd.DataFrame:
    """Balanced accuracy and macro-F1 for each combination of settings, with standard errors."""
    groups = runs.groupby(settings, sort=False)
    table = {}
    for metric in ("balanced_accuracy", "macro_f1"):
        table[metric] = 100 * groups[metric].mean()
        table[f"{metric}_se"] = 100 * groups[metric].sem()
    return pd.DataFrame(table)


if __name__ == "__main__":
    app()
