"""How numbers and empty cells are spelled in text."""

from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

EMPTY_SPELLINGS = frozenset(
    {"", "?", ".", "-", "--", "–", "—", "\\n", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat"}
    | {"null", "none", "nil", "missing", "(blank)", "(null)"}
)
Mark = Literal[".", ","]

_EMPTY = pa.array(sorted(EMPTY_SPELLINGS))
_ORNAMENT = r"[$€£¥] ?| ?[$€£¥]$|^\+"
_SPACERS = " '’\u00a0\u202f"


def _number(mark: str, grouping: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{grouping}{_SPACERS}]\d{{3}})+"
    return rf"(?i)^-?((({grouped}|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf(inity)?)$"


PATTERNS: dict[Mark, str] = {".": _number(".", ","), ",": _number(",", ".")}


class Spelling(NamedTuple):
    """A column's text, trimmed and with nulls for empty cells, and the decimal marks it fits."""

    text: pa.Array
    marks: tuple[Mark, ...]

    @property
    def ambiguous(self) -> bool:
        """Whether the value of a cell, such as 1,234, depends on the decimal mark."""
        return len(self.marks) == 2 and has(self.text, "[.,]")

    def values(self, mark: Mark) -> pa.Array:
        """The numbers, whole if they are all written so."""
        plain = pc.replace_substring_regex(self.text, f"[.,{_SPACERS}]".replace(mark, ""), "")
        plain = pc.replace_substring(plain, ",", ".")
        return plain.cast(pa.float64() if has(plain, r"[^-\d]|\d{19}") else pa.int64())


def spelling(cells: pa.Array) -> Spelling:
    """Tidy a column of text, and find the decimal marks under which all of it is numbers."""
    text = pc.replace_substring(filled(cells), "−", "-")
    text = pc.replace_substring_regex(text, _ORNAMENT, "")
    return Spelling(
        text, tuple(mark for mark in PATTERNS if not pc.any(misfits(text, mark)).as_py())
    )


def filled(cells: pa.Array) -> pa.Array:
    """Trim the cells, and turn each spelling of an empty one into null."""
    text = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), _EMPTY), None, text)


def misfits(text: pa.Array, mark: Mark) -> pa.Array:
    """Mark the cells that hold something other than a number."""
    return pc.invert(pc.match_substring_regex(text, PATTERNS[mark]).fill_null(True))


def has(text: pa.Array, pattern: str) -> bool:
    """Whether any cell matches."""
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())
