"""The model of healthy rows against which a batch is checked.

A cell's log-likelihood has three terms: the column's marginal density, a smoothed histogram; the
probability of its last digit; and its relation to the other columns, a linear regression with
Student-t errors. Each is estimated from the source and from the recent healthy stream, with about
equal weight. Arrays are columns by rows throughout, with the numbers before the categories.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tabtide.checks.column_layout import BIN_WIDTH, BINS, FIRST_BIN, ColumnLayout, Columns
from tabtide.checks.relations import Relations
from tabtide.data.privacy import MIN_ROWS
from tabtide.data.schema import Schema

BLOCK_ROWS = 256
"""The rows over which a column's spread, mix of levels and relations are measured."""
MEMORY_ROWS = 1024
"""The weight of a healthy row falls by a factor of e over this many later rows."""
LEVEL_ROWS = 8
"""A column's latest level is its average over about this many rows."""
MIN_STABLE_LEVELS = 10
MAX_TREND = 0.8
"""A column so correlated with the source's row numbers is a clock, and leaves its range."""
MIN_PROBABILITY = 1e-3
"""The least probability of a zero, an empty cell, or a category's level."""
MIN_DIGIT_PROBABILITY = np.array([0.02, 0.1, 0.1])
USUAL_ATOM_SCORE = -1.5
"""A zero or an empty cell surprises by as much as its log-probability falls below this."""


def _smoothing_kernel() -> np.ndarray:
    """Spreads each bin's count over the others, with tails that fall as the cube of distance."""
    distance = np.subtract.outer(np.arange(FIRST_BIN, BINS), np.arange(FIRST_BIN, BINS))
    kernel = (1.0 + distance**2) ** -1.5
    return (kernel / kernel.sum(axis=1, keepdims=True)).astype(np.float32)


_KERNEL = _smoothing_kernel()


class Scores(NamedTuple):
    """A sample of rows under the reference."""

    values: np.ndarray
    bins: np.ndarray
    digits: np.ndarray
    """For numbers, the class of the last digit, as `ColumnLayout.digit_classes` gives it."""
    features: np.ndarray
    """The inputs of the regression, with unknown ones filled by their prediction."""
    predicted: np.ndarray
    """Each feature, as the features of the other columns predict it."""
    log_likelihood: np.ndarray
    surprise: np.ndarray
    """How far each cell's log-likelihood falls below the usual one of its column, in nats."""


class Reference:
    """The distribution of healthy rows. `update` moves it towards the stream."""

    def __init__(self, schema: Schema, summary: dict[str, Any]) -> None:
        self.summary = summary
        self.layout = ColumnLayout(schema, summary["layout"])
        self.source = summary["statistics"]
        """What `statistics` gives, as means over the source's rows."""
        self.order = summary.get("order", {})
        """What the order of the source's rows shows of each column."""
        self.recent = {name: np.zeros_like(mean) for name, mean in self.source.items()}
        self.rows_seen = 0
        self.level = np.full(self.layout.number_count, np.nan)
        """The average of each number's latest healthy values, as a feature."""
        self._estimate()

    @property
    def informed(self) -> bool:
        """Whether it rests on real rows, and not only on the schema."""
        return bool(self.summary["from_rows"] or self.rows_seen >= MEMORY_ROWS)

    def knows_values_of(self, column: int) -> bool:
        """Whether the source's rows are known, and more than a few are neither zero nor empty."""
        return bool(self.summary["from_rows"] and self.source["score"][1, column] >= 0.02)

    def state_dict(self) -> dict[str, Any]:
        """The decayed sums over the healthy stream."""
        return {"recent": dict(self.recent), "level": self.level, "rows_seen": self.rows_seen}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict`."""
        self.recent, self.rows_seen = dict(state["recent"]), state["rows_seen"]
        self.level = state["level"]
        self._estimate()

    def score(self, values: np.ndarray, absent: np.ndarray | None = None) -> Scores:
        """Score a sample. Absent cells hold NaN, and have no surprise."""
        layout, numbers = self.layout, self.layout.numbers
        warped, bins, log_jacobian = layout.warp(values[numbers], numbers)
        digits = layout.digit_classes(values[numbers], numbers)
        features, predicted = self.relations.predict(layout.features(warped, values))
        bins = np.concatenate([bins, layout.category_bins(values[layout.categories])])
        log_likelihood = self.log_probabilities.take(bins + layout.bin_offsets)
        continuous = bins >= FIRST_BIN
        terms = log_jacobian + self.log_digits.take(digits + layout.digit_offsets)
        terms += self.relations.log_ratio(features[numbers], predicted[numbers], numbers)
        log_likelihood[numbers] += terms * continuous[numbers]
        surprise = self.surprise(log_likelihood, continuous, slice(None))
        if absent is not None:
            surprise[absent] = 0
        return Scores(values, bins, digits, features, predicted, log_likelihood, surprise)

    def surprise(
        self, log_likelihood: np.ndarray, continuous: np.ndarray, columns: Columns
    ) -> np.ndarray:
        """How far log-likelihoods fall below the usual one. A common zero has no surprise."""
        of_atoms = np.maximum(USUAL_ATOM_SCORE - log_likelihood, 0)
        return np.where(continuous, self.usual[columns, None] - log_likelihood, of_atoms)

    def marginal_surprise(self, scores: Scores) -> np.ndarray:
        """For each column, the sample's cross-entropy under its histogram, less the entropy."""
        observed = self.log_probabilities.take(scores.bins + self.layout.bin_offsets)
        expected = (self.shares * self.log_probabilities).sum(axis=1)
        return expected - observed.mean(axis=1)

    def mean_log_magnitude(self, column: int) -> float:
        """The mean of log |x| over a number's healthy values other than zero."""
        middles = (np.arange(FIRST_BIN, BINS) + 0.5 - BINS / 2) * BIN_WIDTH
        magnitudes = np.abs(self.layout.unwarp(middles, column))
        shares = self.shares[column, FIRST_BIN:] + 1e-12
        return float(np.average(np.log(magnitudes + 1e-30), weights=shares))

    def share_near(self, column: int, value: float) -> float:
        """The share of a column's healthy cells that lie in the same bin as this value."""
        cell = np.array([[value]])
        if column < self.layout.number_count:
            return float(self.shares[column, self.layout.warp(cell, np.array([column]))[1].item()])
        return float(self.shares[column, self.layout.category_bins(cell).item()])

    def score_as(
        self, values: np.ndarray, columns: np.ndarray, predicted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Score each line of `values` as if it stood in the numeric column that `columns` gives.

        Returns the log-likelihood without the term for digits, that term, and a mask of the
        cells that are neither zero nor empty.
        """
        warped, bins, log_jacobian = self.layout.warp(values, columns)
        continuous = bins >= FIRST_BIN
        relation = self.relations.log_ratio(self.layout.clip(warped), predicted, columns)
        density = self.log_probabilities[columns[:, None], bins]
        density += np.where(continuous, log_jacobian + relation, 0)
        digits = self.log_digits[columns[:, None], self.layout.digit_classes(values, columns)]
        return density, digits * continuous, continuous

    def update(self, scores: Scores, healthy: np.ndarray, rows: int) -> None:
        """Learn from the columns marked `healthy`, in a sample that stands for `rows` rows."""
        decay = np.exp(-rows / MEMORY_ROWS)
        weight = (1 - decay) / scores.values.shape[1]
        sums = statistics(self.layout, scores, healthy)
        sums["bins"][self.layout.numbers] *= self._learnable_bins
        # What is known of a broken column waits for it to heal.
        of_columns = np.where(healthy, decay, 1)
        decays = {"bins": of_columns[:, None], "pairs": of_columns}
        updated = {}
        for name, earlier in self.recent.items():
            updated[name] = decays.get(name, decay) * earlier + weight * sums[name]
        self.recent = {name: array.astype(np.float32) for name, array in updated.items()}
        self.rows_seen += rows
        numbers = self.layout.numbers
        latest = scores.features[numbers, -LEVEL_ROWS:]
        previous = self.level if self.rows_seen > rows else self.relations.mean[numbers, 0]
        level = previous + (latest.mean(axis=1) - previous) * latest.shape[1] / LEVEL_ROWS
        self.level = np.where(healthy[numbers], level, previous)
        self._estimate()

    @cached_property
    def _learnable_bins(self) -> np.ndarray:
        """Numbers by bins. Values far beyond the source's range are never learnt as healthy.

        Otherwise a fault that goes unnoticed in its first rows would hide the rest. Clocks and
        columns with few levels are exempt, since their range in the source says little.
        """
        layout = self.layout
        bounds = layout.warp(layout.far_bounds.T, layout.numbers)[0]
        positions = (np.arange(BINS) - BINS / 2) * BIN_WIDTH
        within = (positions >= bounds[:, :1] - BIN_WIDTH) & (positions <= bounds[:, 1:])
        within[:, : FIRST_BIN + 1] = True
        return within | ~self.has_stable_range[layout.numbers, None]

    @property
    def has_stable_range(self) -> np.ndarray:
        """For each column, whether the source held many of its values, with no trend in time."""
        is_varied = self.order["levels"] >= MIN_STABLE_LEVELS
        return is_varied & (self.order["trend"] < MAX_TREND) & self.summary["from_rows"]

    def _estimate(self) -> None:
        """Derive the tables that `score` reads from the source's and the stream's statistics."""
        weight = self.summary["weight"]
        pooled = {name: weight * mean + self.recent[name] for name, mean in self.source.items()}
        numbers = self.layout.numbers
        self.shares = pooled["bins"] / pooled["bins"].sum(axis=1, keepdims=True)
        probabilities = self.shares + np.float32(MIN_PROBABILITY)
        probabilities[numbers, FIRST_BIN:] = self.shares[numbers, FIRST_BIN:] @ _KERNEL + 1e-7
        self.log_probabilities = np.log(probabilities)
        digits = pooled["digits"] + 1e-6
        self.log_digits = np.log(digits / digits.sum(axis=1, keepdims=True) + MIN_DIGIT_PROBABILITY)
        self.usual = pooled["score"][0] / (pooled["score"][1] + 1e-6)
        self.relations = Relations(self.layout, pooled["moments"])
        vars(self).pop("autocorrelation", None)

    @cached_property
    def autocorrelation(self) -> np.ndarray:
        """Each column's lag-1 autocorrelation, in the source or the stream if that is higher."""
        pairs, steps, _ = self.recent["pairs"]
        variance = self.layout.by_column(self.relations.variance[:, 0])
        recent = 1 - (steps + 0.02 * variance) / (2 * variance * (pairs + 0.01))
        return np.maximum(self.order["autocorrelation"], recent).clip(0, 1)

    def repeat_share(self, column: int) -> float:
        """The share of cells that equal the one before, in the source or the stream if higher."""
        pairs, _, repeats = np.array([self.source["pairs"], self.recent["pairs"]])[..., column].T
        return float((repeats / (pairs + 0.01)).max())


def statistics(layout: ColumnLayout, scores: Scores, healthy: np.ndarray) -> dict[str, np.ndarray]:
    """Sums over the rows, from which a reference is estimated.

    `bins` and `digits` are counts, columns by classes. `score` holds each column's sum and count of
    log-likelihoods. `pairs` holds its count of neighbouring pairs, the sum of their squared steps,
    and the count of those that repeat. `moments` is as `Relations.moments` gives it.
    """
    columns, numbers = len(healthy), layout.number_count
    bins = np.bincount((scores.bins + layout.bin_offsets).ravel(), minlength=columns * BINS)
    counted = (scores.bins >= FIRST_BIN) & healthy[:, None]
    digits = (scores.digits + layout.digit_offsets)[counted[:numbers]]
    features = scores.features
    if not healthy.all():
        features = np.where(healthy[layout.feature_owners, None], features, scores.predicted)
    paired = features.shape[1] // 2 * 2
    steps = features[:, 1:paired:2] - features[:, :paired:2]
    repeats = scores.values[:, 1:paired:2] == scores.values[:, :paired:2]
    squared_steps = layout.by_column(np.einsum("ij,ij->i", steps, steps))
    pairs = [np.full(columns, paired // 2), squared_steps, repeats.sum(axis=1)]
    return {
        "pairs": np.array(pairs) * healthy,
        "bins": bins.reshape(columns, BINS) * healthy[:, None],
        "digits": np.bincount(digits, minlength=3 * numbers).reshape(numbers, 3),
        "score": np.array([(scores.log_likelihood * counted).sum(axis=1), counted.sum(axis=1)]),
        "moments": Relations.moments(layout, features),
    }


def mean_log_step(values: np.ndarray) -> np.ndarray:
    """For each line, the mean log distance between the two cells of a pair, where they differ."""
    steps = np.abs(values[:, 1::2] - values[:, :-1:2])
    differ = steps > 0
    total = np.log(steps, out=np.zeros(steps.shape), where=differ).sum(axis=1)
    count = differ.sum(axis=1)
    return np.where(count >= MIN_ROWS, total / count.clip(1), np.nan)
