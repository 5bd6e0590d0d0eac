"""How numbers and empty cells are spelled in text."""

from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabtide.data.files.origin import DECIMAL, option, refusal

Mark = Literal[".", ","]

EMPTY_SPELLINGS = frozenset(
    {"", "?", ".", "-", "--", "–", "—", "\\n", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat"}
    | {"null", "none", "nil", "missing", "(blank)", "(null)"}
)
HUGE = 1e30
"""Numbers are clipped here, so that they stay finite in single precision."""
CODE = r"^0\d+$|^\d{17,}$"
"""Zeros in front, or more digits than a float holds: a number would not give the text back."""

TEXT = pd.StringDtype("pyarrow")

_EMPTY = pa.array(sorted(EMPTY_SPELLINGS))
_PLAIN = r"^-?(0|[1-9]\d{0,15})(\.\d+)?([eE][+-]?\d+)?$"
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
    grouped = rf"[1-9]\d{{0,2}}([{grouping}{_SPACERS}]\d{{3}})+|[1-9]\d?(,\d\d)+[{grouping}]\d{{3}}"
    return rf"(?i)^-?((({grouped}|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf(inity)?)$"


_PATTERNS: dict[Mark, str] = {".": _number(".", ","), ",": _number(",", ".")}


class Numerals(NamedTuple):
    """Text without its ornaments and, under each decimal mark, the cells that are no numbers."""

    text: pa.Array
    misfits: dict[Mark, np.ndarray]

    @classmethod
    def of(cls, cells: pa.Array) -> Self:
        """Try cells of text as numbers."""
        text = filled(cells)
        if has(text, r"[−($€£¥₹+]|\d-$"):
            for pattern, replacement in _REWRITES.items():
                text = pc.replace_substring_regex(text, pattern, replacement)
        known = text.is_valid().to_numpy(zero_copy_only=False)
        return cls(text, {mark: known & ~matches(text, each) for mark, each in _PATTERNS.items()})

    @property
    def marks(self) -> list[Mark]:
        """The decimal marks under which every cell is a number."""
        return [mark for mark, misfits in self.misfits.items() if not misfits.any()]

    def mark(self, usual: str | None) -> Mark | None:
        """The decimal mark. The `usual` one of the file decides for cells such as 1,234."""
        if len(marks := self.marks) < 2:
            return marks[0] if marks else None
        if usual in (".", ","):
            return "," if usual == "," else "."
        return None if has(self.text, "[.,]" if usual else ",") else "."

    def values(self, mark: Mark) -> pa.Array:
        """The numbers, whole if they are all written so."""
        plain = pc.replace_substring_regex(self.text, f"[.,{_SPACERS}]".replace(mark, ""), "")
        plain = pc.replace_substring(plain, ",", ".")
        return plain.cast(pa.float64() if has(plain, r"[^-\d]|\d{19}") else pa.int64())


def plain_decimals(cells: pa.Array) -> bool:
    """Whether the cells are bare numbers whose point surely marks decimals, as programs write."""
    if not has(cells[:64], r"\.(\d\d?|\d{4,})$"):
        return False
    return pc.all(pc.match_substring_regex(cells, _PLAIN)).as_py()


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
    numerals = Numerals.of(without_percent(text) if percent else text)
    if mark := numerals.mark(cells.attrs.get(DECIMAL)):
        values = numerals.values(mark).to_numpy(zero_copy_only=False)
        return bounded(np.where(matches(text, "%$"), values / 100, values)[positions])
    if numerals.marks:
        raise refusal(
            cells,
            matches(text, "[.,]")[positions],
            "is ambiguous: its separator may mark decimals or thousands. Name the decimal mark, "
            f"as in {option('decimal', ',')}.",
        )
    failed = min((misfits[positions] for misfits in numerals.misfits.values()), key=np.sum)
    raise refusal(cells, failed, "is not a number. Correct the cell or empty it.")


def without_percent(text: pa.Array) -> pa.Array:
    """Take the percent sign off each number."""
    return pc.replace_substring_regex(text, r"(\d)\pZ?%$", r"\1")


def bounded(values: np.ndarray) -> np.ndarray:
    """The numbers as floats, with NaN for infinite ones and the huge ones clipped."""
    values = values.astype(float, copy=False)
    if not (np.abs(values) > HUGE).any():
        return values
    return np.where(np.isinf(values), np.nan, values.clip(-HUGE, HUGE))


def as_text(cells: pd.Series) -> pd.Series:
    """Cells of any type as text, even bytes that spell none."""
    if cells.dtype == object and pd.api.types.infer_dtype(cells) == "bytes":
        cells = cells.str.decode("utf-8", errors="replace")
    return cells.astype(TEXT)


def distinct_text(cells: pd.Series) -> tuple[np.ndarray, pa.Array]:
    """For each cell its position among the distinct ones, and those as `filled` leaves them."""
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
    """Whether any cell matches."""
    return bool(matches(text, pattern).any())
