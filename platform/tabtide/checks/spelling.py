"""Whether two names, of columns or of a category's levels, may be spellings of one thing."""

import re
from functools import lru_cache

MIN_STEM = 4
"""The fewest letters to which a word of a column's name may be cut short."""
_WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")


@lru_cache(maxsize=16_384)
def words(name: str) -> tuple[str, ...]:
    """A name's words in lower case, split at case changes, digits and punctuation."""
    return tuple(word.casefold().lstrip("0") or "0" for word in _WORD.findall(name[:200]))


def is_among(word: str, others: tuple[str, ...], min_stem: int = MIN_STEM) -> bool:
    """Whether a word is among the others, perhaps cut short or written out."""
    for other in others:
        short, long = sorted((word, other), key=len)
        is_stem = len(short) >= min_stem and not short.isdecimal() and long.startswith(short)
        if short == long or is_stem:
            return True
    return False


def abbreviates(first: str, second: str) -> bool:
    """Whether one name is the other with other separators, fewer words, or shorter words."""
    short, long = sorted((words(first), words(second)), key=lambda name: len("".join(name)))
    if not short:
        return False
    if "".join(short) == "".join(long):
        return True
    has_initials = len(long) > 1 and "".join(long).isalpha()
    if has_initials and "".join(short) == "".join(word[0] for word in long):
        return True
    if len(long) == 1:
        return is_among(short[0], long, min_stem=1) and len(short) == 1
    return all(is_among(word, long, min_stem=3) for word in short)
