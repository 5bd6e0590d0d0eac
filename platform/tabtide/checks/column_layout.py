"""The columns that are checked, and the scales on which their values are compared."""

from typing import Any, NamedTuple, Self

import numpy as np

from tabtide.data.columns import Category, Number
from tabtide.data.privacy import MIN_ROWS
from tabtide.data.schema import Schema

ZERO, EMPTY, FIRST_BIN = 0, 1, 2
"""A histogram's first two bins count exact zeros and empty or unknown cells."""
BINS = 162
BIN_WIDTH = 0.125
MAX_FEATURE = 3.5
"""Warped values enter the regression clipped to this, which is about 16 times the spread."""
MAX_LEVELS = 6
"""The commonest levels of a category that enter the regression."""
MAX_RELATED_FEATURES = 128
DIGIT_TOLERANCE = 0.02
Columns = slice | np.ndarray


class Scales(NamedTuple):
    """What is measured of a number in the source. None of it is a single row's value."""

    centre: float
    spread: float
    step: float
    """The power of ten to which values are rounded, or NaN."""
    floor: float
    divisor: float
    """The greatest common divisor of the values, or NaN."""


class ColumnLayout:
    """The numbers, then the categories with two or more levels. Dates are not checked.

    A number x is warped to asinh((x - centre) / spread), which is linear in the bulk of the column
    and logarithmic beyond it, so that a value is never clipped however far out it lies.
    """

    def __init__(self, schema: Schema, summary: dict[str, np.ndarray]) -> None:
        self.summary = summary
        self.positions = _checked_positions(schema)
        """For each checked column, its position in the schema."""
        self.columns: list[Any] = [schema.columns[position] for position in self.positions]
        self.names = [column.name for column in self.columns]
        self.starts = schema.starts[self.positions]
        self.number_count = count = len(summary["centre"])
        self.numbers, self.categories = slice(0, count), slice(count, len(self.columns))
        self.centre, self.spread = summary["centre"][:, None], summary["spread"][:, None]
        self.step = summary["step"][:, None]
        self.floor = summary["floor"][:, None]
        """Zero for a count or an amount, in which zero is common and nothing lies below it."""
        low, high = np.reshape([(c.low, c.high) for c in self.columns[:count]], (-1, 2)).T
        below = low - summary["spread"]
        floor = np.where(low >= 0, np.maximum(below, 0), below)
        self.code_bounds = np.array([floor, high + summary["spread"]])
        """For each number, the range within which no value is taken for a code."""
        self.wide_bounds = np.array([2 * low - high, 2 * high - low])
        """For each number, its range in the source with as much again on either side."""
        self.far_bounds = np.array([3 * low - 2 * high, 3 * high - 2 * low])
        """The same, with twice as much."""
        self.bin_offsets = BINS * np.arange(len(self.columns))[:, None]
        self.digit_offsets = 3 * np.arange(count)[:, None]

        levels = [min(len(c.levels), MAX_LEVELS) for c in self.columns[self.categories]]
        owners = np.repeat(np.arange(count, len(self.columns)), levels)
        codes = np.arange(len(owners)) - np.searchsorted(owners, owners)
        self._level_owners, self._level_codes = owners, codes[:, None]
        self.feature_owners = np.concatenate([np.arange(count), owners])
        """For each feature of the regression, its column. A number's feature has its own index."""
        self.related = min(len(self.feature_owners), MAX_RELATED_FEATURES)
        """The regression relates this many features, from the first."""
        self._first_features = np.searchsorted(self.feature_owners, np.arange(len(self.columns)))
        related_owners = self.feature_owners[: self.related]
        self.same_column = np.equal.outer(related_owners, related_owners)

    @classmethod
    def fit(cls, schema: Schema, cells: np.ndarray) -> Self:
        """Choose each number's centre, spread and step from encoded source rows."""
        positions = [p for p in _checked_positions(schema) if schema.columns[p].kind == "number"]
        scales = [_scales(cells[:, schema.starts[position]]) for position in positions]
        by_name = np.reshape(scales, (-1, len(Scales._fields))).T.copy()
        return cls(schema, dict(zip(Scales._fields, by_name, strict=True)))

    def values(self, cells: np.ndarray) -> np.ndarray:
        """The checked columns of encoded rows, as a new array of columns by rows."""
        return cells.T.take(self.starts, axis=0)

    def warp(self, values: np.ndarray, columns: Columns) -> tuple[np.ndarray, ...]:
        """The warped values, their bins, and what turns a bin's log-probability into a density.

        The density is that of log |x|, which a change of unit shifts and does not rescale.
        """
        spread = self.spread[columns]
        standard = ((values - self.centre[columns]) / spread).clip(-1e15, 1e15).astype(np.float32)
        hypotenuse = np.sqrt(1 + standard * standard)
        warped = np.copysign(np.log(np.abs(standard) + hypotenuse), standard)
        # fmax and fmin pass over NaN, so every cell has a bin before the special ones are set.
        position = np.fmin(np.fmax(warped / BIN_WIDTH + BINS / 2, FIRST_BIN), BINS - 1)
        bins = position.astype(np.intp)
        bins[values < self.floor[columns]] = FIRST_BIN
        bins[values == 0] = ZERO
        bins[np.isnan(warped)] = EMPTY
        magnitude = np.abs(standard + (self.centre[columns] / spread).astype(np.float32))
        log_jacobian = np.log(np.fmax(magnitude / hypotenuse, 1e-6) / BIN_WIDTH)
        return warped, bins, log_jacobian

    def unwarp(self, warped: np.ndarray, column: int) -> np.ndarray:
        """Warped values of a number in its own units."""
        return self.centre[column, 0] + self.spread[column, 0] * np.sinh(warped)

    def digit_classes(self, values: np.ndarray, columns: Columns) -> np.ndarray:
        """2 for a multiple of ten steps, 1 for another multiple of the column's step, else 0."""
        steps = values / self.step[columns]
        whole = np.rint(steps)
        on_grid = (np.abs(steps - whole) < DIGIT_TOLERANCE) & (whole != 0)
        round_number = on_grid & (np.rint(whole / 10) * 10 == whole)
        return on_grid.view(np.int8) + round_number.view(np.int8)

    @staticmethod
    def category_bins(codes: np.ndarray) -> np.ndarray:
        """The bins of category codes. The rarest levels of a large category share the last."""
        return np.fmax(np.minimum(codes + FIRST_BIN, BINS - 1), EMPTY).astype(np.intp)

    def level_counts(self, bins: np.ndarray) -> np.ndarray:
        """A histogram for each line of bins."""
        flat = (bins + self.bin_offsets[: len(bins)]).ravel()
        return np.bincount(flat, minlength=len(bins) * BINS).reshape(len(bins), BINS)

    @staticmethod
    def clip(warped: np.ndarray) -> np.ndarray:
        """Warped values as features of the regression."""
        return np.minimum(np.maximum(warped, -MAX_FEATURE), MAX_FEATURE)

    def features(self, warped: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Clipped numbers, then indicators of common levels. An unknown number is NaN."""
        indicators = values[self._level_owners] == self._level_codes
        return np.concatenate([self.clip(warped), indicators], dtype=np.float32)

    def features_of(self, column: int) -> np.ndarray:
        """The features of a column that the regression relates to others."""
        return np.flatnonzero(self.feature_owners[: self.related] == column)

    def feature_of(self, column: int, value: float) -> int | None:
        """The feature that stands for a number, or for this code of a category, if one does."""
        if column < self.number_count:
            return column
        features = self.features_of(column)
        return int(features[int(value)]) if value < len(features) else None

    def by_column(self, of_features: np.ndarray) -> np.ndarray:
        """Sum the last axis, which runs over the features, within each column."""
        if not self.columns:
            return of_features
        return np.add.reduceat(of_features, self._first_features, axis=-1)


def _checked_positions(schema: Schema) -> np.ndarray:
    numbers = [i for i, column in enumerate(schema.columns) if isinstance(column, Number)]
    categories = [
        i
        for i, column in enumerate(schema.columns)
        if isinstance(column, Category) and len(column.levels) > 1
    ]
    return np.array(numbers + categories, dtype=np.intp)


def _scales(values: np.ndarray) -> Scales:
    """The centre and spread are the winsorised mean and mean absolute deviation."""
    values = values[~np.isnan(values)]
    if len(values) < 2 * MIN_ROWS:
        return Scales(0.0, 1.0, np.nan, -np.inf, np.nan)
    bulk = values.clip(*np.quantile(values, [0.05, 0.95]))
    if bulk.min() == bulk.max():
        bulk = values
    centre = bulk.mean()
    spread = np.abs(bulk - centre).mean() if bulk.min() < bulk.max() else abs(centre) or 1.0
    has_floor = values.min() == 0 and (values == 0).mean() >= 0.02
    floor = 0.0 if has_floor else -np.inf
    return Scales(centre, spread, _step(values[values != 0]), floor, common_divisor(values))


def common_divisor(values: np.ndarray) -> float:
    """The greatest number of which all values are multiples, by Euclid's algorithm, or NaN."""
    gaps = np.diff(np.unique(np.append(values[:: len(values) // 512 + 1], 0)))
    if len(gaps) < 3:
        return np.nan
    tolerance = 1e-9 * np.abs(values).max()
    divisor = gaps.min()
    while divisor > 100 * tolerance:
        remainders = np.abs(gaps - divisor * np.rint(gaps / divisor))
        inexact = remainders > max(tolerance, 1e-3 * divisor)
        if not inexact.any():
            return float(divisor)
        divisor = remainders[inexact].min()
    return np.nan


def _step(values: np.ndarray) -> float:
    """The largest power of ten of which most of the distinct values are multiples."""
    distinct = np.unique(values[:: len(values) // 512 + 1])
    if not len(distinct):
        return np.nan
    # Beyond six significant digits, single precision would take values off the grid.
    steps = 10.0 ** (np.floor(np.log10(np.median(np.abs(distinct)))) - np.arange(6))
    multiples = distinct / steps[:, None]
    whole = np.rint(multiples)
    on_grid = (np.abs(multiples - whole) < DIGIT_TOLERANCE) & (whole != 0)
    fitting = np.flatnonzero(on_grid.mean(axis=1) >= 0.7)
    if not len(fitting):
        return np.nan
    # Values that are rounded to significant digits have a step for each order of magnitude.
    last_digits = on_grid.argmax(axis=0)[on_grid.any(axis=0)]
    magnitudes = np.floor(np.log10(np.abs(distinct[on_grid.any(axis=0)])))
    alike_in_digits = np.unique(last_digits + magnitudes, return_counts=True)[1].max()
    if fitting[0] >= 3 and alike_in_digits > 1.1 * np.bincount(last_digits).max():
        return np.nan
    return float(steps[fitting[0]])
