"""From a model that was fitted elsewhere to one that is ready for adaptation."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from tabtide.arguments import checked, names
from tabtide.checks import renames
from tabtide.data.files.reading import as_frame
from tabtide.data.source import Labelled, Source, with_labels
from tabtide.data.target import Problem
from tabtide.errors import TabtideError
from tabtide.models.model import Model
from tabtide.models.wrapped.columns import read_columns
from tabtide.models.wrapped.estimator import Estimator
from tabtide.models.wrapped.module import Module
from tabtide.models.wrapped.target import read_target
from tabtide.registry import Seed
from tabtide.training import default_summaries, prepare


def wrap(
    estimator: Any,
    validation: Any = None,
    prior: Any = None,
    *,
    columns: Sequence[Any] | None = None,
    classes: Sequence[Any] | None = None,
    task: Problem | None = None,
    prepare: Collection[str] = (),
    seed: int = 0,
) -> Model:
    """Make a model of a fitted classifier, regressor, pipeline or torch module.

    Args:
        estimator: It gets its own raw columns, and is never changed. A torch module gets them as
            a matrix of numbers.
        validation: `(X, y)`, labelled source rows that it was not fitted on; or `X` alone. They
            give the columns' types and fills, and are not kept.
        prior: Each class's share of the source, by name or in order. Needed if there is no `y`.
        columns: The columns that it reads, in its order, if neither it nor `X` tells.
        classes: Names for its outputs, in their order. By default its own, else those of `y`.
        task: "classification" or "regression", if it is not to be inferred.
        prepare: Methods with a costly step on labelled rows that the model is to support.
        seed: Fixes whatever those steps draw at random.
    """
    _check_fitted(estimator)
    frame, labels = _unpack(validation)
    schema, feed = read_columns(estimator, frame, columns)
    target = read_target(estimator, labels, prior, classes, task)
    backbone = Module() if isinstance(estimator, nn.Module) else Estimator()
    backbone.wrap(estimator, schema, target, feed)
    model = Model(schema, target, backbone)
    if frame is not None:
        _summarise(model, frame, labels, names(prepare), checked("seed", seed, Seed))
    return model


def _check_fitted(estimator: Any) -> None:
    from sklearn.base import BaseEstimator
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    if isinstance(estimator, BaseEstimator) and type(estimator).__module__.startswith("sklearn"):
        try:
            check_is_fitted(estimator)
        except NotFittedError:
            raise TabtideError(f"This {type(estimator).__name__} is not fitted yet.") from None


def _unpack(validation: Any) -> tuple[pd.DataFrame | None, pd.Series | None]:
    """The rows and their labels, paired by position, without the rows whose label is empty."""
    if validation is None:
        return None, None
    if not isinstance(validation, tuple | list):
        return as_frame(validation), None
    if len(validation) != 2:
        raise TabtideError("validation= takes a pair (X, y), or a table X alone.")
    frame, values = as_frame(validation[0]), np.asarray(validation[1])
    if values.shape not in ((len(frame),), (len(frame), 1)):
        raise TabtideError(f"X has {len(frame):,} rows, and y has the shape {values.shape}.")
    name = str(getattr(validation[1], "name", None) or "target")
    labels = with_labels(pd.DataFrame({name: values.ravel()}).infer_objects(), name)[name]
    return frame.iloc[labels.index], labels


def _summarise(
    model: Model, frame: pd.DataFrame, labels: pd.Series | None, costly: Collection[str], seed: int
) -> None:
    keys, rows = default_summaries(costly), model.encode(frame)
    if labels is None:
        part = Labelled(rows, np.zeros(len(rows), dtype=np.int64))
        keys = [key for key in keys if key.startswith("imputer/") or key == renames.KEY]
    else:
        encoded = model.target.encode(labels)
        known = np.flatnonzero(encoded < (len(model.classes) or np.inf))
        part = Labelled(rows[known], encoded[known])
    prepare(model, Source(model.schema, model.target, part, part), keys, seed)
