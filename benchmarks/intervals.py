"""Coverage and size of 90% intervals and sets, with late labels and without, beside MAPIE.

Each of the fourteen streams is cut into 16 steps, and a step's labels arrive after the next step
has been predicted. The model is the default one, and the method is `auto`. Coverage is pooled
over the whole stream, the two steps before any label included. The interval score (Gneiting and
Raftery, 2007) is the width plus 20 times the distance of a miss, over the source's standard
deviation; lower is better.

MAPIE's adaptive conformal inference is calibrated on the validation rows, and gets every label at
the same delay: it adapts its level, and then renews its scores. It runs on the first seed, as it is
slow, around the unadapted predictions and around the very predictions that `auto` served. Each
stream gets the better of two step sizes, and an infinite bound is brought in to the largest
residual that MAPIE holds. It needs `pip install mapie`.
"""

import argparse
import logging
import warnings
from typing import Any

import numpy as np
import pandas as pd
from mapie.regression import TimeSeriesRegressor
from sklearn.linear_model import LinearRegression

import delayed_labels
import streams
import tabtide

COVERAGE = 0.9
SHARES = {"no labels": 0.0, "5% of labels": 0.05, "all labels": 1.0}
STEP_SIZES = (0.001, 0.01)


def interval_scores(labels: pd.Series, lower: Any, upper: Any, scale: float) -> dict[str, float]:
    """Coverage in points, and the interval score."""
    misses = np.maximum(lower - labels, 0) + np.maximum(labels - upper, 0)
    score = (upper - lower + 2 / (1 - COVERAGE) * misses).mean() / scale
    return {"coverage": 100 * (misses == 0).mean(), "interval_score": score}


def set_scores(labels: pd.Series, predictions: pd.DataFrame) -> dict[str, float]:
    """Coverage in points, and the mean number of classes in a set."""
    members = predictions.filter(regex="^in_").eq(True)
    covered = 0
    for label in labels.unique():
        if f"in_{label}" in members:
            covered += members.loc[labels == label, f"in_{label}"].sum()
    return {"coverage": 100 * covered / len(labels), "set_size": members.sum(axis=1).mean()}


def mapie_bounds(
    validation: pd.DataFrame, target: pd.DataFrame, step_size: float
) -> tuple[np.ndarray, np.ndarray]:
    """MAPIE's bounds for the target. Both tables hold a `prediction` and the label."""

    def arrays(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return table[["prediction"]].to_numpy(), table[streams.TARGET].to_numpy(float)

    identity = LinearRegression().fit([[0], [1]], [0, 1])
    mapie = TimeSeriesRegressor(identity, method="aci", cv="prefit").fit(*arrays(validation))
    steps, parts = delayed_labels.steps(target), []
    for number, step in enumerate(steps):
        centres = arrays(step)[0]
        _, bounds = mapie.predict(centres, confidence_level=COVERAGE, allow_infinite_bounds=True)
        residuals = mapie.conformity_scores_
        parts.append(bounds[:, :, 0].clip(centres + residuals.min(), centres + residuals.max()))
        if 0 < number < len(steps) - 1:
            labelled = steps[number - 1]
            mapie.adapt_conformal_inference(*arrays(labelled), step_size, COVERAGE)
            mapie.update(*arrays(labelled.tail(len(validation))))
    bounds = np.concatenate(parts)
    return bounds[:, 0], bounds[:, 1]


def mapie_results(name: str, model: tabtide.Model, served: pd.Series) -> list[dict[str, Any]]:
    """MAPIE's scores around the unadapted predictions and around the served ones."""
    source, target = streams.read(name)
    validation = streams.split(source, seed=0)[1]
    validation = validation.assign(prediction=model.predict(validation)["prediction"])
    centres = {"MAPIE, unadapted": model.predict(target)["prediction"], "MAPIE on auto": served}
    results = []
    for run, centre in centres.items():
        trials = []
        for step_size in STEP_SIZES:
            bounds = mapie_bounds(validation, target.assign(prediction=centre), step_size)
            scale = source[streams.TARGET].std()
            trials.append(interval_scores(target[streams.TARGET], *bounds, scale))
        results.append({"run": run, **min(trials, key=lambda trial: trial["interval_score"])})
    return results


def run_stream(name: str, seed: int, with_mapie: bool) -> list[dict[str, Any]]:
    """The scores for each share of labels on one stream."""
    model = streams.model(name, seed)
    source, target = streams.read(name)
    labels, results = target[streams.TARGET], []
    for run, share in SHARES.items():
        adapter = tabtide.adapt(model, coverage=COVERAGE, seed=seed)
        select = delayed_labels.at_random(share, len(target), seed)
        served = delayed_labels.play(adapter, target, select)
        if model.classes:
            scores = set_scores(labels, served)
        else:
            scale = source[streams.TARGET].std()
            scores = interval_scores(labels, served["lower"], served["upper"], scale)
        results.append({"run": run, **scores})
    if with_mapie and not model.classes:
        results += mapie_results(name, model, served["prediction"])
    return [{"stream": name, **result} for result in results]


def by_stream(results: pd.DataFrame, metric: str) -> pd.DataFrame:
    """A metric's mean over the seeds, for each stream and run, and its mean over the streams."""
    table = results.pivot_table(metric, "stream", "run", sort=False)
    table.loc["mean"] = table.mean()
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-mapie", action="store_true")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.filterwarnings("ignore", module="mapie")
    results = []
    for seed in range(arguments.seeds):
        for name in streams.STREAMS:
            results += run_stream(name, seed, with_mapie=seed == 0 and not arguments.no_mapie)
    table = pd.DataFrame(results)
    streams.record("intervals_coverage", by_stream(table, "coverage"))
    streams.record("intervals_interval_score", by_stream(table, "interval_score"))
    streams.record("intervals_set_size", by_stream(table, "set_size"))


if __name__ == "__main__":
    main()
