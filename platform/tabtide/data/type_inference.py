"""Tell from a column's cells what it holds, and whether a model can use it."""

import re
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from tabtide.data.dates import are_dates, holds_dates
from tabtide.data.files.origin import refusal
from tabtide.data.numbers import (
    CODE,
    distinct_text,
    has,
    matches,
    misfits,
    numbers,
    without_percent,
)
from tabtide.data.privacy import names_a_thing

Kind = Literal["number", "category", "date"]

FEW = 20
"""Up to this many distinct numbers can be classes, and fewer rows than this cannot show an id."""
MANY_LEVELS = 100
"""A category with more levels is a key if most of its rows are in small levels."""
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|idx|key|nbr|no|number|uuid)|^index|^unnamed: 0)$|[a-z](Id|ID|No)$"
)
_LETTERED_CODE = r"^[\d./-]*[A-Z][A-Z./ -]*\d[A-Z\d./ -]*$|^\d{3,}[A-Z]$"


def infer_kind(cells: pd.Series) -> Kind:
    """Return what a column holds. A stray word among numbers or dates is refused."""
    if isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype.kind == "b":
        return "category"
    if cells.dtype.kind in "fiumM":
        return "date" if cells.dtype.kind == "M" else "number"
    positions, text = distinct_text(cells)
    known = text.is_valid().to_numpy(zero_copy_only=False)
    failed = min(misfits(without_percent(text)).values(), key=np.sum)
    if not failed.any():
        # A category may be "None" or "-" in all but a few rows.
        return "category" if has(text, CODE) or not known.any() else "number"
    kind: Kind = "number"
    if holds_dates(text):
        kind, failed = "date", known & ~are_dates(text)
    if not failed.any():
        return kind
    if _are_typing_errors(text, known & ~failed, failed, np.bincount(positions)):
        raise refusal(
            cells,
            failed[positions],
            f"is not a {kind}, as the rest of the column is. Correct the cell or empty it, or, "
            "if the column holds codes, declare it categorical.",
        )
    return "category"


def nested(cells: pd.Series) -> np.ndarray:
    """Mark the cells that hold lists or mappings, as some from JSON and Parquet do."""
    if cells.dtype != object:
        return np.zeros(len(cells), dtype=bool)
    return ~np.fromiter(map(pd.api.types.is_hashable, cells), bool)


def refuse_nested(cells: pd.Series) -> None:
    """Refuse a list or a mapping where a single value is due."""
    failed = nested(cells)
    if failed.any():
        raise refusal(cells, failed, "is not a single value. Correct the cell or empty it.")


def why_useless(cells: pd.Series, kind: Kind) -> str | None:
    """Return why a column cannot help a model, "constant" or "id-like", or else None."""
    filled, distinct = cells.count(), cells.nunique()
    if distinct + (filled < len(cells)) == 1:
        return "constant"
    if kind == "category" and distinct > MANY_LEVELS and not names_a_thing(cells.name):
        counts = cells.value_counts()
        if 2 * counts[counts < FEW / 2].sum() > filled:  # a key that recurs in a few rows
            return "id-like"
    if kind == "date" or filled < FEW or distinct <= filled / 2:
        return None
    if kind == "category":
        return "id-like" if distinct > 0.9 * filled else None
    values = numbers(cells, percent=True)
    values = values[~np.isnan(values)]
    if not len(values) or (values % 1).any():
        return None
    # Prices and incomes are distinct whole numbers too, but neither count rows nor have such names.
    counts_rows = distinct == filled and np.ptp(values) < 2 * filled
    return "id-like" if counts_rows or _ID_NAME.search(str(cells.name)) else None


def _are_typing_errors(
    text: pa.Array, fits: np.ndarray, failed: np.ndarray, counts: np.ndarray
) -> bool:
    """Return whether the failed cells are typing errors, and not levels such as 3+ or V57."""
    if (failed & matches(text, _LETTERED_CODE)).sum() > 2:
        return False
    rare = counts[failed].sum() <= max(1, counts[fits].sum() / 50)
    return bool(fits.sum() > max(failed.sum(), 0 if rare else FEW))
