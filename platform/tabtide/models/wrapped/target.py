"""What a user's model predicts, as far as it and the labels that came with it tell."""

import logging
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import pandas as pd

from tabtide.data.columns import Codes, Number, Scalar, scalar
from tabtide.data.target import Problem, Target, infer_problem
from tabtide.errors import TabtideError, listing, unknown
from tabtide.models.wrapped import libraries

log = logging.getLogger(__name__)

MAX_UNKNOWN_SHARE = 0.05
"""More labels than this outside the model's classes mean that they are coded another way."""


def read_target(
    estimator: Any,
    labels: pd.Series | None,
    prior: Any,
    classes: Sequence[Any] | None,
    task: Problem | None,
) -> Target:
    """Describe the target: a quantity, or the classes in the order of the model's outputs."""
    name = "target" if labels is None else str(labels.name)
    if task not in (None, *get_args(Problem)):
        raise unknown("task", task, get_args(Problem))
    if isinstance(prior, dict | pd.Series):
        prior = dict(prior)
    own = getattr(estimator, "classes_", None)
    if classes is None and own is not None and len(own):  # CatBoost's regressors list none.
        classes = own
    if classes is None and prior is None and _problem(estimator, labels, task) == "regression":
        cells = pd.Series([-1.0, 1.0]) if labels is None else labels
        return Target(name=name, quantity=Number.fit(name, cells))
    if labels is None and prior is None:
        raise TabtideError(
            "A classifier needs validation=(X, y), or prior=: each class's share of its "
            "training rows."
        )
    names = _names(classes, labels, prior)
    counts = None if labels is None else _counts(names, labels)
    shares = np.asarray(counts if prior is None else _in_order(prior, names), dtype=float)
    if shares.shape != (len(names),) or not (np.isfinite(shares) & (shares > 0)).all():
        raise TabtideError(f"prior= needs a positive share for each of {listing(names)}.")
    return Target(name=name, classes=names, prior=(shares / shares.sum()).tolist())


def _problem(estimator: Any, labels: pd.Series | None, task: Problem | None) -> Problem:
    stated = task or libraries.declared_problem(estimator)
    if stated:
        return stated
    if hasattr(estimator, "predict_proba"):
        return "classification"
    # An estimator that can be fitted and has no classes gives numbers, however few their values.
    if labels is None or hasattr(estimator, "fit"):
        return "regression"
    return infer_problem(labels)


def _names(classes: Sequence[Any] | None, labels: pd.Series | None, prior: Any) -> list[Scalar]:
    if classes is None:
        if isinstance(prior, dict):
            classes = sorted(prior)
        elif labels is not None:
            classes = Target.fit(labels, "classification").classes
        else:
            classes = range(np.size(prior))
    if any(isinstance(name, np.ndarray) for name in classes):
        raise TabtideError("The estimator has several targets, and tabtide takes one.")
    return [scalar(name) for name in classes]


def _counts(names: list[Scalar], labels: pd.Series) -> np.ndarray:
    """Count the rows of each class. A class that the labels lack counts as half a row."""
    codes = Codes(names).of(labels)
    strange = np.isnan(codes)
    if strange.any():
        found = f"The labels {listing(labels[strange].unique().tolist())} are not among"
        if strange.mean() > MAX_UNKNOWN_SHARE:
            raise TabtideError(
                f"{found} the estimator's classes, {listing(names)}. "
                "To name its outputs, pass classes=[...] in their order."
            )
        log.warning("%s the estimator's classes: left out %d rows.", found, strange.sum())
    return np.bincount(codes[~strange].astype(int), minlength=len(names)).clip(0.5)


def _in_order(prior: Any, names: list[Scalar]) -> Any:
    if not isinstance(prior, dict):
        return prior
    shares = {Codes(names)[name]: share for name, share in prior.items()}
    return [shares.get(code, 0) for code in range(len(names))]
