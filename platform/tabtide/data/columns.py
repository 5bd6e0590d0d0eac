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
from tabtide.data.type_inference import refuse_nested

WILD = 1e4
"""A value this many median deviations out is a slip or a sentinel, and sets no scale."""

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
    has_empties: bool
    percent: bool = False
    """Whether the source wrote percent signs. If not, 12% might be 12 or 0.12, and is refused."""

    @classmethod
    def fit(cls, name: str, cells: pd.Series, *, whole_range: bool = False) -> Self:
        percent = cells.dtype.kind == "O" and has(distinct_text(cells)[1], "%$")
        values = numbers(cells, percent)
        summary = _summary(values if whole_range else _tame(values))
        return cls(name=name, **summary, has_empties=bool(np.isnan(values).any()), percent=percent)

    @property
    def features(self) -> list[Feature]:
        value = Feature(self.name, mean=self.mean, scale=self.scale)
        return [value, Feature(f"{self.name} is empty", 2)] if self.has_empties else [value]

    def encode(self, cells: pd.Series) -> Sequence[np.ndarray]:
        values = numbers(cells, self.percent)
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
        levels = [level for level in counts if counts[level] >= min_rows or level is None]
        levels.sort(key=lambda level: (-counts[level], _tie_break(level)))
        return cls(name=name, levels=levels or [None])

    @property
    def features(self) -> list[Feature]:
        return [Feature(self.name, len(self.levels))]

    @cached_property
    def codes(self) -> "Codes":
        """The code of any value."""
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
    """Level to code. A value with no exact match is tried trimmed, then folded, and else is NaN."""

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
        return self[value] if value in self else self._folded.get(fold(value), np.nan)

    def of(self, cells: pd.Series) -> np.ndarray:
        """The code of every cell."""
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
    """A cell as a plain Python value: None if empty or infinite, an int if a whole number."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return int(value) if value.is_integer() else value if math.isfinite(value) else None
    if isinstance(value, int | str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return None if pd.isna(value) is True else str(value)


def fold(value: Scalar) -> Scalar:
    """What is left of a value without case, stray spaces and the spelling of numbers and gaps."""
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


def _tie_break(level: Scalar) -> str:
    """Sort a gap alike however it is spelled, so that the same table gives the same model."""
    return "nan" if level is None or str(level).lower() in EMPTY_SPELLINGS else str(level)


def _summary(values: np.ndarray) -> dict[str, Any]:
    known = values[~np.isnan(values)]
    if not len(known):
        known = np.zeros(1)
    scale = known.std() or 1.0
    return {"mean": known.mean(), "scale": scale, "low": known.min(), "high": known.max()}


def _tame(values: np.ndarray) -> np.ndarray:
    """The values without wild ones, beside which all the others would look the same."""
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) < 3:
        return values
    middle = np.median(distinct)
    wild = np.abs(values - middle) > WILD * np.median(np.abs(distinct - middle))
    # Far values of many sizes are a long tail, or a second scale.
    return values[~wild] if len(np.unique(values[wild])) <= max(3, len(values) / 100) else values


def _calendar(moments: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Days since 1970, which began on a Thursday, and the code of each part of the calendar."""
    unknown = np.isnat(moments)
    counts = {
        "month": moments.astype("datetime64[M]").astype(np.int64) + 1,
        "weekday": moments.astype("datetime64[D]").astype(np.int64) + 3,
        "hour": moments.astype("datetime64[h]").astype(np.int64),
    }
    parts = {part: np.where(unknown, np.nan, n % _CALENDAR[part]) for part, n in counts.items()}
    return (moments - np.datetime64(0, "us")) / np.timedelta64(1, "D"), parts
