"""The labelled source rows. They exist at training time only."""

import logging
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from tabtide.data.columns import Number
from tabtide.data.files.limits import MAX_COLUMNS, check_limit
from tabtide.data.files.origin import name_of
from tabtide.data.headers import check_headers, find_header
from tabtide.data.numbers import as_text, numbers
from tabtide.data.rows import Rows
from tabtide.data.schema import MissingCodes, Schema, codes_of
from tabtide.data.target import Problem, Target, are_class_codes, infer_problem
from tabtide.data.type_inference import Kind, refuse_nested
from tabtide.errors import TabtideError, listing

log = logging.getLogger(__name__)

POOLED = 8
"""The most windows that are held at once."""
NO_LABEL = (
    "",
    "?",
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "nan",
    "null",
    "\\n",
    "inf",
    "-inf",
    "#div/0!",
    "#value!",
    "#ref!",
    "#name?",
    "#num!",
)
"""Fewer spellings than a feature's gaps have, since "None" and "-" often are classes."""
_EXPLANATIONS = {
    "id-like": "To use one, name it in `keep`.",
    "personal": "They identify people, whom the saved model would reveal. `keep` overrides this.",
    "rare": "Each of their values is in too few rows to be stored. `keep` overrides this.",
    "nested": "They hold lists or mappings.",
}


class Labelled(NamedTuple):
    """Encoded rows, and their labels as `Target.encode` gives them."""

    rows: Rows
    labels: np.ndarray

    def sample(self, most: int, seed: int = 0) -> "Labelled":
        """Draw at most `most` rows at random, and leave them in their order."""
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
        """Return the rows for an epoch: `train`, and then each of the windows, in a cycle."""
        place = number % (len(self.windows) + 1)
        if place == 0:
            return self.train
        frame = self.windows[place - 1]
        labels = frame[find_header(frame, self.target.name, "target column")]
        known = ~unlabelled(labels)
        encoded = self.target.encode(labels[known])
        is_number = ~np.isnan(encoded)  # and no code for "missing"
        rows = Rows.encode(self.schema, frame[known]).bare()
        return Labelled(rows[is_number], encoded[is_number])

    def pooled(self) -> Labelled:
        """Return `train` and the first windows, for a model that takes all its rows at once."""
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
        missing_codes: MissingCodes = None,
    ) -> Self:
        """Fit the schema and the target, and encode both tables."""
        train, validation = with_labels(train, target), with_labels(validation, target)
        if missing_codes:
            missing_codes = {str(find_header(train, k)): v for k, v in missing_codes.items()}
        label_codes = _label_codes(train[target], task, missing_codes)
        if label_codes:
            train = train[~np.isin(numbers(train[target], True), label_codes)]
            validation = validation[~np.isin(numbers(validation[target], True), label_codes)]
        schema = Schema.fit(
            train.drop(columns=target),
            drop=drop,
            keep=keep,
            types=types,
            missing_codes=missing_codes,
        )
        _report(schema, target, label_codes)
        rows = Rows.encode(schema, train).bare()
        fitted = Target.fit(train[target], task, label_codes)
        if task is None and fitted.quantity and _has_class_codes(train[target], rows):
            fitted = Target.fit(train[target], "classification")
            log.warning(
                "The target %r is taken for %d classes, since its numbers look like codes. "
                "To predict a quantity, set the task to regression.",
                target,
                len(fitted.classes),
            )
        if fitted.classes:
            validation = validation[fitted.encode(validation[target]) < len(fitted.classes)]
        if validation.empty:
            raise TabtideError("No validation row has a class that the training rows have.")
        lacking = sorted(set(schema.names) - set(schema.match(validation.columns)))
        if lacking:
            raise TabtideError(f"The validation rows lack the columns {listing(lacking)}.")
        validation_rows = Rows.encode(schema, validation).bare()
        return cls(
            schema,
            fitted,
            Labelled(rows, fitted.encode(train[target])),
            Labelled(validation_rows, fitted.encode(validation[target])),
        )


def _label_codes(labels: pd.Series, task: Problem | None, given: MissingCodes) -> list[float]:
    """Return the target's codes for "missing". Among classes, only given ones count."""
    is_given = bool(given and str(labels.name) in given)
    if is_given or (task or infer_problem(labels)) == "regression":
        return codes_of(labels, given)
    return []


def _has_class_codes(labels: pd.Series, rows: Rows) -> bool:
    sample = Labelled(rows, numbers(labels, percent=True)).sample(20_000)
    return are_class_codes(str(labels.name), sample.labels, sample.rows)


def _report(schema: Schema, target: str, label_codes: list[float]) -> None:
    """Tell the user which columns were left out, and which numbers are read as missing."""
    for reason, explanation in _EXPLANATIONS.items():
        names = [name for name, why in schema.left_out.items() if why == reason]
        if names:
            log.warning("Left out as %s: %s. %s", reason, listing(names, most=50), explanation)
    codes = {c.name: c.missing_codes for c in schema.columns if isinstance(c, Number)}
    codes = {name: found for name, found in {str(target): label_codes, **codes}.items() if found}
    if codes:
        found = [f"{code:.15g} in {name!r}" for name in codes for code in codes[name]]
        example = next(iter(codes))
        log.warning(
            "Read as missing: %s. To keep such numbers, pass missing_codes={%r: []} "
            "(--missing-code %s=none).",
            ", ".join(found[:50]),
            example,
            example,
        )


def with_labels(frame: pd.DataFrame, target: str) -> pd.DataFrame:
    """Return the rows whose target is filled in, with the target's column under that name."""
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
