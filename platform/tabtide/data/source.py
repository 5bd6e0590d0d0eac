"""The labelled source rows. They exist at training time only."""

import logging
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from tabtide.data.files.limits import MAX_COLUMNS, check_limit
from tabtide.data.files.origin import name_of
from tabtide.data.headers import check_headers, find_header
from tabtide.data.numbers import as_text
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.target import Problem, Target
from tabtide.data.type_inference import Kind, refuse_nested
from tabtide.errors import TabtideError, listing

log = logging.getLogger(__name__)

POOLED = 8
"""The most windows that are held at once."""
NO_LABEL = ("", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "inf", "-inf")
"""Fewer spellings than a feature's gaps have, since "None" and "-" often are classes."""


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
    windows: Sequence[pd.DataFrame] = ()
    """Where the table is too large for memory: its other training rows, in random parts."""

    def window(self, number: int) -> Labelled:
        """Training rows for an epoch: `train`, and then each of the windows, round and round."""
        if not (place := number % (len(self.windows) + 1)):
            return self.train
        frame = self.windows[place - 1]
        labels = frame[find_header(frame, self.target.name, "target column")]
        known = ~unlabelled(labels)
        return Labelled(
            Rows.encode(self.schema, frame[known]).bare(), self.target.encode(labels[known])
        )

    def pooled(self) -> Labelled:
        """Training rows for a model that takes them all at once: `train` and the first windows."""
        if not self.windows:
            return self.train
        parts = [self.window(number) for number in range(min(len(self.windows) + 1, POOLED))]
        cells = np.concatenate([rows.cells for rows, _ in parts])
        return Labelled(Rows(self.schema, cells), np.concatenate([labels for _, labels in parts]))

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
        for reason in ("id-like", "nested"):
            if names := [name for name, why in schema.left_out.items() if why == reason]:
                remedy = " To use one, name it in `keep`." if reason == "id-like" else ""
                log.warning("Left out as %s: %s.%s", reason, listing(names, most=50), remedy)
        fitted = Target.fit(train[target], task)
        if fitted.classes:
            validation = validation[fitted.encode(validation[target]) < len(fitted.classes)]
        if validation.empty:
            raise TabtideError("No validation row has a class that the training rows have.")
        if lacking := sorted(set(schema.names) - set(schema.match(validation.columns))):
            raise TabtideError(f"The validation rows lack the columns {listing(lacking)}.")
        parts = (
            Labelled(Rows.encode(schema, frame).bare(), fitted.encode(frame[target]))
            for frame in (train, validation)
        )
        return cls(schema, fitted, *parts)


def with_labels(frame: pd.DataFrame, target: str) -> pd.DataFrame:
    """The rows whose target is filled in, with the target's column under that very name."""
    check_limit(len(frame.columns), MAX_COLUMNS, "columns")
    check_headers(map(str, frame.columns), f"In {name_of(frame)}, the header")
    if not isinstance(target, Hashable):
        raise TabtideError("The target is the name of a column of the table, not its values.")
    frame = frame.rename(columns={find_header(frame, target, "target column"): target})
    refuse_nested(frame[target])
    empty = unlabelled(frame[target])
    if empty.all():
        raise TabtideError(f"No row has a value for the target {target!r}.")
    if empty.any():
        log.warning("Left out %d rows with no value for the target %r.", empty.sum(), target)
        return frame[~empty]
    return frame


def unlabelled(labels: pd.Series) -> np.ndarray:
    """Mark the rows that have no label."""
    if labels.dtype.kind != "O":
        return labels.isna().to_numpy() | labels.astype(object).isin([np.inf, -np.inf]).to_numpy()
    text = as_text(labels).str.strip()
    empty = text.isna() | text.str.lower().isin(NO_LABEL)
    # Beside EU or US, NA is a place.
    if text[~empty].str.fullmatch("EU|US|UK|AS|SA|APAC|EMEA|LATAM").any():
        empty &= text != "NA"
    return empty.to_numpy(bool)


_unlabelled = unlabelled
