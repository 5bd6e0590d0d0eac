"""Finds a column that holds noise, or whose cells belong to other rows.

Such a column may keep its distribution. What it loses is its correlation with the other columns,
or with its own previous row, while it varies as much as ever.
"""

from typing import Any, NamedTuple

import numpy as np

from tabtide.checks.batch import CheckedBatch
from tabtide.checks.column_layout import ZERO
from tabtide.checks.finding import Finding
from tabtide.checks.reference_model import BLOCK_ROWS, MEMORY_ROWS
from tabtide.checks.relations import RIDGE

MIN_ROWS = 128
MIN_CORRELATION = 0.45
"""The least usual correlation with the other columns whose loss can be told from chance."""
MIN_AUTOCORRELATION = 0.7
LOST, REGAINED = 0.25, 0.5
"""The shares of its usual correlation below which a column is noise, and above which it heals."""
MIN_DEVIATIONS = 2.5
"""How far the correlation must fall, in standard deviations of those of healthy blocks."""
PRIOR_DEVIATION = 0.25
MAX_SHIFT = 0.3
MIN_SCATTER = 4.0
"""A number with this many times its usual variance, and no autocorrelation, is noise too."""
MAX_COMMONEST_SHARE = 0.9
"""A column that mostly holds one value has too few other rows in a block to judge by."""
MIN_BLAME = 0.1
"""The difference in misfit that tells which of two columns is the broken one."""


class BlockStatistics(NamedTuple):
    """For each column, statistics of about the latest `BLOCK_ROWS` sampled rows."""

    shift: np.ndarray
    """How far the mean lies from the usual one, in standard deviations."""
    variance: np.ndarray
    """As a multiple of the usual one."""
    predicted_variance: np.ndarray
    """That of its prediction from the other columns, as a multiple of the usual one."""
    residual_variance: np.ndarray
    """As a multiple of the usual one."""
    correlation: np.ndarray
    """With its prediction."""
    usual_correlation: np.ndarray
    autocorrelation: np.ndarray
    """NaN if the rows came one at a time."""


class NoisyColumns:
    """Compares each block's correlations with those of the healthy blocks before it."""

    def __init__(self, features: int, columns: int) -> None:
        self.rows, self.pairs = 0.0, 0.0
        self.sums = np.zeros((6, features))
        """Decayed sums of x, its prediction p, x², p², xp, and the squared steps within pairs."""
        self.noisy = np.zeros(columns, dtype=bool)
        self.shortfall = np.full(columns, PRIOR_DEVIATION**2)
        """The mean square by which healthy blocks' correlation has differed from the usual one."""
        self.least_autocorrelation = np.ones(columns)
        """The lowest of recent healthy blocks."""

    def state_dict(self) -> dict[str, Any]:
        """The moving sums, the record of healthy blocks, and the columns taken for noise."""
        return {
            "rows": self.rows,
            "pairs": self.pairs,
            "sums": self.sums,
            "noisy": self.noisy,
            "shortfall": self.shortfall,
            "least_autocorrelation": self.least_autocorrelation,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict`."""
        self.rows, self.pairs, self.sums = state["rows"], state["pairs"], state["sums"]
        self.noisy, self.shortfall = state["noisy"], state["shortfall"]
        self.least_autocorrelation = state["least_autocorrelation"]

    def check(self, batch: CheckedBatch) -> None:
        """Make noisy columns absent."""
        self._accumulate(batch)
        if self.rows < MIN_ROWS:
            return
        block = self._block(batch)
        lost, healed = self._compare(batch, block)
        self.noisy = self.noisy & ~healed & batch.open
        lost &= batch.open & batch.healthy
        if lost.any() and not self.noisy.any() and batch.reference.informed:
            self._blame(batch, np.flatnonzero(lost))
        self._remove(batch)

        rate = batch.healthy * (1 - np.exp(-len(batch) / (2 * MEMORY_ROWS)))
        squares = (block.usual_correlation - block.correlation) ** 2
        self.shortfall = self.shortfall + rate * (squares - self.shortfall)
        observed = np.where(batch.healthy & (block.variance > 0.1), block.autocorrelation, 1)
        self.least_autocorrelation = np.fmin(self.least_autocorrelation + rate / 8, observed)

    def repair_earlier(self, batch: CheckedBatch) -> None:
        """Make absent the columns that are noise now, since no single row shows that it is."""
        self._remove(batch)

    def _accumulate(self, batch: CheckedBatch) -> None:
        x, p = batch.scores.features, batch.scores.predicted
        count = x.shape[1]
        steps = x[:, 1::2] - x[:, :-1:2]
        products = [np.vecdot(a, b) for a, b in ((x, x), (p, p), (x, p), (steps, steps))]
        decay = 1 - count / BLOCK_ROWS
        self.sums = decay * self.sums + np.array([x.sum(axis=1), p.sum(axis=1), *products])
        self.rows, self.pairs = decay * self.rows + count, decay * self.pairs + count // 2

    def _block(self, batch: CheckedBatch) -> BlockStatistics:
        relations = batch.reference.relations
        x, p, xx, pp, xp = self.sums[:5] / self.rows
        usual_explained = relations.variance[:, 0] - relations.residual_variance[:, 0]
        by_feature = [xx - x * x, pp - p * p, xp - x * p, relations.variance[:, 0], usual_explained]
        squared_shift = (x - relations.mean[:, 0]) ** 2
        sums = batch.layout.by_column(np.array([*by_feature, self.sums[5], squared_shift]))
        variance, predicted, _, usual_variance, usual_predicted, steps = np.maximum(sums[:6], 1e-6)
        pairs = self.pairs if self.pairs >= MIN_ROWS / 4 else np.nan
        return BlockStatistics(
            shift=np.sqrt(sums[6] / usual_variance),
            variance=variance / usual_variance,
            predicted_variance=predicted / usual_predicted,
            residual_variance=(variance + predicted - 2 * sums[2])
            / np.maximum(usual_variance - usual_predicted, 1e-6),
            correlation=(sums[2] / np.sqrt(variance * predicted)).clip(-1, 1),
            usual_correlation=np.sqrt(usual_predicted / usual_variance),
            autocorrelation=1 - steps / (2 * pairs * variance),
        )

    def _compare(
        self, batch: CheckedBatch, block: BlockStatistics
    ) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the columns that look like noise, and of those that look healthy."""
        reference, usual = batch.reference, block.usual_correlation
        related = usual > MIN_CORRELATION
        sparse = reference.shares.max(axis=1) > MAX_COMMONEST_SHARE
        slow = (reference.autocorrelation > MIN_AUTOCORRELATION) & ~sparse
        smooth = block.autocorrelation > REGAINED * np.maximum(reference.autocorrelation, 0.8)
        jagged = np.abs(block.autocorrelation) < LOST

        threshold = np.minimum(LOST * usual, usual - MIN_DEVIATIONS * np.sqrt(self.shortfall))
        unrelated = related & (block.correlation < threshold) & ~smooth & (jagged | ~slow)
        unrelated &= (block.variance > 0.4) & (block.predicted_variance > 0.3) & ~sparse
        # Selecting rows by another column lowers the correlation too, but not the fit.
        unrelated &= block.residual_variance > np.minimum(block.variance, 1) / (1 - 0.9 * usual**2)

        # Selecting rows by a score can undo any relation, but it also moves the columns.
        in_time_order = (reference.order["autocorrelation"] > 0.5) & (block.autocorrelation > 0.5)
        has_moved = (block.shift > MAX_SHIFT) & ~in_time_order & ~sparse & batch.healthy
        unrelated &= has_moved.sum() - has_moved == 0

        rough = slow & jagged & (block.variance > 0.1) & (self.least_autocorrelation > 0.4)
        rough &= block.correlation < np.maximum(REGAINED * usual, LOST)
        # If the rows themselves were reordered, other slow columns would be rough too.
        varying = slow & (block.variance > 1e-3)
        in_order = (varying & smooth).sum() >= max(2, 0.6 * varying.sum())
        rough &= in_order and reference.rows_seen >= BLOCK_ROWS

        scattered = (block.variance > MIN_SCATTER) & ~sparse & (reference.shares[:, ZERO] < 0.5)
        scattered[batch.layout.categories] = False

        regained = (related & (block.correlation > REGAINED * usual)) | (slow & smooth)
        healed = (regained | ~(related | slow)) & ~scattered
        return unrelated | rough | (scattered & jagged), healed

    def _blame(self, batch: CheckedBatch, suspects: np.ndarray) -> None:
        """Of the columns that lost their relation, choose the one whose removal mends the rest."""
        misfits = [_misfit_without(batch, column) for column in suspects.tolist()]
        order = np.argsort(misfits)
        column = suspects[order[0]]
        if not batch.moved_alone(column):
            return
        if len(suspects) > 1 and misfits[order[1]] - misfits[order[0]] < MIN_BLAME:
            # Of two columns that are related only to each other, either may be broken.
            for either in suspects[order[:2]].tolist():
                batch.report(Finding("noise", (either,), {"certain": False}))
            return
        self.noisy = np.arange(len(self.noisy)) == column

    def _remove(self, batch: CheckedBatch) -> None:
        for column in np.flatnonzero(self.noisy & batch.open).tolist():
            batch.remove(Finding("noise", (column,)), batch.rows_between(0))
            batch.open[column] = False


def _misfit_without(batch: CheckedBatch, column: int) -> float:
    """The other columns' mean squared Mahalanobis distance, less what healthy rows would have."""
    layout, relations = batch.layout, batch.reference.relations
    kept = np.flatnonzero(layout.feature_owners[: layout.related] != column)
    covariance = relations.covariance[np.ix_(kept, kept)]
    precision = np.linalg.inv(covariance)
    centred = batch.scores.features[kept] - relations.mean[kept]
    ridge = covariance.diagonal() * RIDGE / (1 + RIDGE)
    healthy = len(kept) - precision.diagonal() @ ridge
    return float((centred * (precision @ centred)).sum(axis=0).mean() - healthy)
