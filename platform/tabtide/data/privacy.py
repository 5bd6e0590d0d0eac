"""Keep people out of saved models: find the columns that identify them, and round single values."""

import math
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from tabtide.data.dates import holds_dates
from tabtide.data.numbers import as_text, distinct_text, matches

MIN_ROWS = 5
"""A value is stored only if at least this many rows share it."""
GRID_STEPS = 20
"""Rounding leaves at least this many steps in a column's range."""
MANY_VALUES = 20
"""A column with more distinct values than this can tell people apart."""
_SAMPLE_ROWS = 5000

_PERSON = (
    "(customer|cust|client|user|patient|member|employee|person|student|subscriber|guest|visitor"
    "|account|acct|applicant|borrower|buyer|passenger|contact|owner|holder|driver|respondent)"
)
# These patterns are matched against a header in lower case, with single spaces between its words.
_CERTAIN_HEADER = re.compile(
    rf"\b((first|last|full|given|family|middle|maiden|sur|fore|nick|{_PERSON}) ?name"
    r"|(ssn|iban|passport|social security)( no| number)?)$"
)
_KEY_HEADER = re.compile(
    rf"\b({_PERSON} ?(id|key|no|nr|nbr|num|number|code|ref|uuid)"
    r"|(phone|telephone|tel|mobile|fax|card|licen[cs]e|loyalty|tax) ?(id|no|nr|num|number)|mrn)$"
    rf"|^(({_PERSON}|home|work|mobile|cell) )?(phone|telephone|tel|mobile|fax)$"
)
_TEXT_HEADER = re.compile(
    rf"^(name|{_PERSON})$"
    r"|\b(e ?mail|address( line)?|addr|street|phone|notes?|comments?|remarks?|login)( ?\d)?$"
)
_THING_HEADER = re.compile(
    "product|item|sku|article|store|shop|brand|model|zip|post|city|town|county|state|country"
    "|region|district|neighbo|station|airport|flight|route|diag|job|occupation|title|type|categ"
)

_CERTAIN_CELL = "|".join(
    [
        r"[^@\s]+@[^@\s]+\.\pL{2,}",  # an email address
        r"^\+\d[\d ()./-]{7,}\d$",  # an international phone number
        r"^\(?\d{3}\)?[ .-]\d{2,3}[ .-]\d{4}\b",  # a US phone or social security number
        r"^0\d[\d ()/-]{7,}\d$",  # a national phone number
        r"^[A-Z]{2}\d\d( ?[A-Z\d]{4}){3,}",  # an IBAN
        r"(?i:\d+\w?,? (\pL+ )+(street|st|road|rd|avenue|ave|lane|ln|drive|dr|way|close|court)\b)",
        r"(?i:(straße|strasse|str\.|weg|gasse|straat|gatan) \d|\d,? (rue|calle|via) )",
    ]
)
_KEY_CELL = "|".join(
    [
        r"^(\pL+[-_ #]?\d{3,}|0\d{5,}|\d{9,})$",  # C00123
        r"(?i:^[\da-f-]{12,}$)",  # a UUID or a hash
        r"^\d{1,3}(\.\d{1,3}){3}$",  # an IP address
        r"^\p{Lu}[\pL'’.-]*(,? \p{Lu}[\pL'’.-]*){1,3}$",  # a full name
        r"^\d+\w? \p{Lu}\pL+ \pL",  # a house number and a street
        r"(\S+\s+){6}\S",  # free text
    ]
)


def is_personal(cells: pd.Series) -> bool:
    """Return whether a column identifies people, judging by its header and its values."""
    if cells.dtype.kind in "bmM":
        return False
    cells = cells.iloc[:: len(cells) // _SAMPLE_ROWS + 1]
    header = _header_words(cells.name)
    if cells.dtype.kind in "fiu":
        return _is_personal_number(header, cells.dropna().to_numpy(dtype=float))
    values = distinct_text(cells)[1].drop_null()
    if len(values) > 2 and _CERTAIN_HEADER.search(header):
        return True
    if _share_matching(values, _CERTAIN_CELL) > 0.3 and not holds_dates(values):
        return True
    if len(values) <= MANY_VALUES:
        return False
    if _KEY_HEADER.search(header) or _TEXT_HEADER.search(header):
        return True
    if names_a_thing(header) or len(values) <= 2 * MANY_VALUES:
        return False
    return _share_matching(values, _KEY_CELL) > 0.8 and not holds_dates(values)


def names_a_thing(header: object) -> bool:
    """Return whether a header speaks of products, places or the like, whose keys are no people."""
    return _THING_HEADER.search(_header_words(header)) is not None


def tells_people_apart(cells: pd.Series) -> bool:
    """Return whether a personal column shows that some rows are the same person's."""
    return MANY_VALUES < as_text(cells).nunique() < cells.count()


def shared_cells(cells: pd.Series, people: Iterable[pd.Series], min_people: int) -> pd.Series:
    """Leave out the cells whose value too few people share, however many rows each of them has.

    Each of `people` is a column that tells whose row it is.
    """
    values = pd.factorize(cells)[0]
    is_shared = np.ones(len(cells), dtype=bool)
    for column in people:
        persons = pd.factorize(as_text(column))[0]
        pairs = pd.DataFrame({"value": values, "person": persons})
        is_new_person = (~pairs.duplicated() | (persons < 0)).to_numpy()
        counts = np.bincount(values + 1, weights=is_new_person)
        is_shared &= counts[values + 1] >= min_people
    return cells[is_shared | (values < 0)]


def coarse(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Round values, such as quantiles, to a decimal grid of 20 to 200 steps from low to high."""
    step = _grid_step(low, high)
    return np.round(np.asarray(values) / step) * step


def bounds(values: np.ndarray) -> tuple[float, float]:
    """Return the minimum and the maximum, each rounded outwards unless enough rows share it."""
    low, high = float(values.min()), float(values.max())
    step = _grid_step(low, high)
    if (values == low).sum() < MIN_ROWS and low != 0:
        low = (math.ceil(low / step) - 1) * step
    if (values == high).sum() < MIN_ROWS and high != 0:
        high = (math.floor(high / step) + 1) * step
    return low, high


def without_ranges(lightgbm_text: str) -> str:
    """Remove each column's exact minimum and maximum from a LightGBM model. It predicts alike."""
    before, key, rest = lightgbm_text.partition("\nfeature_infos=")
    ranges, newline, after = rest.partition("\n")
    return before + key + re.sub(r"\[\S+\]", "none", ranges) + newline + after


def _grid_step(low: float, high: float) -> float:
    span = (high - low) or abs(high) or 1.0
    return 10.0 ** math.floor(math.log10(max(span / GRID_STEPS, 1e-300)))


def _header_words(header: object) -> str:
    """Split a header into words, so that `customerID` and `customer_id` give `customer id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(header))
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def _is_personal_number(header: str, values: np.ndarray) -> bool:
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) <= MANY_VALUES or (distinct % 1).any():
        return False
    if _CERTAIN_HEADER.search(header) or _KEY_HEADER.search(header):
        return True
    if re.fullmatch(_PERSON, header):
        return True
    # Phone and card numbers are long and of one length. So are timestamps, which start with 1 or 2.
    lowest, highest = str(int(distinct[0])), str(int(distinct[-1]))
    is_long = distinct[0] >= 1e8 and len(lowest) == len(highest)
    return bool(is_long and highest[:2] > "21" and not names_a_thing(header))


def _share_matching(values: pa.Array, pattern: str) -> float:
    return float(matches(values, pattern).sum() / max(len(values), 1))
