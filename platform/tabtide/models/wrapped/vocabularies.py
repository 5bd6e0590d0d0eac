"""The lists of levels that an estimator holds, such as an encoder's categories."""

from typing import Any, NamedTuple

import pandas as pd

from tabtide import storage
from tabtide.data.columns import scalar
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


def numerals_known_as_text(estimator: Any, frame: pd.DataFrame) -> list[str]:
    """The columns of a file that were read as numbers, but that an estimator knows as text.

    An encoder that ignores unknown levels would otherwise ignore every cell of such a column.
    """
    vocabularies = find_vocabularies(estimator)
    classes = getattr(estimator, "classes_", None)
    arrays = [a for a in arrays_within(estimator) if a.dtype.kind in "fiuO" and a is not classes]
    found = []
    for name, cells in frame.select_dtypes("number").items():
        numbers = cells.dropna()
        if not vocabulary_of(numbers.map(lambda number: str(scalar(number))), vocabularies):
            continue
        if not any(numbers.isin(array.ravel()).mean() >= MIN_COVERED_SHARE for array in arrays):
            found.append(str(name))
    return found
