"""Levels that the source hardly had, and that have since become common.

What a model has learnt about such a level rests on a handful of rows, or on the other rare levels
with which it shares a one-hot slot. Once these levels fill the stream, they are made unknown.
"""

from typing import Any

import numpy as np

from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.methods.auto.moving_sums import MovingSums
from tabtide.methods.auto.settings import AutoSettings
from tabtide.models.model import Model

RARE_ROWS, RARE_SHARE = 30, 0.001
"""A level is rare if it had fewer source rows than this, and a smaller share of them."""
MIN_SHARE = 0.1
"""A column's rare levels are never masked while they are less common than this."""


def summarise(model: Model, source: Source) -> dict[str, np.ndarray] | None:
    """The features with rare levels, the first such code of each, and their joint share."""
    if not getattr(model.backbone, "masking", False):
        return None  # the backbone has not learnt to do without a cell
    cells = source.train.rows.cells
    found = []
    for feature in model.schema.layout.categories:
        if model.schema.columns[model.schema.owners[feature]].kind != "category":
            continue
        codes = cells[:, feature]
        counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp))
        # Levels are coded from the commonest down.
        first_rare = (counts >= min(RARE_ROWS, RARE_SHARE * len(cells))).sum()
        if first_rare < len(counts):
            found.append((feature, first_rare, counts[first_rare:].sum() / len(cells)))
    if not found:
        return None
    features, first_codes, shares = np.transpose(found)
    return {"features": features.astype(np.intp), "first_codes": first_codes, "shares": shares}


class RareLevels:
    """Masks a column's rare levels while they are far commoner than in the source."""

    def __init__(self, summary: dict[str, np.ndarray], settings: AutoSettings) -> None:
        self.features, self.first_codes = summary["features"], summary["first_codes"]
        self.limits = np.maximum(settings.rare_level_growth * summary["shares"], MIN_SHARE)
        self.memory = settings.short_memory
        self.latest = MovingSums.of(np.zeros(len(self.features)), 1 / MIN_SHARE)

    def apply(self, rows: Rows, learn: bool) -> Rows:
        """The rows with those cells unknown."""
        is_rare = rows.cells[:, self.features] >= self.first_codes
        if learn:
            counts = MovingSums.of(is_rare.sum(axis=0), len(rows))
            self.latest = self.latest.add(counts, self.memory)
        is_rare &= self.latest.mean > self.limits
        if not is_rare.any():
            return rows
        cells = rows.cells.copy()
        cells[:, self.features] = np.where(is_rare, np.nan, cells[:, self.features])
        return Rows(rows.schema, cells, rows.absent, rows.frame)

    def state_dict(self) -> dict[str, Any]:
        """The counts of rare levels among the latest rows."""
        return {"latest": self.latest._asdict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict`."""
        self.latest = MovingSums(**state["latest"])
