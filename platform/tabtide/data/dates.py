"""How dates and times are spelled in text."""

import re
from datetime import date
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from tabtide.data.files.origin import DATES, option, refusal
from tabtide.data.numbers import as_text, distinct_text, matches

Order = Literal["day-first", "month-first"]

CENTURY_PIVOT = 50
"""A year of two digits below this is in the 2000s."""

_DATE_SAMPLE = 500
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = rf"(?P<name>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAYS = (
    r"(?P<year>\d{4})[-/.年] ?(?P<month>\d\d?)[-/.月] ?(?P<day>\d\d?)[.日]?",
    # 1.2.10 is the number of a version or of a section.
    rf"(?!\d\.\d+\.\d\d$|\d+\.\d\.\d\d$)(?P<first>\d\d?)[-/.] ?(?P<second>\d\d?)[-/.] ?{_YEAR}",
    rf"{_DAY}[-/. ]*{_NAME}[-/., ]*{_YEAR}",
    rf"{_NAME}[-/. ]+{_DAY}[-/, ]+{_YEAR}",
    rf"{_NAME}[-/., ]+(?P<year>\d{{4}})",
    r"(?P<year>\d{4})(?:-(?P<month>\d\d))?",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?:\.0)?",
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+)?"
_CLOCK = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?)\s?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?P<zone>[+-]\d\d(?::?\d\d)?)?)?"
)
_FORMS = [re.compile(_WEEKDAY + day + _CLOCK) for day in _DAYS]


def dates(cells: pd.Series, usual: Order | None = None) -> np.ndarray:
    """Parse a column of dates, in UTC if they have a zone. What is not a date is refused.

    The `usual` order of day and month holds where neither the user nor the cells tell it.
    """
    if cells.dtype.kind == "M":
        return _in_utc(pd.DatetimeIndex(cells))
    moments = _from_iso(as_text(cells).to_numpy(object, na_value=None))
    if np.isnat(moments).sum() == cells.isna().sum():
        return moments
    positions, text = distinct_text(cells)
    fields = [_fields(cell) for cell in text.to_pylist()]
    order = _order(cells, fields) or usual
    moments = _from_iso([_iso(each, order or "day-first") for each in fields])
    failed = np.isnat(moments) & text.is_valid().to_numpy(zero_copy_only=False)
    if failed.any():
        raise refusal(cells, failed[positions], "is not a date. Correct the cell or empty it.")
    if not order:
        doubtful = np.array([int(f.get("first", 0)) != int(f.get("second", 0)) for f in fields])
        if doubtful.any():
            raise refusal(
                cells,
                doubtful[positions],
                "is ambiguous: the day or the month may come first. Write dates as 2024-12-31, "
                f"or say day-first or month-first, as in {option('dates', 'day-first')}.",
            )
    return moments[positions]


def date_order(cells: pd.Series) -> Order | None:
    """Whether the day or the month comes first, if the user or any of the cells tells."""
    if cells.dtype.kind == "M":
        return None
    return _order(cells, [_fields(cell) for cell in distinct_text(cells)[1].to_pylist()])


def are_dates(text: pa.Array) -> np.ndarray:
    """Mark the cells that are dates in either order of day and month."""
    fields = [_fields(cell) for cell in text.to_pylist()]
    return np.array([bool(_iso(f, "day-first") or _iso(f, "month-first")) for f in fields], bool)


def holds_dates(text: pa.Array) -> bool:
    """Whether most of the distinct cells are dates, and not just years or other numbers."""
    sample = text.drop_null()[:_DATE_SAMPLE]
    return 2 * (are_dates(sample) & ~matches(sample, r"^\d+$")).sum() > len(sample)


def _fields(cell: str | None) -> dict[str, str]:
    """The parts of a date by name; none if the cell is not written as one."""
    for form in _FORMS if cell else ():
        if match := form.fullmatch(str(cell).lower()):
            return match.groupdict("")
    return {}


def _order(cells: pd.Series, fields: list[dict[str, str]]) -> Order | None:
    if DATES in cells.attrs:
        return cells.attrs[DATES]
    days, months = (sum(int(f.get(key, 0)) > 12 for f in fields) for key in ("first", "second"))
    if not days and not months:
        return None
    return "day-first" if days >= months else "month-first"


def _iso(fields: dict[str, str], order: Order) -> str | None:
    if not fields:
        return None
    year = int(fields["year"])
    if len(fields["year"]) == 2:
        year += 2000 if year < CENTURY_PIVOT else 1900
    day, month = int(fields.get("day", 1)), int(fields.get("month") or 1)
    if "name" in fields:
        month = _MONTHS.index(fields["name"]) + 1
    elif "first" in fields:
        first, second = int(fields["first"]), int(fields["second"])
        day, month = (first, second) if order == "day-first" else (second, first)
    hour = int(fields["hour"] or 0)
    if fields["half"]:
        hour = hour % 12 + 12 * (fields["half"] == "pm")
    try:
        return f"{date(year, month, day)}T{hour:02}{fields['rest'] or ':00'}{fields['zone']}"
    except ValueError:
        return None


def _from_iso(text: np.ndarray | list[str | None]) -> np.ndarray:
    return _in_utc(pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce", cache=False))


def _in_utc(moments: pd.DatetimeIndex) -> np.ndarray:
    return (moments.tz_convert(None) if moments.tz else moments).to_numpy("datetime64[us]")
