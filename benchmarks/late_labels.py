"""`auto` with late labels, beside periodic retraining, online Platt scaling and river's forest.

Each of the fourteen streams is cut into 16 steps, and a step's labels arrive after the next step
has been predicted: all of them, a random 5%, or those of the flagged rows (not predicted to be of
the commonest class, or the highest tenth of a step). The model and all settings are the defaults.
Classes are scored by macro-F1, and a quantity by its mean absolute error over the unadapted
model's. Figures are means over three seeds. Retraining with all labels, which no seed changes but
through the order of the source rows, and river's forest are run once. Speed is target rows over the
CPU time of `step` and `learn` on DataFrames, with one thread; river's comes from an earlier run of
its own.
"""

import argparse
import logging
import time
from typing import Any

import pandas as pd

import delayed_labels
import streams
import tabtide
from tabtide.training import prepare

RUNS = {
    "auto, no labels": ("auto", 0.0),
    "auto, flagged rows": ("auto", "flagged"),
    "auto, 5%": ("auto", 0.05),
    "retrain, 5%": ("retrain", 0.05),
    "online_platt, 5%": ("online_platt", 0.05),
    "auto, all": ("auto", 1.0),
    "retrain, all": ("retrain", 1.0),
    "online_platt, all": ("online_platt", 1.0),
}
"""Each run's method, and the share of the labels that arrive."""
RIVER = ("river, as is", "river, numeric")


def run_stream(name: str, seed: int, methods: list[str]) -> list[dict[str, Any]]:
    """The scores and the speed of each run on one stream."""
    model, target = streams.model(name, seed), streams.read(name)[1]
    if "retrain" in methods:
        prepare(model, streams.labelled_source(name, seed, model), ["method/retrain"], seed)
    unadapted = model.predict(target.drop(columns=streams.TARGET))["prediction"]
    results = [{"run": "unadapted", **delayed_labels.scores(name, target, unadapted)}]
    for run, (method, share) in RUNS.items():
        if method not in methods or (run == "retrain, all" and seed > 0):
            continue
        if isinstance(share, str):
            select = delayed_labels.flagged(model)
        else:
            select = delayed_labels.at_random(share, len(target), seed)
        adapter = tabtide.adapt(model, method, seed=seed)
        start = time.process_time()
        predicted = delayed_labels.play(adapter, target, select)["prediction"]
        speed = len(target) / (time.process_time() - start)
        scores = delayed_labels.scores(name, target, predicted)
        results.append({"run": run, **scores, "rows_per_second": speed})
    return [{"stream": name, "seed": seed, **result} for result in results]


def summarise(results: pd.DataFrame) -> None:
    """Record the tables of scores, and the comparison with river."""
    river = pd.read_csv(streams.RESULTS / "late_labels_river.csv")
    means = pd.concat([results, river]).groupby(["stream", "run"], sort=False).mean()

    def by_stream(metric: str, names: tuple[str, ...]) -> pd.DataFrame:
        runs = [run for run in ["unadapted", *RUNS, *RIVER] if run in means.index.levels[1]]
        return means[metric].unstack("stream").loc[runs, list(names)].dropna(how="all")

    macro_f1 = by_stream("macro_f1", streams.CLASSIFICATION)
    accuracy = by_stream("accuracy", streams.CLASSIFICATION).mean(axis=1)
    macro_f1["mean"] = macro_f1.mean(axis=1)
    macro_f1["mean accuracy"] = accuracy
    streams.record("late_labels_macro_f1", macro_f1)
    mae = by_stream("mae", streams.REGRESSION)
    mae /= mae.loc["unadapted"]
    streams.record("late_labels_mae", mae.assign(mean=mae.mean(axis=1)))
    speed = by_stream("rows_per_second", streams.STREAMS).loc[["auto, all", *RIVER]].T
    for task, names in (("classes", streams.CLASSIFICATION), ("regression", streams.REGRESSION)):
        speed.loc[f"harmonic mean, {task}"] = 1 / (1 / speed.loc[list(names)]).mean()
    for run in RIVER:
        speed[f"auto / {run}"] = speed["auto, all"] / speed[run]
    streams.record("late_labels_speed", speed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--methods", nargs="+", default=["auto", "retrain", "online_platt"])
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    results = []
    for seed in range(arguments.seeds):
        for name in streams.STREAMS:
            results += run_stream(name, seed, arguments.methods)
    summarise(pd.DataFrame(results))


if __name__ == "__main__":
    main()
