"""Find out what an estimator accepts, by calling it on a few validation rows, column by column."""

import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from tabtide.data import privacy
from tabtide.data.columns import Category, Column, Date, Number, fold, scalar
from tabtide.data.schema import Schema
from tabtide.data.type_inference import nested
from tabtide.errors import TabtideError, listing
from tabtide.models.wrapped import libraries
from tabtide.models.wrapped.containers import Container, candidates
from tabtide.models.wrapped.dtypes import ColumnType
from tabtide.models.wrapped.inputs import EMPTY_VALUES, Empty, InputColumn, ModelInputs
from tabtide.models.wrapped.schema import describe_column, expects_names, is_opaque, select_columns
from tabtide.models.wrapped.vocabularies import Vocabulary, find_vocabularies, vocabulary_of

SAMPLE_ROWS = 2000
"""The rows on which two sets of answers are compared."""
TRIAL_ROWS = 8
"""The rows on which the estimator is asked whether it accepts a cell."""
MAX_CODES = 32
"""A column with at most this many distinct numbers may hold codes."""

Answer = Callable[[pd.DataFrame, Container], np.ndarray]
"""Calls the estimator, and raises `TabtideError` if it fails or its answers are not finite."""


class Prober:
    """Holds a container and validation rows that the estimator accepts, and tries variants."""

    def __init__(self, answer: Answer, frame: pd.DataFrame, containers: list[Container]) -> None:
        self.answer = answer
        self.container, self.sample = _accepted_rows(answer, frame.head(SAMPLE_ROWS), containers)
        self.outputs = answer(self.sample, self.container)

    def agrees(self, variant: pd.DataFrame) -> bool:
        """Whether the estimator's answers to a variant of the sample are the same."""
        outputs = _try(self.answer, variant, self.container)
        return outputs is not None and np.array_equal(outputs, self.outputs)

    def trial_cells(self, label: Any) -> pd.Series:
        """The cells of one column in the rows on which `accepts` calls the estimator."""
        return self.sample[label].head(TRIAL_ROWS)

    def accepts(self, replacements: dict[Any, pd.Series]) -> bool:
        """Whether the estimator answers when some columns of the trial rows are replaced."""
        trial = self.sample.head(TRIAL_ROWS).copy()
        for label, cells in replacements.items():
            trial[label] = cells
        return _try(self.answer, trial, self.container) is not None

    def refused(self, replacements: dict[Any, pd.Series]) -> set[Any]:
        """The columns whose replacement the estimator refuses."""
        if not replacements or self.accepts(replacements):
            return set()
        return {label for label, cells in replacements.items() if not self.accepts({label: cells})}


def describe_inputs(
    estimator: Any, answer: Answer, table: Any, frame: pd.DataFrame, columns: Sequence[Any] | None
) -> tuple[Schema, ModelInputs, Prober]:
    """Describe an estimator's columns, and how each must be handed to it.

    Args:
        estimator: The user's model.
        answer: The function that calls it.
        table: The validation rows as the user gave them.
        frame: The same rows as a DataFrame.
        columns: The columns that it reads, if the user named them.
    """
    frame, names, lacking = select_columns(estimator, frame.reset_index(drop=True), columns)
    name_of = dict(zip(frame.columns, names, strict=True))
    try:
        prober = Prober(answer, frame, _containers(estimator, table, frame))
    except TabtideError:
        if not lacking:
            raise
        message = f"The validation rows lack the estimator's columns {listing(lacking)}."
        raise TabtideError(message) from None
    left_out = dict.fromkeys(map(str, lacking), "unused")
    for label in _unused_columns(estimator, prober):
        left_out[name_of[label]] = "unused"
        frame = frame.drop(columns=label)
        prober.sample = prober.sample.drop(columns=label)

    vocabularies = find_vocabularies(estimator)
    holds_codes = prober.refused(_with_new_numbers(frame, prober))
    described, inputs = [], []
    for label, cells in frame.items():
        name = name_of[label]
        inputs.append(InputColumn(name=name, label=scalar(label)))
        if nested(cells).any():
            left_out[name] = "nested"
            continue
        described.append(describe_column(name, cells, label in holds_codes))
        _describe_input(inputs[-1], described[-1], cells, vocabularies, prober)
    if not described:
        raise TabtideError("The estimator reads only columns of lists, which tabtide cannot watch.")
    _find_refused_empties(inputs, prober)
    schema = Schema(columns=described, left_out=left_out, order=names)
    return schema, ModelInputs(columns=inputs, container=prober.container), prober


def _containers(estimator: Any, table: Any, frame: pd.DataFrame) -> list[Container]:
    if libraries.is_torch_module(estimator):
        return [Container(kind="matrix")]
    has_text_headers = all(isinstance(label, str) for label in frame.columns)
    if isinstance(table, pd.DataFrame) and not has_text_headers:
        # Estimators record no names for numbered columns, though they were fitted on a DataFrame.
        return candidates(table, has_names=True)
    if isinstance(table, pd.Series):
        return candidates(table, has_names=libraries.column_names(estimator) is not None)
    return candidates(table, has_names=has_text_headers and expects_names(estimator))


def _try(answer: Answer, frame: pd.DataFrame, container: Container) -> np.ndarray | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return answer(frame, container)
    except TabtideError:
        return None


def _accepted_rows(
    answer: Answer, frame: pd.DataFrame, containers: list[Container]
) -> tuple[Container, pd.DataFrame]:
    """The first container that works, with the rows that work in it.

    Validation rows may hold an empty cell or a new level that the estimator refuses.
    """
    first_rows = range(min(len(frame), 4 * TRIAL_ROWS))
    for container in containers:
        if _try(answer, frame, container) is not None:
            return container, frame
        rows = [i for i in first_rows if _try(answer, frame.iloc[[i]], container) is not None]
        accepted = frame.iloc[rows].reset_index(drop=True)
        if len(rows) > 1 and _try(answer, accepted, container) is not None:
            return container, accepted
    answer(frame, containers[0])  # This raises the estimator's own error.
    return containers[0], frame


def _unused_columns(estimator: Any, prober: Prober) -> list[Any]:
    """The columns that a pipeline was fitted with, but drops."""
    if libraries.final_estimator(estimator) is estimator or prober.container.kind == "series":
        return []
    if libraries.column_names(estimator) is None:
        return []
    sample = prober.sample
    unused = [label for label in sample.columns if prober.agrees(sample.drop(columns=label))]
    is_consistent = len(unused) < sample.shape[1] and prober.agrees(sample.drop(columns=unused))
    return unused if is_consistent else []


def _with_new_numbers(frame: pd.DataFrame, prober: Prober) -> dict[Any, pd.Series]:
    """For each column of numbers that might be codes, trial cells with a number that is new."""
    replacements = {}
    for label, cells in frame.items():
        if cells.dtype.kind not in "fiu" or not cells.count():
            continue
        values = cells.dropna().to_numpy(dtype=float)
        values = values[np.isfinite(values)]
        if len(values) and (len(np.unique(values)) <= MAX_CODES or not (values % 1).any()):
            trial = prober.trial_cells(label).to_numpy(dtype=float, na_value=np.nan, copy=True)
            trial[0] = 2 * abs(values.max()) + 11
            replacements[label] = ColumnType.of(cells).cast(pd.Series(trial))
    return replacements


def _find_refused_empties(inputs: list[InputColumn], prober: Prober) -> None:
    replacements = {}
    for column in inputs:
        if column.type is not None:
            replacements[column.label] = _trial_with(column, None, prober)
    refused = prober.refused(replacements)
    for column in inputs:
        column.takes_empty = column.label not in refused


def _trial_with(column: InputColumn, value: Any, prober: Prober) -> pd.Series:
    """The trial cells of a column, with a value in place of the first."""
    values = prober.trial_cells(column.label).to_numpy(dtype=object, copy=True)
    values[0] = value
    return column.typed(values)


def _describe_input(
    described: InputColumn,
    column: Column,
    cells: pd.Series,
    vocabularies: list[Vocabulary],
    prober: Prober,
) -> None:
    """Fill in all that is known of one column, except whether it takes empty cells."""
    described.type = ColumnType.of(cells)
    if not isinstance(column, Category):
        described.empty = _null_spelling(cells[cells.isna()].tolist()) or "nan"
        _describe_numbers(described, column, cells)
        return
    vocabulary = vocabulary_of(cells, vocabularies)
    _choose_empty(described, cells, vocabulary)
    if vocabulary:
        described.vocabulary = vocabulary.words
        described.vocabulary_digest = vocabulary.digest
    if is_opaque(column):
        described.restores_spelling = False
        _choose_fill(described, cells, prober)
    else:
        others = described.vocabulary.difference(column.levels)
        described.distinct = sorted(word for word in others if not np.isnan(column.codes[word]))
        described.restores_spelling = _survives_restoring(described, column, cells)
    if described.type.category_type:
        _withhold_categories(described, column, cells, prober)


def _describe_numbers(described: InputColumn, column: Number | Date, cells: pd.Series) -> None:
    assert described.type is not None
    values = column.encode(cells)[0]
    described.takes_infinity = bool((np.isnan(values) & cells.notna().to_numpy()).any())
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if not (distinct % 1).any():
        described.decimals = 0
        is_common = counts >= privacy.MIN_ROWS
        if len(distinct) <= MAX_CODES and counts[is_common].sum() > counts.sum() / 2:
            described.codes = distinct[is_common].tolist()
    elif described.type.content == "decimal":
        described.decimals = max(-value.as_tuple().exponent for value in cells.dropna().head(1000))


def _null_spelling(nulls: list[Any]) -> Empty | None:
    """Which of None, `pd.NA` and NaN these empty cells are."""
    spellings: set[Empty] = set()
    for value in nulls:
        if value is EMPTY_VALUES["none"]:
            spellings.add("none")
        else:
            spellings.add("na" if value is EMPTY_VALUES["na"] else "nan")
    if len(spellings) > 1:
        return "as written"
    return spellings.pop() if spellings else None


def _choose_empty(described: InputColumn, cells: pd.Series, vocabulary: Vocabulary | None) -> None:
    """Choose the spelling of an empty category that the rows or the estimator's encoder have."""
    nulls = cells[cells.isna()].tolist() + (vocabulary.empty_values if vocabulary else [])
    spelling = _null_spelling(nulls)
    if spelling:
        described.empty = spelling
        return
    for word in cells.value_counts().index:
        if isinstance(word, str) and fold(word) is None:
            described.empty = "text"
            described.empty_text = word
            return


def _survives_restoring(described: InputColumn, column: Category, cells: pd.Series) -> bool:
    """Whether restoring spellings leaves the validation cells as they are.

    If it does not, they have several spellings of a level, which the estimator may tell apart.
    """
    distinct = cells.dropna().drop_duplicates().reset_index(drop=True)
    none_absent = np.zeros(len(distinct), dtype=bool)
    restored = described.cells(column, column.codes.of(distinct), none_absent, distinct)
    return restored.tolist() == distinct.tolist()


def _choose_fill(described: InputColumn, cells: pd.Series, prober: Prober) -> None:
    """Find a fill that the estimator accepts for an opaque column, and that is no one's value."""
    assert described.type is not None
    constants: list[Any] = [None, 0]
    if described.type.content in ("string", "bytes"):
        example = str(scalar(cells.dropna().iloc[0]))
        pattern = re.sub(r"\d", "0", re.sub(r"[^\W\d_]+", "x", example))
        constants = [*_date_as_text(cells, example), "", None, pattern[:100]]
    for constant in constants:
        if prober.accepts({described.label: _trial_with(described, constant, prober)}):
            described.fill = "constant"
            described.constant = constant
            return
    described.fill = "vocabulary" if described.vocabulary else "none"


def _date_as_text(cells: pd.Series, example: str) -> list[str]:
    """For dates that are written as text: the start of their median month, written alike."""
    fills = []
    for day_first in (False, True):
        with warnings.catch_warnings(action="ignore"):
            date_format = guess_datetime_format(example, dayfirst=day_first)
        if date_format is None:
            continue
        dates = pd.to_datetime(cells.astype(object), format=date_format, errors="coerce", utc=True)
        if dates.count() >= 0.9 * cells.count():
            fills.append(dates.median().normalize().replace(day=1).strftime(date_format))
    return fills


def _withhold_categories(
    described: InputColumn, column: Category, cells: pd.Series, prober: Prober
) -> None:
    """Mark a dtype's rare categories as private, unless the estimator needs the whole list."""
    assert described.type is not None
    public = set() if is_opaque(column) else set(column.levels)
    private = [category for category in described.type.categories if category not in public]
    if not private or described.type.content in ("boolean", "interval"):
        return
    variant = prober.sample.copy()
    reversed_categories = cells.cat.categories[::-1]
    variant[described.label] = variant[described.label].cat.reorder_categories(reversed_categories)
    if prober.agrees(variant):
        described.private_categories = private
    else:
        described.cannot_be_saved = privacy.is_personal(cells.rename(described.name))
