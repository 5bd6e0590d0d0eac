"""Compare a language model's answers with the source's ranges, as in the paper's Figure 5.

Nothing that is computed here is sent to the language model.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tabtide.data.columns import Category, Column, Date
from tabtide.errors import TabtideError
from tabtide.impute.llm.reply import Answer


class Comparison(NamedTuple):
    """One column's answer against the source."""

    value: float
    """The value as the model reads it: NaN for a category that the source never had."""
    inside: bool
    overlap: float
    """The intersection of the two ranges, or sets of categories, over their union."""


def compare(given: Mapping[str, Any], column: Column) -> Comparison:
    """Encode an answer, and measure it against the source's range or categories."""
    answer = Answer.model_validate(given)
    if isinstance(column, Date) != (answer.type == "date"):
        raise _mismatch(answer, column)
    cells = pd.Series([answer.value, *answer.range], name=column.name)
    try:
        encoded = column.encode(pd.to_datetime(cells) if answer.type == "date" else cells)[0]
    except TabtideError:
        raise _mismatch(answer, column) from None
    value, span = float(encoded[0]), encoded[1:]
    if isinstance(column, Category):
        unseen = np.isnan(span)
        shared = len(set(span[~unseen])) / (len(column.levels) + unseen.sum())
        return Comparison(value, not np.isnan(value), float(shared))
    low, high = encoded.min(), encoded.max()
    union = max(high, column.high) - min(low, column.low)
    shared = max(min(high, column.high) - max(low, column.low), 0) / union if union else 1
    return Comparison(value, column.low <= value <= column.high, float(shared))


def _mismatch(answer: Answer, column: Column) -> TabtideError:
    return TabtideError(
        f"Column {column.name!r} is described as a {answer.type}, "
        f"and the model reads it as a {column.kind}."
    )
