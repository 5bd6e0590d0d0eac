"""Finds a column that holds noise, or whose cells belong to other rows.

Such a column may keep its distribution. What it loses is its correlation with the other columns,
and with its own previous row, while it varies as much as ever.
"""

from typing import Any

import numpy as np

from tabtide.checks.batch import CheckedBatch
from tabtide.checks.finding import Finding
from tabtide.checks.reference import BLOCK_ROWS

MIN_ROWS = 128
MIN_CORRELATION = 0.45
"""The least usual correlation with the other columns whose loss can be told from chance."""
MIN_AUTOCORRELATION = 0.6
LOST, REGAINED = 0.25, 0.5
"""The shares of its usual correlation below which a column is noise, and above which it heals."""
OUT_OF_RANGE_SURPRISE = 6.0


class NoisyColumns:
    """Keeps moving averages over about one block of rows, and compares them with the usual."""

    def __init__(self, features: int, columns: int) -> None:
        self.sums = np.zeros((8, features))
        """Decayed sums: rows, x, its prediction p, x², p², xp, pairs, and their squared steps."""
        self.noisy = np.zeros(columns, dtype=bool)

    def state_dict(self) -> dict[str, Any]:
        """The moving sums, and the columns that are taken for noise."""
        return {"sums": self.sums, "noisy": self.noisy}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict`."""
        self.sums, self.noisy = state["sums"], state["noisy"]

    def check(self, batch: CheckedBatch) -> None:
        """Make noisy columns absent."""
        layout, relations = batch.layout, batch.reference.relations
        self._accumulate(batch)
        rows, pairs = self.sums[0, 0], self.sums[6, 0]
        if rows < MIN_ROWS or not batch.reference.informed:
            return
        x, p, xx, pp, xp = self.sums[1:6] / rows
        moments = [xx - x * x, pp - p * p, xp - x * p, self.sums[7] / max(pairs, 1)]
        moments += [relations.variance[:, 0], relations.residual_variance[:, 0]]
        variance, predicted_variance, covariance, steps, usual_variance, usual_residual = (
            layout.by_column(np.array(moments)) + 1e-6
        )
        correlation = covariance / np.sqrt(np.abs(variance * predicted_variance))
        usual = np.sqrt((1 - usual_residual / usual_variance).clip(0))
        usual_autocorrelation = batch.reference.order["autocorrelation"]
        autocorrelation = 1 - steps / (2 * variance) if pairs >= MIN_ROWS / 4 else None

        related = usual > MIN_CORRELATION
        both_vary = (variance > 0.4 * usual_variance) & (
            predicted_variance > 0.3 * (usual_variance - usual_residual)
        )
        lost = related & both_vary & (correlation < LOST * usual)
        healed = related & (correlation > REGAINED * usual)
        slow = usual_autocorrelation > MIN_AUTOCORRELATION
        if autocorrelation is None:
            lost &= ~slow
        else:
            smooth = autocorrelation > REGAINED * usual_autocorrelation
            rough = slow & (autocorrelation < LOST) & (variance > 0.1 * usual_variance)
            # If the rows were shuffled, every slow column would be rough.
            in_order = (slow & smooth & (variance > 1e-3 * usual_variance)).sum() > rough.sum()
            lost = (lost & (autocorrelation < 2 * LOST)) | (rough & in_order & ~healed)
            healed |= slow & smooth
        self.noisy = self.noisy & ~healed & (related | slow) & batch.open
        lost &= batch.open & ~self.noisy
        self._remove(batch, self.noisy)
        if lost.any() and not self.noisy.any():
            self._blame(batch, np.flatnonzero(lost))

    def repair_earlier(self, batch: CheckedBatch) -> None:
        """Make absent the columns that are noise now, since no single row shows that it is."""
        self._remove(batch, self.noisy & batch.open)

    def _blame(self, batch: CheckedBatch, suspects: np.ndarray) -> None:
        """Of the columns that lost their relation, remove the one whose removal mends the rest."""
        misfits = [_misfit_without(batch, column) for column in suspects.tolist()]
        order = np.argsort(misfits)
        if len(suspects) > 1 and misfits[order[1]] - misfits[order[0]] < 0.1:
            batch.healthy[suspects] = False  # of two columns related only to each other, either
            return
        self.noisy = np.arange(len(self.noisy)) == suspects[order[0]]
        self._remove(batch, self.noisy)

    @staticmethod
    def _remove(batch: CheckedBatch, noisy: np.ndarray) -> None:
        for column in np.flatnonzero(noisy).tolist():
            batch.remove(Finding("noise", (column,)), batch.rows_between(0))
            batch.open[column] = False

    def _accumulate(self, batch: CheckedBatch) -> None:
        x, p = batch.scores.features, batch.scores.predicted
        count = x.shape[1]
        steps = x[:, 1::2] - x[:, : count - count % 2 : 2]
        sums = np.empty_like(self.sums)
        sums[0], sums[6] = count, count // 2
        sums[1], sums[2] = x.sum(axis=1), p.sum(axis=1)
        for line, (left, right) in {3: (x, x), 4: (p, p), 5: (x, p), 7: (steps, steps)}.items():
            sums[line] = np.einsum("ij,ij->i", left, right)
        self.sums = self.sums * (1 - count / BLOCK_ROWS) + sums


def _misfit_without(batch: CheckedBatch, column: int) -> float:
    """The mean squared Mahalanobis distance of the other columns, less their number of features."""
    layout, relations = batch.layout, batch.reference.relations
    kept = np.flatnonzero(layout.feature_owners[: layout.related] != column)
    centred = batch.scores.features[kept] - relations.mean[kept]
    whitened = np.linalg.solve(relations.covariance[np.ix_(kept, kept)], centred)
    own = layout.by_column((layout.feature_owners == column).astype(float))[column]
    ranks = len(kept) + (own > 1) * (own == len(getattr(layout.columns[column], "levels", ())))
    return float((centred * whitened).sum(axis=0).mean() - ranks)
