"""How much gain in log-likelihood real drift may explain, so that a repair must bring more.

Rows are not independent. A batch shows only a part of a slow column's range, and columns drift
together. On the other hand a slow column moves smoothly, so a fault is a jump that its repair
removes. All margins are in nats for each row.
"""

import numpy as np

from tabtide.checks.batch import CheckedBatch
from tabtide.checks.column_layout import ZERO
from tabtide.checks.finding import Finding
from tabtide.checks.reference_model import LEVEL_ROWS, mean_log_step

BASE = 0.6
SLOW_COLUMN = 1.2
"""The further margin of a fully autocorrelated column."""
MAX_FOR_OTHERS = 2.5
"""The most that is added because other columns have moved too."""
UNINFORMED = 1.2
"""The further margin while the reference rests on the schema alone."""
JUMP_WEIGHT = 0.5
MAX_JUMP_EVIDENCE = 3.0
MAX_UNEXPLAINED_JUMP = 2.0
STEP_SIZE_WEIGHT = 1.5
MAX_FOR_STEP_SIZE = 2.5
FEW_VALUES = 4.0
"""Divided by the number of distinct values: a slow column's one level fits many units by chance."""
SMALL_SAMPLE = 2.5
"""Stands in for those two margins where there are too few rows to measure them."""
MIN_JUMP_SCALE = 0.05
MIN_SERIES_ROWS = 32


def for_drift(batch: CheckedBatch, columns: tuple[int, ...]) -> float:
    """The margin of any repair of these columns in this batch."""
    moved = _moved(batch)
    of_others = moved.sum() - moved[list(columns)].sum()
    uninformed = 0 if batch.reference.informed else UNINFORMED
    return BASE + min(float(of_others), MAX_FOR_OTHERS) + uninformed


def least_for_others(batch: CheckedBatch) -> np.ndarray:
    """For each column, the least that `for_drift` adds for others, whichever it is swapped with."""
    moved = _moved(batch)
    return np.clip(moved.sum() - moved - moved.max(), 0, MAX_FOR_OTHERS)


def _moved(batch: CheckedBatch) -> np.ndarray:
    """What each column's own drift adds to the margins of the others."""
    return np.minimum(np.maximum(batch.marginal_surprise - 0.5, 0), 2) / 2


def slowness(batch: CheckedBatch, finding: Finding, start: int) -> float:
    """The autocorrelation of the repaired columns: the usual one, or the sample's from `start`."""
    columns = list(finding.columns)
    usual = batch.reference.autocorrelation[columns]
    restored = finding.restored(batch.scores.values[:, start + start % 2 :])
    if restored.shape[1] >= MIN_SERIES_ROWS:
        features = batch.layout.warp(restored, np.array(columns))[0]
        squares = (features[:, 1::2] - features[:, :-1:2]) ** 2
        known = np.isfinite(squares).sum(axis=1)
        mean_square = np.where(known > 0, np.nansum(squares, axis=1) / known.clip(1), np.inf)
        variance = batch.reference.relations.variance[columns, 0]
        # Steps are small in a column that is mostly zero, however its rows are ordered.
        mostly_zero = batch.reference.shares[columns, ZERO] > 0.8
        usual = np.maximum(usual, (1 - mean_square / (2 * variance)) * ~mostly_zero)
    return float(usual.min())


def jump_evidence(
    batch: CheckedBatch, finding: Finding, row: int, autocorrelation: float, healing: bool = False
) -> float:
    """How much better the repaired values from `row` on continue the series than the given ones.

    With `healing`, the rows before `row` are taken as repaired. Zeros and gaps say nothing.
    """
    layout, columns = batch.layout, np.array(finding.columns)
    window = batch.values[:, max(row - LEVEL_ROWS, 0) : row + LEVEL_ROWS // 2]
    given = layout.warp(window[columns], columns)[0]
    restored = layout.warp(finding.restored(window), columns)[0]
    earlier = min(row, LEVEL_ROWS)
    if earlier == window.shape[1]:
        return 0.0
    before = (restored if healing else given)[:, :earlier]
    level = before.mean(axis=1) if earlier else batch.reference.level[columns]
    variance = batch.reference.relations.variance[columns, 0]
    scale = min(6 * (1 - autocorrelation), 1) * variance + MIN_JUMP_SCALE**2

    def log_density(features: np.ndarray) -> np.ndarray:
        return -1.5 * np.log1p((features[:, earlier:].mean(axis=1) - level) ** 2 / scale)

    at_zero = np.abs(level - layout.warp(np.zeros((len(columns), 1)), columns)[0][:, 0]) < 1e-3
    at_zero |= (finding.restored(window)[:, earlier:] == 0).any(axis=1)
    left = log_density(restored)
    # A repair that leaves a jump of its own has not explained the one that is there.
    unexplained = np.clip(1 + left / 2, -MAX_UNEXPLAINED_JUMP, 0)
    evidence = JUMP_WEIGHT * (left - log_density(given)) + unexplained * (not healing)
    total = (np.nan_to_num(evidence) * ~at_zero).sum()
    return float(autocorrelation * np.clip(total, -MAX_JUMP_EVIDENCE, MAX_JUMP_EVIDENCE))


def for_slow_columns(
    batch: CheckedBatch, finding: Finding, start: int, autocorrelation: float
) -> float:
    """The margin for a sample that, from `start` on, may show only a part of its columns' range.

    Another unit scales the steps from row to row, which a change of level leaves as they were.
    """
    columns = list(finding.columns)
    sample = batch.scores.values[:, start + start % 2 :]
    margin = SLOW_COLUMN * autocorrelation**2
    if sample.shape[1] < MIN_SERIES_ROWS:
        return margin + SMALL_SAMPLE * autocorrelation
    distinct = min(len(np.unique(values)) for values in sample[columns])
    margin += FEW_VALUES / distinct * autocorrelation**2
    mismatch = step_mismatch(batch, finding, sample) - step_mismatch(batch, finding, sample, False)
    # A shuffled source does not show the steps of a slow column.
    hidden = batch.reference.autocorrelation - batch.reference.order["autocorrelation"]
    most = MAX_FOR_STEP_SIZE if hidden[columns].max() > 0.5 else np.inf
    return margin + float(np.clip(STEP_SIZE_WEIGHT * mismatch, 0, most))


def step_mismatch(
    batch: CheckedBatch, finding: Finding, sample: np.ndarray, repaired: bool = True
) -> float:
    """How far the steps from row to row are from their size in the source, on a log scale."""
    columns = list(finding.columns)
    values = finding.restored(sample) if repaired else sample[columns]
    usual = batch.reference.order["log_step"][columns]
    return float(np.nansum(np.abs(mean_log_step(values) - usual)))
