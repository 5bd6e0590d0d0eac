"""Find the column on which the errors of labelled rows depend, as they do once its effect changes.

Each column is cut into a few bins, and the residuals get a one-way analysis of variance over them.
"""

import numpy as np

from tabtide.data.rows import Rows
from tabtide.data.target import Target
from tabtide.models.output import Output

BINS = 8
"""A column's ranges or commonest levels. The last bin is for all else, such as empty cells."""
EDGES = (-1.5, -0.75, -0.25, 0.25, 0.75, 1.5)
"""Of a number's bins, in source standard deviations."""
MAX_CLASSES = 4
"""Residuals are taken for this many of the source's commonest classes."""
MIN_EXPLAINED = 0.03
MIN_F_RATIO = 5
"""A column must explain this share of the variance, and this many times what chance does."""


def residual_totals(target: Target, rows: Rows, output: Output, labels: np.ndarray) -> np.ndarray:
    """By column and bin: the count, the sum of squared residuals, and each residual's sum.

    The shape is (columns, BINS, 2 + residuals). A residual is the label's indicator of a class
    less the served probability, or else the label less the prediction.
    """
    if target.classes:
        commonest = np.argsort(-np.array(target.prior), kind="stable")[:MAX_CLASSES]
        commonest = commonest[np.array(target.prior)[commonest] > 0]
        residuals = (labels[:, None] == commonest) - output.scores[:, commonest]
    else:
        residuals = (labels - target.decode(output.predictions))[:, None]
    terms = np.column_stack([np.ones(len(labels)), (residuals**2).sum(axis=1), residuals])
    totals = []
    for start in rows.schema.starts:
        feature, values = rows.schema.features[start], rows.cells[:, start]
        if feature.levels:
            bins = np.minimum(values, BINS - 1)
        else:
            bins = np.digitize((values - feature.mean) / feature.scale, EDGES)
        bins = np.where(np.isnan(values), BINS - 1, bins)
        totals.append((bins == np.arange(BINS)[:, None]) @ terms)
    return np.array(totals)


def column_behind_errors(names: list[str], totals: np.ndarray) -> str:
    """The column that explains most of the residuals' variance, or "" if none clearly does."""
    if not totals.ndim:
        return ""
    counts, sums = totals[..., 0], totals[..., 2:]
    rows, used_bins = counts[0].sum(), (counts > 0).sum(axis=1)
    of_mean = (sums[0].sum(axis=0) ** 2).sum() / rows
    variation = max(totals[0, :, 1].sum() - of_mean, 1e-12)
    explained = (((sums**2).sum(axis=2) / counts.clip(1)).sum(axis=1) - of_mean) / variation
    by_chance = (used_bins - 1) / rows
    # With few bins, chance alone often explains several times its mean share.
    is_clear = explained > np.maximum(MIN_EXPLAINED, MIN_F_RATIO * (by_chance + 2 / rows))
    return names[np.where(is_clear, explained - by_chance, 0).argmax()] if is_clear.any() else ""
