"""The kinds of column. Each parses a user's cells into one or more numeric features."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from tabtide.errors import TabtideError

EMPTY_SPELLINGS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"})
HUGE = 1e30
"""Numbers are clipped here, so that they stay finite in single precision."""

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

    @classmethod
    def fit(cls, name: str, cells: pd.Series) -> Self:
        values = numbers(cells)
        mean, scale, low, high = _summary(values)
        has_empties = bool(np.isnan(values).any())
        return cls(name=name, mean=mean, scale=scale, low=low, high=high, has_empties=has_empties)

    @property
    def features(self) -> list[Feature]:
        value = Feature(self.name, mean=self.mean, scale=self.scale)
        return [value, Feature(f"{self.name} is empty", 2)] if self.has_empties else [value]

    def encode(self, cells: pd.Series) -> Sequence[np.ndarray]:
        values = numbers(cells)
        return [values, np.isnan(values)] if self.has_empties else [values]

    def decode(self, values: np.ndarray) -> Any:
        return values


class Category(BaseModel):
    """Names, codes or booleans, coded from the commonest down. Empty is a level like any other."""

    kind: Literal["category"] = "category"
    name: str
    levels: list[Scalar]

    @classmethod
    def fit(cls, name: str, cells: pd.Series) -> Self:
        counts = cells.astype(object).map(scalar).value_counts(dropna=False)
        ranked = sorted(counts.items(), key=lambda item: (-item[1], str(item[0])))
        return cls(name=name, levels=[scalar(level) for level, _ in ranked])

    @property
    def features(self) -> list[Feature]:
        return [Feature(self.name, len(self.levels))]

    @cached_property
    def _codes(self) -> "Codes":
        return Codes(self.levels)

    def encode(self, cells: pd.Series) -> Sequence[np.ndarray]:
        return [self._codes.of(cells)]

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

    @classmethod
    def fit(cls, name: str, cells: pd.Series) -> Self:
        moments = dates(cells)
        mean, scale, low, high = _summary(_days(moments))
        parts = [part for part in _CALENDAR if getattr(moments, part).nunique() > 1]
        return cls(name=name, mean=mean, scale=scale, low=low, high=high, parts=parts)

    @property
    def features(self) -> list[Feature]:
        calendar = [Feature(f"{self.name} {part}", _CALENDAR[part]) for part in self.parts]
        return [Feature(self.name, mean=self.mean, scale=self.scale), *calendar]

    def encode(self, cells: pd.Series) -> Sequence[np.ndarray]:
        moments = dates(cells)
        calendar = [getattr(moments, p).to_numpy(float) % _CALENDAR[p] for p in self.parts]
        return [_days(moments), *calendar]

    def decode(self, values: np.ndarray) -> Any:
        return pd.to_datetime(values, unit="D").round("s")


Column = Annotated[Number | Category | Date, Field(discriminator="kind")]
_CALENDAR = {"month": 12, "weekday": 7, "hour": 24}


class Codes(dict[Any, float]):
    """Level to code. A value with no exact match is tried without case and spaces, else NaN."""

    def __init__(self, levels: Sequence[Scalar]) -> None:
        super().__init__({level: float(code) for code, level in enumerate(levels)})
        self._folded = {fold(level): code for level, code in reversed(self.items())}

    def __missing__(self, value: Any) -> float:
        value = scalar(value)
        return self[value] if value in self else self._folded.get(fold(value), np.nan)

    def of(self, cells: pd.Series) -> np.ndarray:
        """The code of every cell."""
        positions, distinct = cells.array.factorize(use_na_sentinel=False)
        return np.array([self[value] for value in distinct.tolist()], dtype=float)[positions]


def scalar(value: Any) -> Scalar:
    """A cell as a plain Python value: None if empty, and an int if it is a whole number."""
    if pd.isna(value) is True:
        return None
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    return value if isinstance(value, int | str) else str(value)


def fold(value: Scalar) -> Scalar:
    """What is left of a value without case, stray spaces and the spelling of numbers and gaps."""
    if not isinstance(value, str):
        return value
    text = " ".join(value.casefold().split())
    if text in EMPTY_SPELLINGS:
        return None
    if text in ("true", "false"):
        return text == "true"
    try:
        return float(text)
    except ValueError:
        return text


def numbers(cells: pd.Series) -> np.ndarray:
    """Parse a column of numbers. Empty and infinite cells become NaN, and text is refused."""
    if cells.dtype.kind not in "fiub":
        text = _text(cells)
        parsed = pd.to_numeric(text, errors="coerce")
        _refuse_unparsed(cells, text.notna() & parsed.isna(), "a number")
        cells = parsed
    values = cells.to_numpy(dtype=float, na_value=np.nan)
    return np.where(np.isinf(values), np.nan, values.clip(-HUGE, HUGE))


def dates(cells: pd.Series) -> pd.DatetimeIndex:
    """Parse a column of dates; those with a time zone are read in UTC."""
    if cells.dtype.kind == "M":
        return pd.DatetimeIndex(pd.to_datetime(cells, utc=True))
    text = _text(cells)
    parsed = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    _refuse_unparsed(cells, text.notna() & parsed.isna(), "a date")
    return pd.DatetimeIndex(parsed)


def _text(cells: pd.Series) -> pd.Series:
    text = cells.astype("str").str.strip()
    return text.mask(text.str.casefold().isin(EMPTY_SPELLINGS))


def _refuse_unparsed(cells: pd.Series, failed: pd.Series, expected: str) -> None:
    if failed.any():
        position = int(failed.argmax())
        raise TabtideError(
            f"Column {cells.name!r}, row {cells.index[position]}: "
            f"{cells.iloc[position]!r} is not {expected}."
        )


def _days(moments: pd.DatetimeIndex) -> np.ndarray:
    return ((moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(float)


def _summary(values: np.ndarray) -> tuple[float, float, float, float]:
    known = values[~np.isnan(values)]
    if not len(known):
        return 0.0, 1.0, 0.0, 0.0
    return float(known.mean()), float(known.std()) or 1.0, float(known.min()), float(known.max())
