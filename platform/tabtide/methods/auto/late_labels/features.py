"""The inputs of the experts: a row's cells, on the scale of the labelled rows, and its margins."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.labels.buffer import compact

MIN_SCALE = 0.3
"""A number's scale is at least this share of the source's, as a few rows may barely vary."""


@dataclass(frozen=True)
class Features:
    """Standardises numbers as the labelled rows have them, and holds them to those rows' range.

    A date counts only through its month, weekday and hour. Every later row is beyond the labelled
    dates, so a rule on the date itself would only repeat the noise of the last few labels.
    """

    numbers: np.ndarray
    """The positions of the numbers among the cells."""
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, rows: Rows) -> Self:
        """Take each number's range, mean and scale from the labelled rows."""
        numbers = _undated_numbers(rows.schema)
        values = np.ma.masked_invalid(rows.cells[:, numbers].astype(float))
        source_scale = np.array([rows.schema.features[number].scale for number in numbers])
        return cls(
            numbers=numbers,
            low=values.min(axis=0).filled(0),
            high=values.max(axis=0).filled(0),
            mean=values.mean(axis=0).filled(0),
            scale=np.maximum(values.std(axis=0).filled(0), MIN_SCALE * source_scale),
        )

    def for_trees(self, rows: Rows, margins: np.ndarray) -> np.ndarray:
        """Numbers, category codes and margins. What is unknown stays NaN."""
        codes = rows.cells[:, rows.schema.layout.categories]
        # Of two centred logits, one is the negative of the other.
        distinct = margins[:, 1:] if margins.shape[1] == 2 else margins
        return np.concatenate([self._standardised(rows), codes, distinct], axis=1)

    def for_lines(self, rows: Rows, margins: np.ndarray) -> np.ndarray:
        """Numbers, one-hot categories and margins. An unknown number is at its mean."""
        numbers = self._standardised(rows)
        numbers[np.isnan(numbers)] = 0
        one_hot = rows.dense[:, rows.schema.layout.flags.stop :]
        return np.concatenate([numbers, one_hot, compact(margins)], axis=1, dtype=np.float32)

    def _standardised(self, rows: Rows) -> np.ndarray:
        values = np.clip(rows.cells[:, self.numbers], self.low, self.high)
        return (values - self.mean) / self.scale


def _undated_numbers(schema: Schema) -> np.ndarray:
    numbers = schema.layout.numbers
    dated = [schema.columns[owner].kind == "date" for owner in schema.owners[numbers]]
    return numbers[~np.array(dated, dtype=bool)]
