"""Numbers that stand for "missing", such as -999, 9999, or -7, -8 and -9."""

import re

import numpy as np

MAX_CODES = 4
MIN_CELLS = 3
MIN_OTHER_VALUES = 5
"""Among fewer distinct values, every one is a level of its own and none stands apart."""
_NINES = re.compile(r"9+[6-9]?(\.9+)?|8{3,}|7{3,}")
_INTEGER_LIMITS = {32767, 32768, 65535, 2**31 - 1, 2**31, 2**32 - 1}


def is_nines(value: float) -> bool:
    """Whether a number is a run of nines, such as -99, 998 or 999.9, or an integer's limit."""
    size = abs(value)
    if size in _INTEGER_LIMITS or size == 999.25:
        return True
    return size >= 96 and _NINES.fullmatch(f"{size:.15g}") is not None


def is_conventional(value: float) -> bool:
    """Whether people use this number for "missing": nines, or a round negative one such as -200."""
    return is_nines(value) or (value <= -1 and float(f"{value:.0e}") == value)


def find_missing_codes(values: np.ndarray) -> list[float]:
    """The codes for "missing" in a source column, in ascending order.

    A code is a conventional number that repeats and lies beyond all real values, with a gap that
    the column's own tail does not explain. A zero is never a code. Nor is a negative number that
    continues the column's grid, as -1 does beside 0, 1 and 2.
    """
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    high = _codes_at_end(distinct, counts)
    remaining = len(distinct) - high
    low = _codes_at_end(distinct[:remaining][::-1], counts[:remaining][::-1])
    return [*distinct[:low].tolist(), *distinct[remaining:].tolist()]


def _codes_at_end(distinct: np.ndarray, counts: np.ndarray) -> int:
    """How many of the last of these sorted values are codes."""
    found = 0
    for size in range(1, min(MAX_CODES, len(distinct) - 2) + 1):
        code = float(distinct[-size])
        if not is_conventional(code):
            break
        if _stands_apart(code, int(counts[-size:].sum()), distinct[:-size], counts[:-size]):
            found = size
    return found


def _stands_apart(code: float, cells: int, others: np.ndarray, counts: np.ndarray) -> bool:
    """Whether `code`, held by `cells` cells, is no part of the values that end with `others`."""
    gap, span = abs(code - others[-1]), abs(others[-1] - others[0])
    if is_nines(code) and gap > 5 * span:
        return cells >= MIN_CELLS or abs(code) >= 999
    if cells < MIN_CELLS or len(others) < MIN_OTHER_VALUES:
        return False
    # A real tail leaves gaps as wide as this one, and a real floor or cap leaves none.
    last_gaps = np.abs(np.diff(others[-MIN_OTHER_VALUES:]))
    if code < 0 <= others.min():
        return bool(gap > 2.5 * np.median(last_gaps))
    if all(f"{value:.15g}".endswith("9") for value in others[-3:]):
        return False  # prices
    spike = cells > counts[-MIN_OTHER_VALUES:].min()
    return bool(spike and gap > 3 * last_gaps.max() and gap > 0.1 * span)
