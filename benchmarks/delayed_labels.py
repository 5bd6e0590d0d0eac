"""The protocol that the benchmarks of late labels and of intervals share.

A stream's target is cut into 16 steps. A step's labels arrive after the next step has been
predicted: all of them, a random share, or only those of the rows that were flagged.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, f1_score, mean_absolute_error

import streams
import tabtide

STEPS = 16

Selection = Callable[[pd.DataFrame], pd.Index]
"""From a step's predictions to the rows that get a label."""


def steps(target: pd.DataFrame) -> list[pd.DataFrame]:
    """The target's rows, with their labels, step by step."""
    return [target.iloc[rows] for rows in np.array_split(np.arange(len(target)), STEPS)]


def at_random(share: float, rows: int, seed: int) -> Selection:
    """Label a random share of the rows: the same ones for every method."""
    chosen = np.random.default_rng(seed).random(rows) < share
    return lambda predictions: predictions.index[chosen[predictions.index]]


def flagged(model: tabtide.Model) -> Selection:
    """Label the rows not predicted to be of the commonest class, or the highest tenth of a step."""

    def select(predictions: pd.DataFrame) -> pd.Index:
        predicted = predictions["prediction"]
        if model.classes:
            return predicted.index[predicted != model.classes[model.prior.argmax()]]
        return predicted.index[predicted >= predicted.quantile(0.9)]

    return select


def play(adapter: tabtide.Adapter, target: pd.DataFrame, select: Selection) -> pd.DataFrame:
    """The adapter's predictions for the whole target."""
    predictions: list[pd.DataFrame] = []
    for number, step in enumerate(steps(target)):
        predictions.append(adapter.step(step.drop(columns=streams.TARGET)))
        if 0 < number < STEPS - 1:
            adapter.learn(target.loc[select(predictions[number - 1])])
    return pd.concat(predictions)


def scores(name: str, target: pd.DataFrame, predicted: pd.Series) -> dict[str, float]:
    """Macro-F1 and accuracy in points, or the mean absolute error, pooled over the stream."""
    labels = target[streams.TARGET]
    if name in streams.REGRESSION:
        return {"mae": mean_absolute_error(labels, predicted)}
    labels, predicted = labels.astype(str), predicted.astype(str)
    return {
        "macro_f1": 100 * f1_score(labels, predicted, average="macro"),
        "accuracy": 100 * accuracy_score(labels, predicted),
    }
