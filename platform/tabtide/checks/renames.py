"""Whether an unknown column may be an absent one under another name.

Evidence comes from the name and from the cells. A hint from each is enough, and so is a match of
either, unless the cells cannot be read as the absent column at all.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd

from tabtide.checks.spelling import is_among, words
from tabtide.data.columns import Category, Column, Date, Number, fold
from tabtide.data.numbers import as_text, numbers
from tabtide.data.privacy import MIN_ROWS, coarse
from tabtide.data.source import Source
from tabtide.errors import TabtideError

KEY = "absence/quantiles"
PROBABILITIES = np.linspace(0.05, 0.95, 19)
MIN_SIMILARITY = 0.8
MIN_CELLS = 30
"""Fewer numbers than this may match by chance."""
MAX_CELLS = 1000
_GENERIC_LEVELS = {"yes", "no", "y", "n", "t", "f", "unknown", "other"}
_GENERIC_MOMENTS = [(0, 1), (0.5, 12**-0.5)]
"""The mean and the standard deviation of a standardised column and of a uniform share."""


def prepare(source: Source) -> dict[str, np.ndarray]:
    """The quantiles of each column of numbers."""
    schema, cells = source.schema, source.train.sample(20 * MAX_CELLS).rows.cells
    quantiles = {}
    for column, start in zip(schema.columns, schema.starts, strict=True):
        values = cells[:, start]
        values = np.sort(values[~np.isnan(values)])
        if isinstance(column, Number) and len(values):
            quantiles[column.name] = _anonymous_quantiles(values)
    return quantiles


def _anonymous_quantiles(ordered: np.ndarray) -> np.ndarray:
    """The quantiles of sorted values, rounded wherever few rows share the exact one."""
    exact = np.quantile(ordered, PROBABILITIES, method="inverted_cdf")
    rows = ordered.searchsorted(exact, "right") - ordered.searchsorted(exact, "left")
    # The grid comes from the lower half, so that a skewed column keeps its resolution.
    low, median = exact[0], exact[len(exact) // 2]
    rounded = coarse(exact, low, median if median > low else exact[-1])
    return np.where(rows >= MIN_ROWS, exact, rounded)


class Evidence(IntEnum):
    """What a name, or the cells, say for a rename. A sum of `MATCH` is enough."""

    AGAINST = -1
    NONE = 0
    HINT = 1
    MATCH = 2


class UnknownColumn:
    """A column that the model does not know."""

    def __init__(self, header: str, cells: pd.Series, quantiles: Mapping[str, np.ndarray]) -> None:
        self.header, self.quantiles = header, quantiles
        self.cells = cells.iloc[:: len(cells) // MAX_CELLS + 1].dropna()

    def likeliest(self, columns: Iterable[Column]) -> str | None:
        """The one of these columns that it looks most like, if it may be any of them renamed."""
        evidence = {column.name: self._evidence(column) for column in columns}
        best = max(evidence, key=evidence.__getitem__, default=None)
        return best if best is not None and evidence[best] >= Evidence.MATCH else None

    def _evidence(self, column: Column) -> int:
        if self.cells.empty:
            of_cells = Evidence.NONE
        elif isinstance(column, Category):
            of_cells = self._as_category(column)
        elif isinstance(column, Date):
            of_cells = self._as_date(column)
        else:
            of_cells = self._as_number(column)
        return of_cells + _name_evidence(self.header, column.name)

    @cached_property
    def _level_counts(self) -> Counter[object]:
        return Counter(map(fold, as_text(self.cells)))

    def _as_category(self, column: Category) -> Evidence:
        levels = set(map(fold, column.levels))
        known = {level: count for level, count in self._level_counts.items() if level in levels}
        if levels <= {None}:  # a wrapped model may know only the column's name
            return Evidence.NONE
        if sum(known.values()) <= len(self.cells) / 2:
            return Evidence.NONE if known else Evidence.AGAINST
        # Numbers, booleans and answers such as yes and no are shared by unrelated columns.
        names = {level for level in known if isinstance(level, str)}
        varied = len(known) > 1 or len(self.cells) < MIN_CELLS
        return Evidence.MATCH if varied and names - _GENERIC_LEVELS else Evidence.HINT

    def _as_date(self, column: Date) -> Evidence:
        if len(self._numbers):
            return Evidence.NONE
        try:
            days = column.encode(self.cells)[0]
        except TabtideError:
            return Evidence.AGAINST
        # New rows have new dates, so there is no range to compare. One date is a file's stamp.
        return Evidence.MATCH if len(np.unique(days)) > 1 else Evidence.HINT

    @cached_property
    def _numbers(self) -> np.ndarray:
        try:
            values = numbers(self.cells, percent=True)
        except TabtideError:
            return np.empty(0)
        return np.sort(values[~np.isnan(values)])

    @cached_property
    def _is_row_number(self) -> bool:
        return len(self._numbers) > 2 and bool((np.diff(self._numbers) == 1).all())

    def _as_number(self, column: Number) -> Evidence:
        values = self._numbers
        if not len(values):
            return Evidence.AGAINST
        quantiles = self.quantiles.get(column.name)
        if self._is_row_number or quantiles is None:
            return Evidence.NONE
        # The Kolmogorov-Smirnov distance, at the source's quantiles.
        share_below = values.searchsorted(quantiles, "left") / len(values)
        share_up_to = values.searchsorted(quantiles, "right") / len(values)
        distance = np.maximum(share_below - PROBABILITIES, PROBABILITIES - share_up_to).max()
        is_generic = len(set(quantiles)) <= 2 or any(
            abs(column.mean - mean) < 0.2 * scale and abs(column.scale - scale) < 0.2 * scale
            for mean, scale in _GENERIC_MOMENTS
        )
        sampling_error = len(values) ** -0.5
        if distance < 0.04 + 1.1 * sampling_error and len(values) >= MIN_CELLS and not is_generic:
            return Evidence.MATCH
        return Evidence.HINT if distance < min(0.3 + sampling_error, 0.8) else Evidence.NONE


def _name_evidence(header: str, name: str) -> Evidence:
    """What a table's header says for its being the model's column `name`."""
    header_words, name_words = words(header), words(name)
    if not header_words or not name_words:
        return Evidence.NONE
    header_numbers = {word for word in header_words if word.isdecimal()}
    name_numbers = {word for word in name_words if word.isdecimal()}
    if header_numbers and not name_numbers <= header_numbers:
        return Evidence.NONE  # sensor_1 and sensor_2 are different columns
    if all(is_among(word, header_words) for word in name_words):
        return Evidence.MATCH
    short, long = sorted(("".join(header_words), "".join(name_words)), key=len)
    # Misspellings and abbreviations keep their first letter, and `wage` is not `age`.
    if short[0] == long[0]:
        if SequenceMatcher(None, short, long).ratio() >= MIN_SIMILARITY:
            return Evidence.MATCH
        letters = iter(long)
        is_subsequence = all(letter in letters for letter in short)
        if len(short) > 1 and is_subsequence:
            return Evidence.HINT
    telling_words = [word for word in name_words if len(word) > 2 or word.isdecimal()]
    shares_word = any(is_among(word, header_words) for word in telling_words)
    return Evidence.HINT if shares_word else Evidence.NONE
