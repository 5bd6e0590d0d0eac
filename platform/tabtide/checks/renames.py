"""Whether an unknown column may be an absent one under another name.

Evidence comes from the name and from the cells. A hint from each is enough, and so is a match of
either, unless the cells cannot be read as the absent column at all.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher
from enum import IntEnum
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from tabtide.data.columns import Category, Column, Date, Number, fold
from tabtide.data.numbers import as_text, numbers
from tabtide.data.source import Source
from tabtide.errors import TabtideError

KEY = "absence/quantiles"
LEVELS = np.linspace(0.05, 0.95, 19)
MIN_SIMILARITY = 0.8
MIN_STEM = 4
MIN_CELLS = 30
"""Fewer numbers than this may match by chance."""
MAX_CELLS = 1000
_WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_ANSWERS = {"yes", "no", "y", "n", "t", "f", "unknown", "other"}
_COMMONPLACE = [(0, 1), (0.5, 12**-0.5)]
"""The mean and the deviation of a standardised column and of a uniform share."""


def prepare(source: Source) -> dict[str, np.ndarray]:
    """The quantiles of each column of numbers."""
    schema, cells = source.schema, source.train.sample(20 * MAX_CELLS).rows.cells
    values = {
        column.name: cells[:, start][~np.isnan(cells[:, start])]
        for column, start in zip(schema.columns, schema.starts, strict=True)
        if isinstance(column, Number)
    }
    return {k: np.quantile(v, LEVELS, method="inverted_cdf") for k, v in values.items() if len(v)}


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
            cells = Evidence.NONE
        elif isinstance(column, Category):
            cells = self._as_category(column)
        elif isinstance(column, Date):
            cells = self._as_date(column)
        else:
            cells = self._as_number(column)
        return cells + _names(self.header, column.name)

    @cached_property
    def _counts(self) -> Counter[object]:
        return Counter(map(fold, as_text(self.cells)))

    def _as_category(self, column: Category) -> Evidence:
        levels = set(map(fold, column.levels))
        known = {level: count for level, count in self._counts.items() if level in levels}
        if levels == {None}:  # a model that was wrapped without rows knows only names
            return Evidence.NONE
        if sum(known.values()) <= len(self.cells) / 2:
            return Evidence.NONE if known else Evidence.AGAINST
        # Numbers, booleans and answers such as yes and no are shared by unrelated columns.
        names = {level for level in known if isinstance(level, str)}
        varied = len(known) > 1 or len(self.cells) < MIN_CELLS
        return Evidence.MATCH if varied and names - _ANSWERS else Evidence.HINT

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
    def _counts_rows(self) -> bool:
        return len(self._numbers) > 2 and bool((np.diff(self._numbers) == 1).all())

    def _as_number(self, column: Number) -> Evidence:
        if not len(values := self._numbers):
            return Evidence.AGAINST
        if self._counts_rows or (quantiles := self.quantiles.get(column.name)) is None:
            return Evidence.NONE
        # The Kolmogorov-Smirnov distance, at the source's quantiles.
        below, up_to = (values.searchsorted(quantiles, s) / len(values) for s in ("left", "right"))
        distance = np.maximum(below - LEVELS, LEVELS - up_to).max()
        commonplace = len(set(quantiles)) <= 2 or any(
            abs(column.mean - mean) < 0.2 * scale and abs(column.scale - scale) < 0.2 * scale
            for mean, scale in _COMMONPLACE
        )
        luck = len(values) ** -0.5
        if distance < 0.04 + 1.1 * luck and len(values) >= MIN_CELLS and not commonplace:
            return Evidence.MATCH
        return Evidence.HINT if distance < min(0.3 + luck, 0.8) else Evidence.NONE


def _names(header: str, name: str) -> Evidence:
    theirs, ours = _words(header), _words(name)
    digits = [{word for word in words if word.isdecimal()} for words in (theirs, ours)]
    if not (theirs and ours) or (all(digits) and not digits[1] <= digits[0]):
        return Evidence.NONE  # sensor_1 and sensor_2 are siblings
    if all(_among(word, theirs) for word in ours):
        return Evidence.MATCH
    short, long = sorted(map("".join, (theirs, ours)), key=len)
    # Misspellings and abbreviations keep their first letter, and `wage` is not `age`.
    if short[0] == long[0]:
        if SequenceMatcher(None, short, long).ratio() >= MIN_SIMILARITY:
            return Evidence.MATCH
        letters = iter(long)
        if len(short) > 1 and all(letter in letters for letter in short):
            return Evidence.HINT
    shared = any(_among(word, theirs) for word in ours if len(word) > 2 or word.isdecimal())
    return Evidence.HINT if shared else Evidence.NONE


@lru_cache(maxsize=16_384)
def _words(name: str) -> tuple[str, ...]:
    return tuple(word.casefold().lstrip("0") or "0" for word in _WORD.findall(name))


def _among(word: str, others: tuple[str, ...]) -> bool:
    """Whether a word is among the others, perhaps cut short or written out."""
    pairs = (sorted((word, other), key=len) for other in others)
    return any(a == b or (len(a) >= MIN_STEM and b.startswith(a)) for a, b in pairs)
