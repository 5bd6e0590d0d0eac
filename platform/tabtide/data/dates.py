"""Parse dates and times. pandas reads ISO 8601, and dateutil reads the other spellings."""

import re
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from dateutil import parser

from tabtide.data.files.origin import DATES, option, refusal
from tabtide.data.numbers import as_text, distinct_text, matches

Order = Literal["day-first", "month-first"]

CENTURY_PIVOT = 50
"""A year of two digits below this is in the 2000s."""

_SAMPLE_SIZE = 500
_NO_DATE = datetime(4, 1, 1)
"""dateutil takes the parts that a text lacks from this date."""
_DAY_OR_MONTH_FIRST = re.compile(r"(?:\w+,? )?(\d\d?)[-/.] ?(\d\d?)[-/.] ?(?:\d{4}|\d\d)\b")
_CLOCK = re.compile(r"(?:t|,? +)(\d\d?:[\d:.]+\s?(?:[ap]m)? ?(?:z|utc|gmt)?(?:[+-][\d:]+)?)$")
# dateutil finds a date in almost any text, so these patterns say what may be given to it.
_DATE_SHAPE = re.compile(
    r"([a-z]+,? )?\d+[-/.] ?\d+[-/.] ?\d+\.?|\d{4}|\d{8}|\d{4}[-/](0\d|1[012])|\d\d?/\d{4}"
    r"|[^:]*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[^:]*\d\d"
)
_VERSION_NUMBER = re.compile(r"\d\.\d+\.\d\d?|\d+\.\d\.\d\d?|.*[-/.]\d{3}|\d\d?[-/]\d\d?[-/]\d")
_MONTH_AND_SHORT_YEAR = re.compile(r"[a-z]+[-']\d\d")  # Mar-19, as a spreadsheet shows a month


class _Calendar(parser.parserinfo):
    """English names, with a century for short years that does not depend on today's date."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        if year >= 100 or century_specified:
            return year
        return year + (2000 if year < CENTURY_PIVOT else 1900)


_PARSER = parser.parser(_Calendar())


def dates(cells: pd.Series, usual: Order | None = None) -> np.ndarray:
    """Parse a column of dates, in UTC if they have a zone. What is not a date is refused.

    The `usual` order of day and month holds where neither the user nor the cells tell it.
    """
    if cells.dtype.kind == "M":
        return _in_utc(pd.DatetimeIndex(cells))
    text = as_text(cells).to_numpy(object, na_value=None)
    moments = _in_utc(pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce"))
    if np.isnat(moments).sum() == cells.isna().sum():
        return moments
    positions, distinct = distinct_text(cells)
    order = date_order(cells) or usual
    moments = _parse_all(distinct, order or "day-first")
    failed = np.isnat(moments) & distinct.is_valid().to_numpy(zero_copy_only=False)
    if failed.any():
        raise refusal(cells, failed[positions], "is not a date. Correct the cell or empty it.")
    if order is None:
        ambiguous = ~np.isnat(moments) & (moments != _parse_all(distinct, "month-first"))
        if ambiguous.any():
            raise refusal(
                cells,
                ambiguous[positions],
                "is ambiguous: the day or the month may come first. Write dates as 2024-12-31, "
                f"or say day-first or month-first, as in {option('dates', 'day-first')}.",
            )
    return moments[positions]


def date_order(cells: pd.Series) -> Order | None:
    """Return whether the day or the month comes first, if the user or any of the cells tells."""
    if cells.dtype.kind == "M" or DATES in cells.attrs:
        return cells.attrs.get(DATES)
    first_is_day = second_is_day = 0
    for cell in distinct_text(cells)[1].drop_null().to_pylist():
        if match := _DAY_OR_MONTH_FIRST.match(cell):
            first_is_day += int(match[1]) > 12
            second_is_day += int(match[2]) > 12
    if not first_is_day and not second_is_day:
        return None
    return "day-first" if first_is_day >= second_is_day else "month-first"


def are_dates(text: pa.Array) -> np.ndarray:
    """Mark the cells that are dates in either order of day and month."""
    cells = text.to_pylist()
    return np.array([bool(_parse(c, "day-first") or _parse(c, "month-first")) for c in cells], bool)


def holds_dates(text: pa.Array) -> bool:
    """Return whether most of the distinct cells are dates, and not just years or other numbers."""
    sample = text.drop_null()[:_SAMPLE_SIZE]
    return 2 * (are_dates(sample) & ~matches(sample, r"^\d+(\.0)?$")).sum() > len(sample)


def _parse_all(text: pa.Array, order: Order) -> np.ndarray:
    return np.array([_parse(cell, order) for cell in text.to_pylist()], "datetime64[us]")


def _parse(cell: str | None, order: Order) -> datetime | None:
    """Parse the day and the time apart. dateutil is slow, and each part recurs in many cells."""
    if cell is None or len(cell) > 100:
        return None
    day, *clock = _CLOCK.split(cell.lower(), maxsplit=1)
    try:
        return _parse_day(day, order) + (_parse_clock(clock[0]) if clock else timedelta())
    except (ValueError, OverflowError):
        return None


@lru_cache(maxsize=1 << 16)
def _parse_day(text: str, order: Order) -> datetime:
    text = re.sub("[年月]", "-", text).removesuffix("日").removesuffix(".0")
    if not _DATE_SHAPE.fullmatch(text) or _VERSION_NUMBER.fullmatch(text):
        raise ValueError(text)
    if _MONTH_AND_SHORT_YEAR.fullmatch(text):
        text = f"1-{text}"
    numeric = _DAY_OR_MONTH_FIRST.match(text)
    is_day_first = numeric is not None and order == "day-first"
    day = _PARSER.parse(text, _NO_DATE, ignoretz=True, dayfirst=is_day_first)
    # dateutil exchanges a day and a month that are in the wrong order.
    is_exchanged = numeric is not None and day.day != int(numeric[1 if is_day_first else 2])
    if is_exchanged or day.year < 1000:
        raise ValueError(text)
    return day


@lru_cache(maxsize=1 << 17)
def _parse_clock(text: str) -> timedelta:
    """Return the time from midnight, in UTC."""
    moment = _PARSER.parse(re.sub("utc|gmt|z", "", text), _NO_DATE)
    return moment.replace(tzinfo=None) - _NO_DATE - (moment.utcoffset() or timedelta())


def _in_utc(moments: pd.DatetimeIndex) -> np.ndarray:
    return (moments.tz_convert(None) if moments.tz else moments).to_numpy("datetime64[us]")
