"""The lists of levels that an estimator holds, such as an encoder's categories."""

from typing import Any, NamedTuple

import pandas as pd

from tabtide import storage
from tabtide.models.wrapped.fingerprint import arrays_within

MIN_COVERED_SHARE = 0.9


class Vocabulary(NamedTuple):
    """The levels of one column, as an estimator knows them."""

    words: frozenset[str]
    empty_values: list[Any]
    """The kinds of empty cell among the levels, such as None or NaN."""

    @property
    def digest(self) -> str:
        """A hash of the whole list, from which no single word can be told."""
        return storage.digest(sorted(self.words))


def find_vocabularies(estimator: Any) -> list[Vocabulary]:
    """Every array of text within an estimator."""
    found = []
    for array in arrays_within(estimator):
        if array.dtype.kind in "OU":
            values = array.ravel().tolist()
            words = frozenset(value for value in values if isinstance(value, str))
            empty_values = [value for value in values if pd.isna(value) is True]
            if words:
                found.append(Vocabulary(words, empty_values))
    return found


def vocabulary_of(cells: pd.Series, vocabularies: list[Vocabulary]) -> Vocabulary | None:
    """The smallest of the vocabularies that cover most of a column's cells, if any does."""
    shares = cells.value_counts(normalize=True).to_dict()
    covering = []
    for vocabulary in vocabularies:
        covered = sum(shares[word] for word in vocabulary.words & shares.keys())
        if covered >= MIN_COVERED_SHARE:
            covering.append((-round(covered, 6), len(vocabulary.words), vocabulary))
    return min(covering, key=lambda entry: entry[:2])[2] if covering else None
