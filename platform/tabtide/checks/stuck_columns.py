"""Finds a column that is stuck at one value.

A long run of one value has three healthy explanations: the column has such runs, as a month or a
light at night does; all the rows are alike; or the rows were selected by that value, as in a sorted
file or one branch's file. A column is stuck only if none of them holds.
"""

from typing import Any

import numpy as np

from tabtide.checks.batch import CheckedBatch
from tabtide.checks.finding import Finding
from tabtide.checks.reference_model import BLOCK_ROWS, MEMORY_ROWS
from tabtide.checks.runs import NO_VALUE, Runs, hashes

MIN_RUN = 12
MIN_COMMON_RUN = 96
"""The run that is needed at a value that many healthy rows hold."""
MIN_RUN_SURPRISE = 30.0
"""In nats, if the run's cells were drawn independently."""
RUN_FACTOR = 3.0
"""A run must be this many times as long as the longest healthy one, or half that if the other
columns contradict it."""
RARE_SHARE = 0.005
MAX_TIE_PROBABILITY = 0.01
"""A number whose values tie more rarely than this is continuous, and selects no group of rows."""
MAX_BLANK_SHARE = 0.8
"""Where zeros are commoner than this, a run of them is no evidence by itself."""
MAX_FIRST_SHARE = 0.2
"""The same, at the start of a stream, which may well be that of a sorted file."""
MIN_CHANGE_SHARE = 0.3
SLOW = 0.9
"""The autocorrelation above which a column may rest at one value for long."""
MIN_EFFECTIVE_ROWS = 32
MIN_STANDARD_ERRORS = 3.0
MIN_CONFLICT = 2.0
"""The residual, in its standard deviations, at which other columns contradict a zero."""


class StuckColumns:
    """Makes a column absent for as long as it is stuck."""

    def __init__(self, longest_runs: np.ndarray) -> None:
        columns = len(longest_runs)
        self.runs = Runs.start(columns)
        self.longest_blank: np.ndarray = longest_runs[:, 0].copy()
        """The longest healthy run of zeros or empty cells."""
        self.longest_other: np.ndarray = longest_runs[:, 1].copy()
        """The longest healthy run of any other value."""
        self.stuck = np.zeros(columns, dtype=bool)
        self.is_sorted = np.zeros(columns, dtype=bool)
        """Whether the current run is the end of a sorted column."""
        self.stuck_hash = np.full(columns, NO_VALUE)
        """The hash of the value at which each column was last stuck."""
        self.prediction_sum = np.zeros(columns)
        """Over each run's rows, the sum of what the other columns predict for it, less its mean."""

    def state_dict(self) -> dict[str, Any]:
        """The current runs, and the longest healthy ones."""
        return {
            "runs": self.runs._asdict(),
            "longest_blank": self.longest_blank,
            "longest_other": self.longest_other,
            "stuck": self.stuck,
            "is_sorted": self.is_sorted,
            "stuck_hash": self.stuck_hash,
            "prediction_sum": self.prediction_sum,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict`."""
        self.runs = Runs(**state["runs"])
        self.longest_blank, self.longest_other = state["longest_blank"], state["longest_other"]
        self.stuck, self.is_sorted = state["stuck"], state["is_sorted"]
        self.stuck_hash, self.prediction_sum = state["stuck_hash"], state["prediction_sum"]

    def check(self, batch: CheckedBatch) -> None:
        """Follow the runs through a batch, and make the stuck ones absent."""
        self._advance(batch)
        runs = self.runs
        longest = np.where(runs.is_blank, self.longest_blank, self.longest_other)
        is_long = runs.length >= np.maximum(RUN_FACTOR / 2 * longest, MIN_RUN)
        for column in np.flatnonzero(
            (is_long | self.stuck) & batch.open & ~self.is_sorted
        ).tolist():
            start = len(batch) - runs.trailing[column]
            if not self.stuck[column]:
                if _ends_a_sorted_column(batch.given[column], start):
                    self.is_sorted[column] = True
                    continue
                is_too_long = runs.length[column] >= RUN_FACTOR * longest[column]
                self.stuck[column] = self._is_stuck(batch, column, start, is_too_long)
            if self.stuck[column]:
                _remove(batch, column, batch.rows_between(start))
        self.stuck_hash = np.where(self.stuck, runs.hash, self.stuck_hash)

    def repair_earlier(self, batch: CheckedBatch) -> None:
        """Make absent the cells that hold a stuck value, if more do than healthy rows explain."""
        for column in np.flatnonzero((self.stuck_hash != NO_VALUE) & batch.open).tolist():
            rows = hashes(batch.given[column]) == self.stuck_hash[column]
            if rows.any():
                share = batch.reference.share_near(column, batch.given[column, rows.argmax()])
                if rows.mean() > min(2 * share, (1 + share) / 2):
                    _remove(batch, column, rows)

    def _advance(self, batch: CheckedBatch) -> None:
        """Close the runs that end in this batch: stuck to their last row, or else healthy."""
        earlier, self.runs = self.runs, self.runs.after(batch.given)
        leading = self.runs.leading
        ended = leading < len(batch)
        for column in np.flatnonzero(self.stuck & ended & (leading > 0) & batch.open).tolist():
            share = batch.reference.share_near(column, batch.given[column, 0])
            if share ** leading[column] < RARE_SHARE:  # or else healthy rows hold it by chance
                _remove(batch, column, batch.rows_between(0, leading[column]))
        healthy_lengths = (earlier.length + leading) * (ended & ~self.stuck)
        self.longest_blank = np.maximum(self.longest_blank, healthy_lengths * earlier.is_blank)
        self.longest_other = np.maximum(self.longest_other, healthy_lengths * ~earlier.is_blank)
        self.stuck = self.stuck & ~ended
        self.is_sorted = self.is_sorted & ~ended
        self.prediction_sum = self.prediction_sum * ~ended

    def _is_stuck(self, batch: CheckedBatch, column: int, start: int, is_too_long: bool) -> bool:
        """Whether the run from row `start` on has none of the healthy explanations."""
        reference = batch.reference
        value, length = batch.given[column, -1], self.runs.length[column]
        is_number = column < batch.layout.number_count
        is_default = is_number and self.runs.is_blank[column]
        other_lengths = np.sort(np.delete(self.runs.length, column))
        shortest_quarter = other_lengths[: len(other_lengths) // 4 + 1]
        if shortest_quarter.max(initial=0) >= min(length, MIN_COMMON_RUN):
            return False  # most columns are constant, as when one row is sent again and again
        if is_default and _is_contradicted(batch, column, start):
            return True
        if not is_too_long or (np.isnan(value) and not is_number):
            return False  # unknown levels are a matter of recoding
        if np.isnan(value) and batch.layout.columns[column].has_empties and length < MIN_COMMON_RUN:
            return False

        share = reference.share_near(column, value)
        if is_default and share < RARE_SHARE:
            return reference.informed or not batch.layout.columns[column].low <= value
        if is_number and not is_default and _cannot_repeat(batch, column, value):
            return bool(length >= 2 * MIN_RUN)
        if not is_default and reference.autocorrelation[column] > SLOW:
            return False
        if share < RARE_SHARE or not batch.order_is_known():
            return False  # a new level of a discrete column, such as the next year
        return self._is_not_selection(batch, column, start, share, is_default)

    def _is_not_selection(
        self, batch: CheckedBatch, column: int, start: int, share: float, is_default: bool
    ) -> bool:
        """Whether the other columns look like those of all rows, not of rows with this value.

        If rows are selected by a value, the mean of the column's prediction moves by R² times that
        value's distance from the mean. If the column is stuck, it does not move.
        """
        reference, relations, scores = batch.reference, batch.reference.relations, batch.scores
        feature = batch.layout.feature_of(column, batch.given[column, -1])
        if feature is None or not reference.summary["from_rows"]:
            return False
        length, predicted = self.runs.length[column], scores.predicted[feature]
        mean, variance = relations.mean[feature, 0], relations.variance[feature, 0]
        offset = predicted[batch.sample >= start].mean() - mean
        self.prediction_sum[column] += offset * (len(batch) - start)
        if length < MIN_COMMON_RUN:
            batch.healthy[column] = False
            return False
        if -length * np.log(share) < MIN_RUN_SURPRISE:
            return False

        if start >= MIN_RUN and _is_grouped(batch.given[column, :start]):
            self.is_sorted[column] = True
            return False

        # R² is adjusted for the number of features, which a small source overfits.
        source_rows = reference.summary.get("rows", np.inf)
        unexplained = relations.residual_variance[feature, 0] / variance
        r_squared = max(1 - unexplained / max(1 - batch.layout.related / source_rows, 1e-3), 1e-3)
        expected = r_squared * (scores.features[feature, -1] - mean)
        support = self.prediction_sum[column] / length / (expected or 1e-9)
        steps = predicted[1::2] - predicted[:-1:2]
        independence = (steps**2).sum() / (2 * max(len(steps), 1) * r_squared * variance)
        effective_rows = max(min(length, BLOCK_ROWS) * min(independence, 1), MIN_EFFECTIVE_ROWS)
        error = np.sqrt(
            max(1 - unexplained, 1e-3) * variance * (1 / effective_rows + 1 / source_rows)
        )
        standard_errors = abs(expected) / error

        # A zero after many mixed rows is taken for a default, unless selection is proven.
        rows_before = reference.rows_seen - (length - len(batch))
        has_history = rows_before >= MEMORY_ROWS // 2
        was_mixed = (has_history or share < MAX_FIRST_SHARE) and reference.autocorrelation[
            column
        ] < SLOW
        # A sort gathers zeros by degrees, so the rows before the run would mostly repeat too.
        was_mixed = was_mixed and self.runs.change_share[column] > MIN_CHANGE_SHARE
        is_flag = reference.order["levels"][column] <= 2
        if is_default and was_mixed and not is_flag and share < MAX_BLANK_SHARE:
            return not (standard_errors > MIN_STANDARD_ERRORS and support > 0.6)
        if self.runs.change_share[column] < MIN_CHANGE_SHARE * (1 - share):
            return False
        # Otherwise selection must be refuted. A default is more often the commonest value.
        needed = MIN_STANDARD_ERRORS * (1 if share >= reference.shares[column].max() else 2)
        is_refuted = abs(support) < 0.5 and (1 - max(support, 0)) * standard_errors > needed
        return bool(is_refuted and batch.moved_alone(column))


def _remove(batch: CheckedBatch, column: int, rows: np.ndarray) -> None:
    code = batch.given[column, rows][:1]
    value = None if np.isnan(code[0]) else batch.layout.columns[column].decode(code).tolist()[0]
    batch.remove(Finding("stuck", (column,), {"value": value}), rows)
    batch.open[column] = False


def _cannot_repeat(batch: CheckedBatch, column: int, value: float) -> bool:
    """Whether the number is continuous, or the value lies off its grid, as its mean does."""
    reference = batch.reference
    ties = reference.order["tie_probability"][column] * (1 if batch.order_is_known() else 10)
    if ties < MAX_TIE_PROBABILITY and reference.repeat_share(column) < 0.25:
        return True
    digit_class = batch.layout.digit_classes(np.array([[value]]), np.array([column])).item()
    return bool(digit_class == 0 and reference.log_digits[column, 0] < -3.5)


def _is_contradicted(batch: CheckedBatch, column: int, start: int) -> bool:
    """Whether, in a stream that is in its own order, other columns keep predicting otherwise."""
    predicted = batch.scores.predicted[column]
    residuals = (predicted - batch.scores.features[column])[batch.sample >= start]
    deviation = np.sqrt(batch.reference.relations.residual_variance[column, 0])
    conflicts = np.abs(residuals) > MIN_CONFLICT * deviation
    if conflicts.sum() < max(len(conflicts) / 4, MIN_EFFECTIVE_ROWS):
        return False
    in_order = np.abs(predicted[1::2] - predicted[:-1:2]).mean() < 0.1 * deviation
    return bool(in_order and batch.reference.summary["from_rows"] and batch.moved_alone(column))


def _is_grouped(values: np.ndarray) -> bool:
    """Whether equal values stand together, as in a file that is sorted by a category's names."""
    value_hashes = hashes(values)
    return bool(np.count_nonzero(np.diff(value_hashes)) == len(np.unique(value_hashes)) - 1)


def _ends_a_sorted_column(values: np.ndarray, start: int) -> bool:
    """Whether the values move only one way, up to and into the run at `start`."""
    steps = np.diff(values[: start + 1])
    rises, falls = (steps > 0).sum(), (steps < 0).sum()
    return bool(start >= MIN_RUN and min(rises, falls) == 0 and max(rises, falls) > 1)
