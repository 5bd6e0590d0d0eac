"""The kinds of column. Each parses a user's cells into one or more numeric features."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel, Field

from tabtide.data.dates import Order, date_order, dates
from tabtide.data.numbers import EMPTY_SPELLINGS, distinct_text, has, numbers
from tabtide.data.privacy import MIN_ROWS, bounds, coarse
from tabtide.data.type_inference import refuse_nested

OUTLIER_DEVIATIONS = 1e4
"""A value this many median absolute deviations from the median does not count in the scale."""

_FEW_CELLS = 32
"""Up to this many cells, it is faster to look each one up than to find the distinct ones first."""

Scalar = bool | int | float | str | None


class Feature(NamedTuple):
    """One column of the encoded matrix: a number, or a code below `levels`. NaN is unknown."""

    name: str
    levels: int = 0
    mean: float = 0.0
    scale: float = 1.0


class Number(BaseModel):
    """A quantity. If the source has empty cells, a second feature tells empty from absent."""

    kind: Literal["number"] = "number"
    name: str
    mean: float
    scale: float
    low: float
    high: float
    """The source's range, rounded outwards so that neither end is one row's value."""
    has_empties: bool
    percent: bool = False
    """Whether the source wrote percent signs. If not, 12% might be 12 or 0.12, and is refused."""
    missing_codes: list[float] = []
    """Numbers that stand for an empty cell, such as -999."""

    @classmethod
    def fit(
        cls,
        name: str,
        cells: pd.Series,
        *,
        whole_range: bool = False,
        missing_codes: Sequence[float] = (),
    ) -> Self:
        """Summarise the values: all of them if `whole_range`, and otherwise without outliers."""
        percent = cells.dtype.kind == "O" and has(distinct_text(cells)[1], "%$")
        values = without_codes(numbers(cells, percent), missing_codes)
        summary = _summary(values if whole_range else _without_outliers(values))
        return cls(
            name=name,
            **summary,
            has_empties=bool(np.isnan(values).any()),
            percent=percent,
            missing_codes=list(missing_codes),
        )

    @property
    def features(self) -> list[Feature]:
        value = Feature(self.name, mean=self.mean, scale=self.scale)
        return [value, Feature(f"{self.name} is empty", 2)] if self.has_empties else [value]

    def encode(self, cells: pd.Series) -> Sequence[np.ndarray]:
        values = without_codes(numbers(cells, self.percent), self.missing_codes)
        return [values, np.isnan(values)] if self.has_empties else [values]

    def decode(self, values: np.ndarray) -> Any:
        return values


class Category(BaseModel):
    """Names, codes or booleans, coded from the commonest down. Empty is a level like any other."""

    kind: Literal["category"] = "category"
    name: str
    levels: list[Scalar]

    @classmethod
    def fit(cls, name: str, cells: pd.Series, min_rows: int = 1) -> Self:
        """Find the levels. A value in fewer than `min_rows` rows is not stored, and is unknown."""
        positions, distinct = cells.array.factorize(use_na_sentinel=False)
        counts: Counter[Scalar] = Counter()
        for value, count in zip(distinct.tolist(), np.bincount(positions).tolist(), strict=True):
            counts[scalar(value)] += count
        _merge_text_into_numbers(counts)
        levels = [level for level in counts if counts[level] >= min_rows or level is None]
        levels.sort(key=lambda level: (-counts[level], _tie_break(level)))
        return cls(name=name, levels=levels or [None])

    @property
    def features(self) -> list[Feature]:
        return [Feature(self.name, len(self.levels))]

    @cached_property
    def codes(self) -> "Codes":
        """The mapping from a cell to its code."""
        return Codes(self.levels)

    def encode(self, cells: pd.Series) -> Sequence[np.ndarray]:
        return [self.codes.of(cells)]

    def decode(self, values: np.ndarray) -> Any:
        codes = np.nan_to_num(values, nan=len(self.levels)).astype(np.intp)
        return np.array([*self.levels, None], dtype=object)[codes]


class Date(BaseModel):
    """A point in time: days since 1970, and the parts of the calendar that vary in the source."""

    kind: Literal["date"] = "date"
    name: str
    mean: float
    scale: float
    low: float
    high: float
    parts: list[str]
    order: Order | None = None
    """How the source wrote day and month, which decides for a batch that does not show it."""

    @classmethod
    def fit(cls, name: str, cells: pd.Series) -> Self:
        """Summarise the dates, and find the parts of the calendar that vary."""
        order = date_order(cells)
        days, calendar = _calendar(dates(cells, order))
        parts = [part for part, codes in calendar.items() if pd.Series(codes).nunique() > 1]
        return cls(name=name, **_summary(days), parts=parts, order=order)

    @property
    def features(self) -> list[Feature]:
        calendar = [Feature(f"{self.name} {part}", _CALENDAR[part]) for part in self.parts]
        return [Feature(self.name, mean=self.mean, scale=self.scale), *calendar]

    def encode(self, cells: pd.Series) -> Sequence[np.ndarray]:
        days, calendar = _calendar(dates(cells, self.order))
        return [days, *(calendar[part] for part in self.parts)]

    def decode(self, values: np.ndarray) -> Any:
        return pd.to_datetime(values, unit="D").round("s")


Column = Annotated[Number | Category | Date, Field(discriminator="kind")]
_CALENDAR = {"month": 12, "weekday": 7, "hour": 24}
_ANSWERS = dict.fromkeys(("yes", "y", "t"), True) | dict.fromkeys(("no", "n", "f"), False)
_NUMERAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+|\d+,(?!\d{3}$)\d+)(e[+-]?\d+)?")


class Codes(dict[Any, float]):
    """A mapping from level to code.

    A value with no exact match is tried without its outer spaces, and then as `fold` normalises
    it. If it still has no match, its code is NaN.
    """

    def __init__(self, levels: Sequence[Scalar]) -> None:
        super().__init__({level: float(code) for code, level in enumerate(levels)})

    @cached_property
    def _folded(self) -> dict[Any, float]:
        # Of levels that fold alike, the commonest wins, but a real gap wins over "None" or "-".
        folded = {fold(level): code for level, code in reversed(self.items())}
        if None in self:
            folded[None] = self[None]
        answers = {_ANSWERS.get(str(key), key): code for key, code in folded.items()}
        if answers.keys() - {None} != {False, True}:
            return folded
        return answers | {word: answers[answer] for word, answer in _ANSWERS.items()} | folded

    def __missing__(self, value: Any) -> float:
        value = scalar(value)
        if isinstance(value, str):
            value = value.strip()
        if value in self:
            return self[value]
        return self._folded.get(fold(value), np.nan)

    def of(self, cells: pd.Series) -> np.ndarray:
        """Return the code of every cell, as floats."""
        try:
            if len(cells) <= _FEW_CELLS:
                return np.array([self[value] for value in cells.tolist()], dtype=float)
            positions, distinct = factorize(cells)
            return np.array([self[value] for value in distinct], dtype=float)[positions]
        except TypeError:  # The search for lists and mappings is slow, so it waits for a failure.
            refuse_nested(cells)
            raise


def factorize(cells: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Return each cell's position in a list of the column's values, and that list."""
    array = cells.array
    if isinstance(array, pd.arrays.ArrowStringArray):  # several times faster than pandas' own
        text = pa.array(array)
        if isinstance(text, pa.ChunkedArray):
            text = text.combine_chunks()
        coded = text.dictionary_encode(null_encoding="encode")
        return coded.indices.to_numpy(), coded.dictionary.to_pylist()
    if isinstance(array, pd.Categorical) and len(array.categories) <= len(array):
        return array.codes, [*array.categories.tolist(), None]  # an empty cell has the code -1
    positions, distinct = array.factorize()
    return positions, [*distinct.tolist(), None]


def scalar(value: Any) -> Scalar:
    """Convert a cell to a plain value: None if empty or infinite, an int if a whole number."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        if not math.isfinite(value):
            return None
        return int(value) if value.is_integer() else value
    if isinstance(value, int | str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return None if pd.isna(value) is True else str(value)


def fold(value: Scalar) -> Scalar:
    """Normalise a value's case and spaces, and the spelling of numbers and empty cells."""
    if not isinstance(value, str):
        return value
    text = " ".join(unicodedata.normalize("NFKC", value).casefold().split())
    if text in EMPTY_SPELLINGS:
        return None
    if text in ("true", "false"):
        return text == "true"
    if not _NUMERAL.fullmatch(text) or len(text) > 100:
        return text.replace("’", "'").replace("\u200b", "").removesuffix(".")
    return int(text) if text.isdecimal() else float(text.replace(",", "."))


def without_codes(values: np.ndarray, codes: Sequence[float]) -> np.ndarray:
    """Replace the codes for "missing" with NaN."""
    return np.where(np.isin(values, codes), np.nan, values) if len(codes) else values


def _merge_text_into_numbers(counts: Counter[Scalar]) -> None:
    """Count "1" as 1 and "True" as True in a column that has both, since a file has only one."""
    typed = {level for level in counts if level is not None and not isinstance(level, str)}
    for level in list(counts) if typed else ():
        if isinstance(level, str) and fold(level) in typed and not re.match(r"0\d", level):
            counts[fold(level)] += counts.pop(level)


def _tie_break(level: Scalar) -> str:
    """Sort a gap alike however it is spelled, so that the same table gives the same model."""
    return "nan" if level is None or str(level).lower() in EMPTY_SPELLINGS else str(level)


def _summary(values: np.ndarray) -> dict[str, Any]:
    known = values[~np.isnan(values)]
    if not len(known):
        known = np.zeros(1)
    if len(known) < MIN_ROWS:  # The mean and the deviation of so few values would reveal them.
        known = coarse(known, known.min(), known.max())
    low, high = bounds(known)
    return {"mean": known.mean(), "scale": known.std() or 1.0, "low": low, "high": high}


def _without_outliers(values: np.ndarray) -> np.ndarray:
    """Leave out extreme values, beside which all the others would look the same."""
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) < 3:
        return values
    middle = np.median(distinct)
    is_outlier = np.abs(values - middle) > OUTLIER_DEVIATIONS * np.median(np.abs(distinct - middle))
    # Far values of many sizes are a long tail, or a second scale.
    are_few = len(np.unique(values[is_outlier])) <= max(3, len(values) / 100)
    return values[~is_outlier] if are_few else values


def _calendar(moments: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the days since 1970 (a Thursday), and the code of each part of the calendar."""
    unknown = np.isnat(moments)
    counts = {
        "month": moments.astype("datetime64[M]").astype(np.int64) + 1,
        "weekday": moments.astype("datetime64[D]").astype(np.int64) + 3,
        "hour": moments.astype("datetime64[h]").astype(np.int64),
    }
    parts = {part: np.where(unknown, np.nan, n % _CALENDAR[part]) for part, n in counts.items()}
    return (moments - np.datetime64(0, "us")) / np.timedelta64(1, "D"), parts
