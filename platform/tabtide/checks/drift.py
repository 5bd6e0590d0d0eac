"""Columns that moved: how far each column of some rows lies from the source, and which way."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tabtide.checks import reference
from tabtide.checks.column_layout import EMPTY, FIRST_BIN, ColumnLayout
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema

MOVED = 0.5
"""A column has moved if its shift is this many source standard deviations."""
LEVELS = 16
"""The commonest levels of a category that are followed one by one."""
MAX_DESCRIBED = 5


class ColumnDrift:
    """Compares the values as given, unclipped and unrepaired, with the source's."""

    def __init__(self, schema: Schema, summaries: Mapping[str, Any]) -> None:
        summary = reference.summary_of(schema, summaries)
        self.layout = layout = ColumnLayout(schema, summary["layout"])
        self.names = layout.names
        bins = summary["statistics"]["bins"][layout.categories]
        self.source_shares = _common_levels(bins) / bins.sum(axis=1, keepdims=True)
        if not summary["from_rows"]:
            self.source_shares[:] = np.nan

    def totals(self, rows: Rows) -> np.ndarray:
        """Sums that add up over batches: columns by a count, then a sum or the counts of levels."""
        absent = None if rows.absent is None else rows.absent.T[self.layout.positions]
        return self.totals_of(self.layout.values(rows.cells), absent)

    def totals_of(self, values: np.ndarray, absent: np.ndarray | None) -> np.ndarray:
        """`totals`, for values as `ColumnLayout.values` gives them."""
        numbers, categories = self.layout.numbers, self.layout.categories
        totals = np.zeros((len(values), LEVELS + 3))
        known = ~np.isnan(values[numbers])
        totals[numbers, 0] = known.sum(axis=1)
        totals[numbers, 1] = values[numbers].sum(axis=1, where=known)
        counts = self.layout.level_counts(self.layout.category_bins(values[categories]))
        if absent is not None:
            counts[:, EMPTY] -= absent[categories].sum(axis=1)
        totals[categories, 0] = counts.sum(axis=1)
        totals[categories, 1:] = _common_levels(counts)
        return totals

    def shifts(self, totals: np.ndarray) -> np.ndarray:
        """The shift of each of `names`, in source standard deviations, or NaN if it is unknown."""
        by_name = {entry["column"]: entry["shift"] for entry in self.by_column(totals)}
        return np.array([by_name.get(name, np.nan) for name in self.names])

    def by_column(self, totals: np.ndarray) -> list[dict[str, Any]]:
        """Each column's shift, largest first, with its mean or a level's share, then and now."""
        entries = []
        for index, column in enumerate(self.layout.columns):
            count = totals[index, 0]
            if not count:
                continue
            if index < self.layout.number_count:
                mean = float(totals[index, 1] / count)
                shift = (mean - column.mean) / column.scale
                entry = {"shift": shift, "source": column.mean, "latest": mean}
            else:
                source = self.source_shares[index - self.layout.number_count]
                if np.isnan(source).any():
                    continue
                entry = _level_that_moved(column.levels, source, totals[index, 1:] / count)
            entries.append({"column": column.name, **entry, "rows": round(float(count))})
        return sorted(entries, key=lambda entry: -abs(entry["shift"]))


def moved(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The entries whose shift is large, and more than their number of rows explains."""
    return [e for e in entries if abs(e["shift"]) >= max(MOVED, 4 / np.sqrt(max(e["rows"], 1)))]


def describe_moved(entries: list[dict[str, Any]]) -> str:
    """The first few entries in words, with direction and units."""
    parts = []
    for entry in entries[:MAX_DESCRIBED]:
        direction = "up" if entry["shift"] > 0 else "down"
        source, latest = entry["source"], entry["latest"]
        if "level" in entry:
            subject = f"{entry['column']}: the share of {entry['level']}"
            parts.append(f"{subject} {direction} from {source:.0%} to {latest:.0%}")
        else:
            change = f"from {_figure(source)} to {_figure(latest)}"
            parts.append(f"{entry['column']} {direction} {change} ({entry['shift']:+,.1f} sd)")
    return "; ".join(parts)


def _common_levels(bins: np.ndarray) -> np.ndarray:
    """Histograms of categories, reduced to the common levels, the other levels, and unknown."""
    last = FIRST_BIN + LEVELS
    return np.column_stack([bins[:, FIRST_BIN:last], bins[:, last:].sum(axis=1), bins[:, EMPTY]])


def _level_that_moved(levels: list[Any], source: np.ndarray, latest: np.ndarray) -> dict[str, Any]:
    index = int(np.abs(latest - source).argmax())
    if index >= LEVELS:
        level = "rare levels" if index == LEVELS else "unknown levels"
    else:
        level = "empty cells" if levels[index] is None else str(levels[index])
    share = float(source[index])
    # A level that the source seldom held would otherwise have next to no deviation.
    deviation = max(share * (1 - share), 0.1) ** 0.5
    shift = (float(latest[index]) - share) / deviation
    return {"shift": shift, "source": share, "latest": float(latest[index]), "level": level}


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
