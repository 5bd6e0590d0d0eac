"""The labelled source rows. They exist at training time only."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from tabtide.data.rows import Rows
from tabtide.data.schema import Kind, Schema
from tabtide.data.target import Problem, Target
from tabtide.errors import TabtideError, unknown

log = logging.getLogger(__name__)


class Labelled(NamedTuple):
    """Encoded rows, and their labels as `Target.encode` gives them."""

    rows: Rows
    labels: np.ndarray

    def sample(self, most: int, seed: int = 0) -> "Labelled":
        """At most `most` rows, drawn at random and left in their order."""
        if len(self.labels) <= most:
            return self
        chosen = np.sort(np.random.default_rng(seed).choice(len(self.labels), most, replace=False))
        return Labelled(self.rows[chosen], self.labels[chosen])


@dataclass(frozen=True)
class Source:
    """Training and validation rows, under a schema that was fitted on the training rows."""

    schema: Schema
    target: Target
    train: Labelled
    validation: Labelled

    @classmethod
    def fit(
        cls,
        train: pd.DataFrame,
        validation: pd.DataFrame,
        target: str,
        *,
        task: Problem | None = None,
        drop: Collection[str] = (),
        keep: Collection[str] = (),
        types: Mapping[str, Kind] | None = None,
    ) -> Self:
        """Fit the schema and the target, and encode both tables."""
        train, validation = with_labels(train, target), with_labels(validation, target)
        schema = Schema.fit(train.drop(columns=target), drop=drop, keep=keep, types=types)
        fitted = Target.fit(train[target], task)
        if fitted.classes:
            validation = validation[fitted.encode(validation[target]) < len(fitted.classes)]
        if validation.empty:
            raise TabtideError("No validation row has a class that the training rows have.")
        parts = (
            Labelled(schema.encode(frame).bare(), fitted.encode(frame[target]))
            for frame in (train, validation)
        )
        return cls(schema, fitted, *parts)


def with_labels(frame: pd.DataFrame, target: str) -> pd.DataFrame:
    """The rows whose target is filled in."""
    if target not in frame.columns:
        raise unknown("target column", target, map(str, frame.columns))
    empty = frame[target].isna() | frame[target].isin(["", np.inf, -np.inf])
    if empty.all():
        raise TabtideError(f"No row has a value for the target {target!r}.")
    if empty.any():
        log.warning("Left out %d rows with no value for the target %r.", empty.sum(), target)
        return frame[~empty]
    return frame
