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

MIN_RUN = 12
MIN_SELECTED_RUN = 96
"""The run that is needed at a value that many healthy rows hold."""
RUN_FACTOR = 3
"""A run must be this many times as long as the longest healthy one."""
RARE_SHARE = 0.005
MAX_TIE_PROBABILITY = 0.01
"""A number whose values tie more rarely than this is continuous, and selects no group of rows."""
MAX_DEFAULT_SHARE = 0.8
MIN_EFFECTIVE_ROWS = 32
SLOW = 0.9
"""The autocorrelation above which a column may rest at one value for long."""
MIN_STANDARD_ERRORS = 3.0
MIN_CONFLICT = 2.0
"""The residual, in its standard deviations, at which other columns contradict a slow one's zero."""
_FINGERPRINT_MODULUS = 65521


class StuckColumns:
    """Follows each column's current run of equal values, from batch to batch."""

    def __init__(self, longest_runs: np.ndarray) -> None:
        self.longest = longest_runs
        """Columns by 2: the longest healthy run of zeros or empty cells, and of another value."""
        self.length = np.zeros(len(longest_runs), dtype=np.int64)
        self.fingerprint = np.full(len(longest_runs), -1)
        """A hash of the value of each run, from which the value cannot be read."""
        self.kind = np.zeros(len(longest_runs), dtype=np.int64)
        """For each run, its position in the second axis of `longest`."""
        self.stuck = np.zeros(len(longest_runs), dtype=bool)
        self.is_sorted = np.zeros(len(longest_runs), dtype=bool)
        """Whether the current run is the end of a sorted column."""
        self.stuck_at = np.full(len(longest_runs), -1)
        """The hash of the value at which each column was last stuck, or -1."""
        self.prediction_sum = np.zeros(len(longest_runs))
        """Over each run's rows, the sum of what the other columns predict for its value."""

    def state_dict(self) -> dict[str, Any]:
        """The current runs, and the longest healthy ones."""
        return {
            "longest": self.longest,
            "length": self.length,
            "fingerprint": self.fingerprint,
            "kind": self.kind,
            "stuck": self.stuck,
            "is_sorted": self.is_sorted,
            "stuck_at": self.stuck_at,
            "prediction_sum": self.prediction_sum,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict`."""
        self.longest, self.length, self.kind = state["longest"], state["length"], state["kind"]
        self.fingerprint, self.stuck = state["fingerprint"], state["stuck"]
        self.is_sorted = state["is_sorted"]
        self.stuck_at, self.prediction_sum = state["stuck_at"], state["prediction_sum"]

    def check(self, batch: CheckedBatch) -> None:
        """Make stuck columns absent."""
        count, every_column = len(batch), np.arange(len(batch.given))
        bits = batch.given.view(np.uint64)
        changes = np.ones((len(bits), count), dtype=bool)
        np.not_equal(bits[:, 1:], bits[:, :-1], out=changes[:, 1:])
        trailing = changes[:, ::-1].argmax(axis=1) + 1
        first, last = (bits[:, [0, -1]] % _FINGERPRINT_MODULUS).astype(np.int64).T
        continued = first == self.fingerprint
        unbroken = continued & (trailing == count)

        # A run that ends in this batch is stuck to its end, or else it was a healthy one.
        for column in np.flatnonzero(self.stuck & continued & ~unbroken & batch.open).tolist():
            stop = int(changes[column, 1:].argmax()) + 1
            self._remove(batch, column, batch.rows_between(0, stop), batch.given[column, 0])
        self._learn_runs(changes, continued, ~unbroken & ~self.stuck)
        at_default = np.nan_to_num(batch.given[:, -1]) == 0
        kind = np.where(at_default, 0, 1)
        self.length = np.where(unbroken, self.length + count, trailing)
        self.fingerprint, self.kind, self.stuck = last, kind, self.stuck & unbroken
        self.prediction_sum = self.prediction_sum * unbroken
        self.is_sorted = self.is_sorted & unbroken

        longest = self.longest[every_column, kind]
        contradicted = _contradicted_zeros(
            batch, trailing, at_default & (self.length > 1.5 * longest)
        )
        too_long = self.length >= np.maximum(RUN_FACTOR * longest, MIN_RUN)
        for column in np.flatnonzero(
            (too_long | contradicted | self.stuck) & batch.open & ~self.is_sorted
        ).tolist():
            start = count - trailing[column]
            if not self.stuck[column] and _ends_a_sorted_column(batch.given[column], start):
                self.is_sorted = self.is_sorted | (every_column == column)
            elif self.stuck[column] or contradicted[column] or self._is_stuck(batch, column, start):
                self.stuck[column] = True
                self._remove(batch, column, batch.rows_between(start), batch.given[column, -1])
        self.stuck_at = np.where(self.stuck, last, self.stuck_at)

    def repair_earlier(self, batch: CheckedBatch) -> None:
        """Make absent the cells that hold the value at which their column is or was stuck."""
        for column in np.flatnonzero((self.stuck_at >= 0) & batch.open).tolist():
            values = batch.given[column]
            rows = values.view(np.uint64) % _FINGERPRINT_MODULUS == self.stuck_at[column]
            if not rows.any():
                continue
            share = batch.reference.share_near(column, values[rows][0])
            if rows.mean() > (1 + share) / 2 or rows.mean() > 2 * share:
                self._remove(batch, column, rows, values[rows][0])

    def _learn_runs(self, changes: np.ndarray, continued: np.ndarray, ended: np.ndarray) -> None:
        """Note the lengths of the earlier batch's runs that have ended without being stuck."""
        every_column = np.arange(len(changes))
        leading = np.roll(changes, -1, axis=1).argmax(axis=1) + 1
        lengths = (self.length + leading * continued) * ended
        longest = self.longest.copy()
        longest[every_column, self.kind] = np.maximum(longest[every_column, self.kind], lengths)
        self.longest = longest

    def _remove(self, batch: CheckedBatch, column: int, rows: np.ndarray, code: float) -> None:
        value = batch.layout.columns[column].decode(np.array([code])).tolist()[0]
        value = None if value != value else value
        batch.remove(Finding("stuck", (column,), {"value": value}), rows)
        batch.open[column] = False

    def _is_stuck(self, batch: CheckedBatch, column: int, start: int) -> bool:
        reference, layout = batch.reference, batch.layout
        value, length = batch.given[column, -1], self.length[column]
        is_number = column < layout.number_count
        others = np.delete(self.length, column)
        if len(others) and np.quantile(others, 0.25) >= min(length, MIN_SELECTED_RUN):
            return False  # most columns are constant, as when one row is sent again and again
        if not is_number and np.isnan(value):
            return False  # unknown levels are a matter of recoding, and are not read anyway
        if np.isnan(value) and layout.columns[column].has_empties and length < MIN_SELECTED_RUN:
            return False
        share = reference.share_near(column, value)
        is_default = is_number and (value == 0 or np.isnan(value))
        if is_default and share < RARE_SHARE:
            return reference.informed or not layout.columns[column].low <= value
        order_is_known = batch.order_is_known()
        if is_number and not is_default:
            ties = reference.order["tie_probability"][column] * (1 if order_is_known else 10)
            if ties < MAX_TIE_PROBABILITY and reference.repeat_share(column) < 0.25:
                return bool(length >= 2 * MIN_RUN)
            digits = layout.digit_classes(np.array([[value]]), np.array([column])).item()
            if digits == 0 and reference.log_digits[column, 0] < -3.5:
                return True  # off the column's grid, as its mean is
        if not is_default and reference.autocorrelation[column] > SLOW:
            return False  # a slow column rests at a level for any length of time
        if share < RARE_SHARE or not order_is_known:
            return False  # a new level of a discrete column, such as the next year
        return self._is_not_selection(batch, column, start, share, is_default)

    def _is_not_selection(
        self, batch: CheckedBatch, column: int, start: int, share: float, is_default: bool
    ) -> bool:
        """Whether the other columns look like those of all rows, not of rows with this value."""
        reference, scores = batch.reference, batch.scores
        feature = batch.layout.feature_of(column, batch.given[column, -1])
        in_run = batch.sample >= start
        relations, length = reference.relations, self.length[column]
        was_mixed = reference.rows_seen - (length - len(batch)) >= MEMORY_ROWS // 2
        plain_default = is_default and was_mixed and reference.order["levels"][column] > 2
        plain_default &= reference.autocorrelation[column] < SLOW and share < MAX_DEFAULT_SHARE
        if feature is None or not in_run.any():
            return False
        mean, variance = relations.mean[feature, 0], relations.variance[feature, 0]
        offset = scores.predicted[feature, in_run].mean() - mean
        self.prediction_sum[column] += offset * (len(batch) - start)
        if length < MIN_SELECTED_RUN or -length * np.log(min(share, 0.999)) < 30:
            batch.healthy[column] &= length >= MIN_SELECTED_RUN
            return False

        # Among rows that are selected by the value, the prediction moves by R² times its offset.
        explained = max(1 - relations.residual_variance[feature, 0] / variance, 1e-3)
        expected = explained * (scores.features[feature, -1] - mean)
        steps = scores.predicted[feature, 1::2] - scores.predicted[feature, :-1:2]
        independence = (steps**2).sum() / (2 * max(len(steps), 1) * explained * variance)
        effective_rows = max(min(length, BLOCK_ROWS) * min(independence, 1), MIN_EFFECTIVE_ROWS)
        error = np.sqrt(explained * variance / effective_rows)
        support = self.prediction_sum[column] / length / (expected or 1e-9)
        decisive = abs(expected) > MIN_STANDARD_ERRORS * error
        if plain_default:
            return not (decisive and support > 0.6)
        calm = np.delete(batch.marginal_surprise, column).max(initial=0) < 1.5
        # A default is more often a column's commonest value than any other.
        is_commonest = share >= reference.shares[column].max()
        needed = MIN_STANDARD_ERRORS * (1 if is_commonest else 2)
        refuted = (1 - max(support, 0)) * abs(expected) > needed * error
        return bool(reference.summary["from_rows"] and calm and refuted and abs(support) < 0.5)


def _contradicted_zeros(
    batch: CheckedBatch, trailing: np.ndarray, at_default: np.ndarray
) -> np.ndarray:
    """The numbers that end in a run of zeros in which the other columns predict something else."""
    contradicted = np.zeros(len(trailing), dtype=bool)
    numbers, scores = batch.layout.numbers, batch.scores
    for column in np.flatnonzero((at_default & (trailing >= MIN_SELECTED_RUN))[numbers]).tolist():
        in_run = batch.sample >= len(batch) - trailing[column]
        residuals = (scores.predicted[column] - scores.features[column])[in_run]
        deviation = np.sqrt(batch.reference.relations.residual_variance[column, 0])
        conflicts = np.abs(residuals) > MIN_CONFLICT * deviation
        if conflicts.sum() >= max(0.25 * len(conflicts), MIN_EFFECTIVE_ROWS):
            is_calm = np.delete(batch.marginal_surprise, column).max(initial=0) < 1.5
            steps = scores.predicted[column, 1::2] - scores.predicted[column, :-1:2]
            is_calm &= np.abs(steps).mean() < 0.1 * deviation  # and the rows are in their own order
            contradicted[column] = is_calm and batch.reference.summary["from_rows"]
    return contradicted


def _ends_a_sorted_column(values: np.ndarray, start: int) -> bool:
    """Whether the values move only one way, up to and into the run at `start`."""
    steps = np.diff(values[: start + 1])
    rises, falls = (steps > 0).sum(), (steps < 0).sum()
    return bool(start >= MIN_RUN and min(rises, falls) == 0 and max(rises, falls) > 1)
