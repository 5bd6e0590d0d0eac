"""Which columns a user's model reads, as far as it and the rows that came with it tell."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd
from torch import nn

from tabtide.data.columns import Category, Number
from tabtide.data.numbers import HUGE
from tabtide.data.schema import Schema
from tabtide.errors import TabtideError, listing
from tabtide.models.wrapped.fingerprint import vocabularies
from tabtide.models.wrapped.inputs import InputColumn, ModelInputs, describe


def read_columns(
    estimator: Any, frame: pd.DataFrame | None, columns: Sequence[Any] | None
) -> tuple[Schema, ModelInputs]:
    """The schema of the model's columns, and the feed that hands them to it."""
    own, count = _own_names(estimator), _width(estimator)
    labels = list(columns) if columns is not None else own
    named = own is not None or (count is None and not isinstance(estimator, nn.Module))
    if frame is None:
        if labels is None and count is None:
            raise TabtideError(
                f"A {type(estimator).__name__} does not say which columns it reads. "
                "Pass validation=(X, y), or columns=[...] in its order."
            )
        return _without_rows(estimator, labels or range(count or 0), named and labels is not None)
    numbered = frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    if labels is not None and not numbered:
        frame = _select(frame, labels)
    # A module's first layer is only a guess at its width.
    wanted = len(labels) if labels else None if isinstance(estimator, nn.Module) else count
    if wanted not in (None, frame.shape[1]):
        raise TabtideError(
            f"The estimator reads {wanted} columns, and the validation rows have "
            f"{frame.shape[1]}. Give its own alone, or name them with columns=[...]."
        )
    if frame.columns.has_duplicates:
        raise TabtideError("The validation rows have more than one column of the same name.")
    pairs = zip(own or labels or frame.columns, frame.items(), strict=True)
    slots = [InputColumn.fit(label, cells) for label, (_, cells) in pairs]
    schema, known = describe(frame), vocabularies(estimator)
    for slot, column in zip(slots, schema.columns, strict=True):
        if isinstance(column, Category):
            slot.distinct = _distinct(column, [set(slot.values), *known])
    return schema, ModelInputs(slots=slots, named=named and (labels is not None or not numbered))


def _distinct(column: Category, known: list[set[Any]]) -> list[str]:
    """The estimator's names for a column that would pass for other spellings of its levels."""
    own = max(known, key=lambda words: len(words.intersection(column.levels)))
    others = (word for word in own.difference(column.levels) if isinstance(word, str))
    return sorted(word for word in others if not math.isnan(column.codes[word]))


def _own_names(estimator: Any) -> list[Any] | None:
    for attribute in ("feature_names_in_", "feature_names_", "feature_name"):
        if (found := getattr(estimator, attribute, None)) is not None:
            names = [str(name) for name in (found() if callable(found) else found)]
            # LightGBM and CatBoost make names up for the columns of a matrix.
            made_up = all(name in (str(i), f"Column_{i}") for i, name in enumerate(names))
            return None if made_up else names
    return None


def _width(estimator: Any) -> int | None:
    if isinstance(estimator, nn.Module):
        layers = (layer for layer in estimator.modules() if isinstance(layer, nn.Linear))
        return next((layer.in_features for layer in layers), None)
    return getattr(estimator, "n_features_in_", None) or None


def _select(frame: pd.DataFrame, labels: Sequence[Any]) -> pd.DataFrame:
    """The frame's columns that the labels name, in the labels' order."""
    headers = _opaque(labels).match(frame.columns)
    if lacking := [label for label in labels if str(label) not in headers]:
        raise TabtideError(f"The validation rows lack the estimator's columns {listing(lacking)}.")
    return frame[[headers[str(label)] for label in labels]]


def _without_rows(estimator: Any, labels: Sequence[Any], named: bool) -> tuple[Schema, ModelInputs]:
    slots = [InputColumn(name=str(label), label=label) for label in labels]
    if not isinstance(estimator, nn.Module):
        return _opaque(labels), ModelInputs(slots=slots, named=named)
    for slot in slots:
        slot.dtype = "float64"
    columns = [
        Number(name=slot.name, mean=0, scale=1, low=-HUGE, high=HUGE, has_empties=False)
        for slot in slots
    ]
    return Schema(columns=list(columns)), ModelInputs(slots=slots, named=False)


def _opaque(labels: Sequence[Any]) -> Schema:
    """A schema of columns of which only the names are known."""
    return Schema(columns=[Category(name=str(label), levels=[None]) for label in labels])
