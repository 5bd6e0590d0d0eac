"""Find a column under the header that it has today."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import pandas as pd

from tabtide.data.files.origin import name_of, quote
from tabtide.errors import TabtideError, listing, unknown


def squeeze(header: str) -> str:
    """Normalise a header: remove its case, spaces and underscores."""
    return re.sub(r"[\s_\ufeff\u200b]", "", unicodedata.normalize("NFKC", header).casefold())


def match_headers(names: Collection[str], headers: Iterable[Any]) -> dict[str, Any]:
    """Pair names with headers: exactly, then trimmed, then in any case, then without spaces."""
    found: dict[str, Any] = {}
    unmatched = list(headers)
    for spell in (str, str.strip, lambda name: name.strip().casefold(), squeeze):
        wanted, offered = defaultdict(list), defaultdict(list)
        for name in names:
            if name not in found:
                wanted[spell(name)].append(name)
        for header in unmatched:
            offered[spell(str(header))].append(header)
        for key in wanted.keys() & offered.keys():
            if len(wanted[key]) > 1 or len(offered[key]) > 1:
                raise TabtideError(
                    f"Duplicate or ambiguous headers: {listing(offered[key])} could stand for "
                    f"{listing(wanted[key])}. Rename or remove one."
                )
            found[wanted[key][0]] = offered.pop(key)[0]
        unmatched = [header for alike in offered.values() for header in alike]
    return found


def find_header(frame: pd.DataFrame, name: Any, what: str = "column") -> Any:
    """Return the header of a column that the user names, and that the table must have."""
    found = match_headers([str(name)], frame.columns.tolist())
    if found:
        return found[str(name)]
    raise unknown(f"{what} in {name_of(frame)}:", name, map(str, frame.columns))


def check_headers(headers: Iterable[str], where: str) -> None:
    """Refuse a name that stands twice."""
    for name, count in Counter(headers).items():
        if count > 1:
            raise TabtideError(
                f"{where} has {count} duplicate columns named {quote(name)}. Rename or remove one."
            )
