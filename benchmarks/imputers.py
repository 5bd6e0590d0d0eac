"""On the nine tables: conditional against mean fill for wrapped models, and the expected cost.

TABTIDE_DATA=... python benchmarks/imputers.py [wrapped] [cost]
"""

import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import tabtide
from tabtide.data.dates import dates
from tabtide.data.decrement import Removal
from tabtide.data.tasks import Task, load_task
from tabtide.data.tasks.decrement import TABLES

DEGREES, SEEDS, DRAWS = (0.2, 0.4, 0.6, 0.8), range(3), range(3)
ESTIMATORS = {
    "boosting": lambda: (
        HistGradientBoostingClassifier(random_state=0),
        HistGradientBoostingRegressor(random_state=0),
    ),
    "linear": lambda: (LogisticRegression(max_iter=1000), Ridge()),
}


def subsets(model: tabtide.Model, seed: int) -> Iterator[list[str]]:
    """The columns that the shipped jobs remove."""
    for degree in DEGREES:
        for draw in DRAWS:
            yield Removal(draw=draw).choose(model.schema.names, degree, seed)


def score(task: Task, predictions: pd.DataFrame) -> float:
    """Accuracy in percent, or nRMSE."""
    truth = task.splits["ood_test"][task.target]
    if task.options["task"] == "classification":
        return 100 * (predictions.prediction == truth).mean()
    error = np.sqrt(((predictions.prediction - truth) ** 2).mean())
    return error / np.ptp(task.splits["train"][task.target])


def user_table(task: Task, split: str) -> tuple[pd.DataFrame, pd.Series]:
    """A split as a user of scikit-learn would hold it, with any time stamp as year and hour."""
    x = task.splits[split].drop(columns=task.target)
    if "datetime" in x:
        moments = pd.DatetimeIndex(dates(x.pop("datetime")))
        x = x.assign(year=moments.year, hour=moments.hour)
    return x, task.splits[split][task.target]


def wrapped(task: Task) -> dict[str, float]:
    """Both fills' mean scores on scikit-learn pipelines, wrapped with the validation rows."""
    found, (test, _) = {}, user_table(task, "ood_test")
    for name, make in ESTIMATORS.items():
        columns = make_column_transformer(
            (
                make_pipeline(SimpleImputer(), StandardScaler()),
                make_column_selector(dtype_include="number"),
            ),
            remainder=OneHotEncoder(handle_unknown="ignore", max_categories=32),
            sparse_threshold=0,
        )
        pipeline = make_pipeline(columns, make()[task.options["task"] == "regression"])
        pipeline.fit(*user_table(task, "train"))
        model = tabtide.wrap(pipeline, user_table(task, "validation"))
        for imputer in "mean", "conditional":
            found[f"{name}, {imputer}"] = np.mean(
                [
                    score(task, model.predict(test, imputer=imputer, absent=gone))
                    for seed in SEEDS
                    for gone in subsets(model, seed)
                ]
            )
    return found


def cost(task: Task) -> dict[str, float]:
    """What `predict` says that absent columns will cost a default model, and what they do cost."""
    train, validation, test = (task.splits[s] for s in ("train", "validation", "ood_test"))
    model = tabtide.train(train, task.target, validation=validation, **task.options)
    whole, pairs = score(task, model.predict(test)), []
    for gone in (gone for seed in SEEDS for gone in subsets(model, seed)):
        predictions = model.predict(test, absent=gone)
        said, change = predictions.attrs["expected_cost"], score(task, predictions) - whole
        pairs.append(
            (100 * said["accuracy"], -change) if model.classes else (said["nrmse"], change)
        )
    expected, real = np.array(pairs).T
    return {"expected": expected.mean(), "real": real.mean(), "gap": abs(expected - real).mean()}


if __name__ == "__main__":
    logging.getLogger("tabtide").setLevel(logging.ERROR)
    tasks = [load_task(table.name, Path(os.environ["TABTIDE_DATA"])) for table in TABLES]
    for measure in wrapped, cost:
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            table = pd.DataFrame({task.name: measure(task) for task in tasks}).T
            print(measure.__doc__, table.to_string(float_format="{:.3f}".format), sep="\n")
