"""The summary of the source from which the checks' reference model starts.

It holds histograms, moments and lengths of runs, and no row or single value.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tabtide.checks.column_layout import BINS, EMPTY, ZERO, ColumnLayout
from tabtide.checks.reference_model import BLOCK_ROWS, Reference, Scores, mean_log_step, statistics
from tabtide.data.columns import Number
from tabtide.data.privacy import MIN_ROWS
from tabtide.data.schema import Schema
from tabtide.data.source import Source

KEY = "checks/reference"
VERSION = 3
"""A stored summary of another version is not read."""
MAX_SOURCE_ROWS = 8192
MAX_SOURCE_CELLS = 2**20


def prepare(source: Source) -> dict[str, Any]:
    """Summarise the training rows, whose order shows which columns change slowly."""
    cells = source.train.rows.cells
    most = max(min(MAX_SOURCE_ROWS, MAX_SOURCE_CELLS // cells.shape[1]), BLOCK_ROWS)
    if len(cells) > most:
        starts = np.linspace(0, len(cells) - BLOCK_ROWS, most // BLOCK_ROWS).astype(int)
        cells = cells[np.add.outer(starts, np.arange(BLOCK_ROWS)).ravel()]
    return _summarise(source.schema, cells)


def summary_of(schema: Schema, summaries: Mapping[str, Any]) -> dict[str, Any]:
    """A model's summary for the checks, or one made from its schema if it has none."""
    summary = summaries.get(KEY)
    return summary if summary and summary.get("version") == VERSION else from_schema(schema)


def from_schema(schema: Schema) -> dict[str, Any]:
    """A vague summary, for a model that has none, which the stream soon outweighs.

    Categories are drawn from Zipf's law, since the schema lists levels from the commonest down.
    """
    rng = np.random.default_rng(0)
    count = 2 * BLOCK_ROWS
    cells = np.full((count, len(schema.features)), np.nan)
    for column, start in zip(schema.columns, schema.starts, strict=True):
        if column.kind == "category":
            shares = 1 / np.arange(1, len(column.levels) + 1)
            cells[:, start] = rng.choice(len(shares), count, p=shares / shares.sum())
        elif column.kind == "number":
            cells[:, start] = _plausible_numbers(column, count, rng)
            if column.has_empties:
                cells[::4, start] = np.nan
    summary = _summarise(schema, cells)
    whole = summary["layout"]["step"] >= 1
    summary["layout"]["step"] = np.where(whole, 1.0, np.nan)
    summary["statistics"]["digits"][:] = np.where(whole[:, None], [0.02, 0.06, 0.02], [0.1, 0, 0])
    summary["layout"]["divisor"][:] = np.nan
    summary["order"]["log_step"][:] = np.nan
    summary["order"]["tie_probability"][:] = 1
    summary["order"]["always_present"][:] = False
    return summary | {"weight": 0.3, "from_rows": False}


def _plausible_numbers(column: Number, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draws with the column's range, mean and deviation: beta, or if very skewed, exponential."""
    span = (column.high - column.low) or 1.0
    mean = np.clip((column.mean - column.low) / span, 1e-4, 0.99)
    variance = (column.scale / span) ** 2
    is_flag = variance >= 0.9 * mean * (1 - mean)
    if variance > 1.5 * mean**2 and not is_flag:
        share_above_low = max(2 * mean**2 / (variance + mean**2), 0.1)
        draws = rng.exponential((variance + mean**2) / (2 * mean), count)
        draws = draws.clip(max=1) * (rng.random(count) < share_above_low)
    else:
        concentration = max(mean * (1 - mean) / variance - 1, 0.01)
        mean = max(mean, 0.05)
        draws = rng.beta(mean * concentration, (1 - mean) * concentration, count).round(3)
    values = column.low + span * draws
    whole_bounds = float(column.low).is_integer() and float(column.high).is_integer()
    return np.ceil(values) if whole_bounds and (span > 1 or is_flag) else values


def _summarise(schema: Schema, cells: np.ndarray) -> dict[str, Any]:
    layout = ColumnLayout.fit(schema, cells)
    values = layout.values(cells)
    count, healthy = values.shape[1], np.ones(len(values), dtype=bool)
    summary: dict[str, Any] = {"layout": layout.summary, "weight": 1.0, "from_rows": True}

    # The usual score is the rows' own under the other statistics, so it takes a second pass.
    warped, bins, _ = layout.warp(values[layout.numbers], layout.numbers)
    bins = np.concatenate([bins, layout.category_bins(values[layout.categories])])
    digits = layout.digit_classes(values[layout.numbers], layout.numbers)
    features = layout.features(warped, values)
    known = np.isfinite(features)
    means = np.nansum(features, axis=1) / known.sum(axis=1).clip(1)
    features = np.where(known, features, means[:, None]).astype(np.float32)
    unscored = np.zeros(values.shape)
    scores = Scores(values, bins, digits, features, features, unscored, unscored)
    sums = statistics(layout, scores, healthy)
    sums["bins"] = _without_rare_bins(sums["bins"])
    summary["statistics"] = {name: (s / count).astype(np.float32) for name, s in sums.items()}
    scores = Reference(schema, summary).score(values)
    usual = statistics(layout, scores, healthy)["score"]
    summary["statistics"]["score"] = (usual / count).astype(np.float32)
    return summary | {"version": VERSION, "rows": count, "order": _order_statistics(layout, scores)}


def _without_rare_bins(counts: np.ndarray) -> np.ndarray:
    """Empty the rare bins, and spread their rows evenly between the first and last common one."""
    common = counts >= MIN_ROWS
    common[:, [ZERO, EMPTY]] = False
    between = np.maximum.accumulate(common, axis=1)
    between &= np.maximum.accumulate(common[:, ::-1], axis=1)[:, ::-1]
    between[~between.any(axis=1), BINS // 2 - 8 : BINS // 2 + 8] = True
    kept = np.where(counts >= MIN_ROWS, counts, 0)
    removed = (counts - kept).sum(axis=1, keepdims=True)
    return kept + between * removed / between.sum(axis=1, keepdims=True)


def _order_statistics(layout: ColumnLayout, scores: Scores) -> dict[str, np.ndarray]:
    """What consecutive source rows have in common: runs, autocorrelation, trend and levels."""
    longest, ties, levels = [], [], []
    for values in np.nan_to_num(scores.values):
        starts = np.flatnonzero(np.diff(values, prepend=np.inf))
        lengths = np.diff(starts, append=len(values))
        at_zero = values[starts] == 0
        longest.append([lengths[at_zero].max(initial=0), lengths[~at_zero].max(initial=0)])
        counts = np.unique(values[values != 0], return_counts=True)[1]
        levels.append(min(len(counts) + at_zero.any(), BINS))
        ties.append((counts * (counts - 1.0)).sum() / max(counts.sum() ** 2, 1))
    features = scores.features - scores.features.mean(axis=1, keepdims=True)
    lagged = layout.by_column((features[:, 1:] * features[:, :-1]).sum(axis=1))
    variance = layout.by_column((features**2).sum(axis=1))
    time = np.arange(features.shape[1]) - (features.shape[1] - 1) / 2
    time /= np.linalg.norm(time) or 1
    category_bins = scores.bins[layout.categories]
    blocks = np.array_split(category_bins, max(category_bins.shape[1] // BLOCK_ROWS, 1), axis=1)
    always_present = np.all([layout.level_counts(block) > 0 for block in blocks], axis=0)
    return {
        "longest_runs": np.array(longest, dtype=np.int64).reshape(-1, 2),
        "tie_probability": np.array(ties),
        "trend": np.abs(layout.by_column(features @ time)) / np.sqrt(variance + 1e-9),
        "levels": np.array(levels),
        "log_step": mean_log_step(scores.values[layout.numbers]),
        "autocorrelation": lagged / (variance + 1e-9),
        "always_present": always_present,
    }
