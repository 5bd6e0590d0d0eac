"""Whether an unknown column may be an absent one under another name."""

import re
from difflib import SequenceMatcher

import numpy as np
import pandas as pd

from tabtide.data.columns import Category, Column, Number, fold

MIN_SIMILARITY = 0.8
MIN_STEM = 4
MIN_NUMBERS = 30
_WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_ANSWERS = {"yes", "no", "y", "n", "t", "f", "unknown", "other"}


def looks_like(header: str, cells: pd.Series, column: Column) -> bool:
    """Whether the names are alike, or the cells are distinctively the column's."""
    if _names_alike(header, column.name):
        return True
    if isinstance(column, Category):
        return _same_categories(cells, column)
    return isinstance(column, Number) and _same_numbers(cells, column)


def _names_alike(header: str, name: str) -> bool:
    words = [[word.casefold() for word in _WORD.findall(text)] for text in (header, name)]
    digits = [{int(word) for word in side if word.isdecimal()} for side in words]
    if not all(words) or (all(digits) and not digits[1] <= digits[0]):
        return False  # sensor_1 and sensor_2 are siblings
    theirs, ours = map("".join, words)
    if _within(words[1], words[0]) or (len(theirs) >= MIN_STEM and _within(*words)):
        return True
    # A misspelling keeps its first letter, and `wage` is not `age`.
    return theirs[0] == ours[0] and SequenceMatcher(None, theirs, ours).ratio() >= MIN_SIMILARITY


def _within(words: list[str], others: list[str]) -> bool:
    """Whether each word is among the others, perhaps cut short or written out."""

    def same(a: str, b: str) -> bool:
        shortest = min(len(a), len(b))
        return a == b or (shortest >= MIN_STEM and a[:shortest] == b[:shortest])

    return all(any(same(word, other) for other in others) for word in words)


def _same_categories(cells: pd.Series, column: Category) -> bool:
    # Numbers, booleans and answers such as yes and no are shared by unrelated columns.
    names = {name for name in map(fold, column.levels) if isinstance(name, str)} - _ANSWERS
    found = cells.dropna().head(1000).astype(str).map(fold)
    return bool(len(found) and found.isin(names).mean() > 0.5)


def _same_numbers(cells: pd.Series, column: Number) -> bool:
    # Flags, shares and standardised columns all look alike.
    if cells.dtype.kind not in "fiu" or max(abs(column.mean), column.scale) < 2:
        return False
    values = cells.to_numpy(dtype=float, na_value=np.nan)
    values = (values[np.isfinite(values)] - column.mean) / column.scale
    return len(values) >= MIN_NUMBERS and abs(values.mean()) < 0.25 and 0.8 < values.std() < 1.25
