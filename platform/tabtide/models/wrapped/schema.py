"""Which columns a user's model reads, and the schema that describes them."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from tabtide.data import privacy
from tabtide.data.columns import Category, Column, Date, Number
from tabtide.data.headers import match_headers
from tabtide.data.numbers import HUGE
from tabtide.data.schema import Schema
from tabtide.errors import TabtideError
from tabtide.models.wrapped import libraries
from tabtide.models.wrapped.containers import Container
from tabtide.models.wrapped.dtypes import DATES, DURATIONS, NUMBERS, ColumnType, content_of
from tabtide.models.wrapped.inputs import InputColumn, ModelInputs

MIN_ROWS_FOR_IDS = 20
MAX_DISTINCT_SHARE = 0.9
"""Text with more distinct values than this share of its rows is an id or free text."""


def expects_names(estimator: Any) -> bool:
    """Whether an estimator is likely to take a table with headers, and not a matrix."""
    if libraries.column_names(estimator) is not None:
        return True
    return libraries.column_count(estimator) is None and not libraries.is_torch_module(estimator)


def select_columns(
    estimator: Any, frame: pd.DataFrame, columns: Sequence[Any] | None
) -> tuple[pd.DataFrame, list[str], list[Any]]:
    """Take an estimator's columns from the validation rows.

    Returns:
        The columns in the estimator's order and under its headers, the name of each in the
        schema, and the estimator's columns that the rows lack.
    """
    if frame.columns.has_duplicates:
        raise TabtideError("The validation rows have more than one column of the same name.")
    own = libraries.column_names(estimator)
    wanted = own if columns is None else list(columns)
    count = len(wanted) if wanted else libraries.column_count(estimator)
    is_matrix = frame.columns.tolist() == list(range(frame.shape[1]))
    if wanted is None or (is_matrix and all(isinstance(name, str) for name in wanted)):
        if count not in (None, frame.shape[1]) and not libraries.is_torch_module(estimator):
            raise TabtideError(
                f"The estimator reads {count} columns, and the validation rows have "
                f"{frame.shape[1]}. Give its own alone, or name them with columns=[...]."
            )
        headers = wanted or frame.columns.tolist()
        return frame.set_axis(own or headers, axis="columns"), list(map(str, headers)), []

    labels = own if own and len(own) == len(wanted) else wanted
    found = match_headers(list(map(str, wanted)), frame.columns.tolist())
    present = [i for i, name in enumerate(wanted) if str(name) in found]
    headers = [found[str(wanted[i])] for i in present]
    selected = frame[headers].set_axis([labels[i] for i in present], axis="columns")
    lacking = [name for name in wanted if str(name) not in found]
    return selected, list(map(str, headers)), lacking


def without_rows(estimator: Any, columns: Sequence[Any] | None) -> tuple[Schema, ModelInputs]:
    """Describe the columns of a model that comes with no validation rows."""
    named = libraries.column_names(estimator) if columns is None else list(columns)
    labels = named or list(range(libraries.column_count(estimator) or 0))
    if not labels:
        raise TabtideError(
            f"A {type(estimator).__name__} does not say which columns it reads. "
            "Pass validation=(X, y), or columns=[...] in its order."
        )
    inputs = [InputColumn(name=str(label), label=label) for label in labels]
    names = [column.name for column in inputs]
    described: list[Column] = [Category(name=name, levels=[None]) for name in names]
    if libraries.is_torch_module(estimator):
        described = [unbounded_number(name) for name in names]
        for column in inputs:
            column.type = ColumnType(name="float64", content="floating")
    container = Container(kind="pandas" if named and expects_names(estimator) else "matrix")
    return Schema(columns=described, order=names), ModelInputs(columns=inputs, container=container)


def unbounded_number(name: str) -> Number:
    """A column of numbers of which nothing else is known."""
    return Number(name=name, mean=0, scale=1, low=-HUGE, high=HUGE, has_empties=False)


def describe_column(name: str, cells: pd.Series, holds_codes: bool = False) -> Column:
    """Summarise a column as the kind that its dtype says, since the estimator reads it so.

    A column of people, ids or free text is opaque: a category of which no value is stored.
    """
    cells = cells.rename(name)
    content = content_of(cells)
    is_categorical = holds_codes or isinstance(cells.dtype, pd.CategoricalDtype)
    # A text level makes the reader take a file's cells verbatim, so that 007 keeps its zeros.
    opaque = Category(name=name, levels=["" if content in ("string", "bytes") else None])
    if content in ("boolean", "interval"):
        return Category.fit(name, cells)
    if content in DATES and not is_categorical:
        return Date.fit(name, cells)
    if content in DURATIONS and not is_categorical:
        return Number.fit(name, pd.to_timedelta(cells.astype(object)))
    if privacy.is_personal(cells):
        return opaque
    if content in NUMBERS and not is_categorical:
        return Number.fit(name, pd.Series(cells.to_numpy(dtype=float, na_value=float("nan"))))
    if cells.count() >= MIN_ROWS_FOR_IDS and cells.nunique() > MAX_DISTINCT_SHARE * cells.count():
        return opaque
    if not (cells.value_counts() >= privacy.MIN_ROWS).any():
        return opaque
    return Category.fit(name, cells, min_rows=privacy.MIN_ROWS)


def is_opaque(column: Column) -> bool:
    """Whether no value of a column is stored."""
    return isinstance(column, Category) and column.levels in ([""], [None])
