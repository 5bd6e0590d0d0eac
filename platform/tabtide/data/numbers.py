"""How numbers and empty cells are spelled in text."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabtide.data.files.origin import DECIMAL, option, refusal

Mark = Literal[".", ","]

EMPTY_SPELLINGS = frozenset(
    {"", "?", ".", "-", "--", "–", "—", "\\n", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat"}
    | {"null", "none", "nil", "missing", "(blank)", "(null)"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}  # a spreadsheet's errors
)
HUGE = 1e30
"""Numbers are clipped here, so that they stay finite in single precision."""
CODE = r"^0\d+$|^\d{17,}$"
"""Zeros in front, or more digits than a float holds: a number would not give the text back."""

TEXT = pd.StringDtype("pyarrow")

_EMPTY = pa.array(sorted(EMPTY_SPELLINGS))
_SPACERS = " '’\u00a0\u2009\u202f"
_REWRITES = {
    "−": "-",
    r"^\((.*[.,$€£¥₹].*)\)$": r"-\1",  # an accountant's negative
    r"^(\d[\d.,]*\d)-$": r"-\1",
    r"^([+-]?)[$€£¥₹]\pZ?(.)": r"\1\2",
    r"(\d)\pZ?[$€£¥₹]$": r"\1",
    r"^\+([\d.,i])": r"\1",
}


def _number(mark: str, grouping: str) -> str:
    """Return the pattern of a number, whose digits may be grouped as 1,234,567 or 12,34,567."""
    grouped = rf"[1-9]\d{{0,2}}([{grouping}{_SPACERS}]\d{{3}})+|[1-9]\d?(,\d\d)+[{grouping}]\d{{3}}"
    return rf"(?i)^-?((({grouped}|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf(inity)?)$"


_PATTERNS: dict[Mark, str] = {".": _number(".", ","), ",": _number(",", ".")}


def misfits(cells: pa.Array) -> dict[Mark, np.ndarray]:
    """Mark, for each decimal mark, the cells that are neither numbers under it nor empty."""
    text = _without_ornaments(cells)
    known = text.is_valid().to_numpy(zero_copy_only=False)
    return {mark: known & ~matches(text, pattern) for mark, pattern in _PATTERNS.items()}


def shown_marks(columns: Iterable[pa.Array]) -> set[Mark]:
    """Return the decimal marks of the columns that are numbers under one mark only."""
    candidates = (column for column in columns if has(column, r"^[^\pL]*\d[.,]\d[^\pL]*$"))
    possible = [_possible_marks(pc.unique(column)) for column in candidates]
    return {marks[0] for marks in possible if len(marks) == 1}


def parse_numbers(cells: pa.Array, usual_mark: str | None) -> pa.Array | None:
    """Parse text as numbers, whole if all are written so. Return None if that is not possible.

    The file's `usual_mark` decides for cells such as 1,234. If it is "?", 1.234 is ambiguous too.
    """
    text, marks = _without_ornaments(cells), _possible_marks(cells)
    if len(marks) == 2 and usual_mark in marks:
        marks = [mark for mark in marks if mark == usual_mark]
    if not marks or (len(marks) == 2 and has(text, "[.,]" if usual_mark else ",")):
        return None
    text = pc.replace_substring_regex(text, f"[.,{_SPACERS}]".replace(marks[0], ""), "")
    text = pc.replace_substring(text, ",", ".")
    return text.cast(pa.float64() if has(text, r"[^-\d]|\d{19}") else pa.int64())


def parse_plain_numbers(cells: pa.ChunkedArray, allow_point: bool) -> pa.ChunkedArray | None:
    """Parse numbers as programs write them, quickly. Return None for any other text or a `CODE`."""
    for kind in (pa.int64(), pa.float64()) if allow_point else (pa.int64(),):
        try:
            cells[:100].cast(kind)  # A cast goes through all the cells before it fails.
            values = cells.cast(kind)
        except pa.ArrowInvalid:
            continue
        whole = cells if kind == pa.int64() else cells.filter(pc.ascii_is_decimal(cells))
        length = pc.binary_length(whole)
        longest = pc.max(length).as_py() or 0
        if longest <= 1:
            return values
        is_padded = pc.and_(pc.starts_with(whole, "0"), pc.greater(length, 1))
        return None if longest > 16 or pc.any(is_padded).as_py() else values
    return None


def numbers(cells: pd.Series, percent: bool = False) -> np.ndarray:
    """Parse a column of numbers. Empty and infinite cells become NaN, and text is refused.

    With `percent`, 12% is 0.12, as a spreadsheet stores it.
    """
    if cells.dtype == object:
        cells = cells.infer_objects()
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    if cells.dtype.kind in "fiub":
        return bounded(cells.to_numpy(dtype=float, na_value=np.nan))
    positions, text = distinct_text(cells)
    for word, digit in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(pc.utf8_lower(text), word), digit, text)
    bare = without_percent(text) if percent else text
    parsed = parse_numbers(bare, cells.attrs.get(DECIMAL))
    if parsed is not None:
        values = parsed.to_numpy(zero_copy_only=False)
        return bounded(np.where(matches(text, "%$"), values / 100, values)[positions])
    failed = min((marked[positions] for marked in misfits(bare).values()), key=np.sum)
    if failed.any():
        raise refusal(cells, failed, "is not a number. Correct the cell or empty it.")
    raise refusal(
        cells,
        matches(text, "[.,]")[positions],
        "is ambiguous: its separator may mark decimals or thousands. Name the decimal mark, "
        f"as in {option('decimal', ',')}.",
    )


def without_percent(text: pa.Array) -> pa.Array:
    """Take the percent sign off each number."""
    return pc.replace_substring_regex(text, r"(\d)\pZ?%$", r"\1")


def bounded(values: np.ndarray) -> np.ndarray:
    """Return the numbers as floats, with NaN for infinite ones and the huge ones clipped."""
    values = values.astype(float, copy=False)
    if not (np.abs(values) > HUGE).any():
        return values
    return np.where(np.isinf(values), np.nan, values.clip(-HUGE, HUGE))


def as_text(cells: pd.Series) -> pd.Series:
    """Convert cells of any type to text. Bytes are taken for UTF-8."""
    if cells.dtype == object and pd.api.types.infer_dtype(cells) == "bytes":
        cells = cells.str.decode("utf-8", errors="replace")
    return cells.astype(TEXT)


def distinct_text(cells: pd.Series) -> tuple[np.ndarray, pa.Array]:
    """Return each cell's position among the distinct ones, and those as `filled` leaves them."""
    positions, distinct = as_text(cells).array.factorize(use_na_sentinel=False)
    return positions, filled(pa.array(distinct).cast(pa.string()))


def filled(cells: pa.Array) -> pa.Array:
    """Trim the cells, and turn each spelling of an empty one into null."""
    text = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), _EMPTY), None, text)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Mark the cells that match."""
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def has(text: pa.Array, pattern: str) -> bool:
    """Return whether any cell matches."""
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _without_ornaments(cells: pa.Array) -> pa.Array:
    """Remove currency signs and plus signs, and write each negative number with a hyphen."""
    text = filled(cells)
    if has(text, r"[−($€£¥₹+]|\d-$"):
        for pattern, replacement in _REWRITES.items():
            text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _possible_marks(cells: pa.Array) -> list[Mark]:
    return [mark for mark, failed in misfits(cells).items() if not failed.any()]
