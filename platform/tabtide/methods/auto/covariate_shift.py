"""Correct the logits of rows that have left the source's support.

A selection of source rows, such as one segment or a sorted file, holds few outliers: a selection
of a share s has at most 1% / s. So the correction starts only when many of the latest rows are
outliers, or when moving the class means explains them much better.
"""

from typing import Any

import numpy as np

from tabtide.data.rows import Rows
from tabtide.methods.auto.discriminant import WEIGHTS, Discriminant
from tabtide.methods.auto.moving_sums import MovingSums
from tabtide.methods.auto.settings import AutoSettings
from tabtide.models.calibration import Calibration
from tabtide.models.model import Model
from tabtide.models.output import softmax

PSEUDO_ROWS = 20.0
"""A stream starts as if after this many source rows, and so does each class's mean."""
MAX_OVERLAP = 0.42
"""Class means are followed only if the discriminant model's log loss is below this share of the
prior's. Where classes overlap more, learning from its own labels drives the means apart."""
MAX_ROW_GAIN = 3.0
"""The most log-likelihood that one row can gain or lose through the moved means."""
RESET_LOSS = 5.0
"""A class returns to its source mean when a block's rows lose this much through the moved one."""


class CovariateShift:
    """Pools the backbone with the discriminant model, and tempers the rows that lie far out."""

    def __init__(self, model: Model, summary: dict[str, Any], settings: AutoSettings) -> None:
        inverse_temperature = Calibration.of(model).inverse_temperature if settings.calibrate else 1
        self.sharpening = max(inverse_temperature, 1.0)
        self.settings, self.summary, self.prior = settings, summary, model.prior
        schema = model.schema
        self.numbers = schema.layout.numbers
        self.owners = schema.owners[self.numbers[summary["columns"]]]
        ranges = [(c.low, c.high) for c in schema.columns if c.kind != "category"]
        self.low, self.high = np.transpose(ranges)
        self.discriminant = Discriminant(summary, self.prior)

        losses = summary["pooled_losses"]
        skill = max(summary["prior_loss"] - losses[0], 0)
        self.blend_weight = WEIGHTS[losses <= losses[0] + settings.blend_cost * skill].max()
        self.far_weight = WEIGHTS[losses <= losses[0] + settings.far_blend_cost * skill].max()
        self.follow_weight = WEIGHTS[losses <= losses[0] * (1 + settings.follow_cost)].max()
        self.follows = settings.follow and summary["own_loss"] < MAX_OVERLAP * summary["prior_loss"]

        self.outliers = MovingSums.of(np.zeros(len(self.numbers) + 1), PSEUDO_ROWS)
        self.gain = MovingSums.of(np.zeros(1), PSEUDO_ROWS)
        self.means = summary["means"]
        self.class_rows = np.full(len(self.means), PSEUDO_ROWS)

    def correct(self, rows: Rows, block: slice, logits: np.ndarray, learn: bool) -> np.ndarray:
        """The corrected logits of one block of the rows, from its calibrated `logits`."""
        if not self._use_present_columns(rows, block):
            return logits
        x = rows.dense[block, self.summary["columns"]].astype(float)
        distances = self.discriminant.distances(x, self.summary["means"])
        if learn:
            self._count_outliers(rows.cells[block, self.numbers], distances)
        settings = self.settings
        shares = self.outliers.mean
        novelty = _ramp(shares.max(), settings.novelty_start, settings.novelty_span)
        farness = _ramp(shares[-1], settings.novelty_start, settings.novelty_span)

        movement = 0.0
        if self.follows:
            moved = self.discriminant.distances(x, self.means)
            if learn:
                moved = self._follow(x, logits, distances, moved)
            movement = _ramp(self.gain.mean[0], settings.follow_gain, settings.follow_gain)
            distances = distances + movement * (moved - distances)

        if novelty and settings.temper:
            # Calibration may have made the model surer, on evidence from the source alone.
            logits = logits / self.sharpening**novelty
        weight = max(
            novelty * self.blend_weight, farness * self.far_weight, movement * self.follow_weight
        )
        if weight and settings.blend:
            logits = self.discriminant.pool(logits, distances, weight)
        if novelty and settings.temper:
            excess = np.maximum(distances.min(axis=1) / self.summary["outlier_distance"], 1)
            logits = logits / excess[:, None] ** (novelty / 2)
        return logits

    def _use_present_columns(self, rows: Rows, block: slice) -> bool:
        """Marginalise the columns that the block lacks. Returns whether any are left."""
        present = np.ones(len(self.owners), dtype=bool)
        if rows.absent is not None:
            present &= ~rows.absent[block, self.owners].any(axis=0)
        if present.any() and (present != self.discriminant.present).any():
            self.discriminant = Discriminant(self.summary, self.prior, present)
        return bool(present.any())

    def _count_outliers(self, values: np.ndarray, distances: np.ndarray) -> None:
        """Count the rows beyond each column's range, and those that are far from every class."""
        beyond_range = ((values < self.low) | (values > self.high)).sum(axis=0)
        far = (distances.min(axis=1) > self.summary["outlier_distance"]).sum()
        counts = MovingSums.of(np.append(beyond_range, far), len(values))
        self.outliers = self.outliers.add(counts, self.settings.short_memory)

    def _follow(
        self, x: np.ndarray, logits: np.ndarray, from_source: np.ndarray, from_moved: np.ndarray
    ) -> np.ndarray:
        """One step of online EM on the class means. Returns the distances before that step."""
        model, settings = self.discriminant, self.settings
        source_density, moved_density = map(model.log_density, (from_source, from_moved))
        by_source = softmax(model.pool(logits, from_source, 0.5))
        is_reset = (by_source * (source_density - moved_density)).sum(axis=0) > RESET_LOSS
        if is_reset.any():
            self.means = np.where(is_reset[:, None], self.summary["means"], self.means)
            self.class_rows = np.where(is_reset, PSEUDO_ROWS, self.class_rows)
            from_moved = np.where(is_reset, from_source, from_moved)
            moved_density = np.where(is_reset, source_density, moved_density)

        gains = moved_density.max(axis=1) - source_density.max(axis=1)
        gain = gains.clip(-MAX_ROW_GAIN, MAX_ROW_GAIN).sum(keepdims=True)
        self.gain = self.gain.add(MovingSums.of(gain, len(x)), settings.short_memory)

        posterior = softmax(model.pool(logits, from_moved, 0.5))
        posterior *= posterior > settings.follow_confidence
        counts = posterior.sum(axis=0)
        earlier = self.class_rows * np.exp(-len(x) / settings.follow_memory)
        self.class_rows = np.maximum(earlier, PSEUDO_ROWS) + counts
        steps = (posterior.T @ x - counts[:, None] * self.means) / self.class_rows[:, None]
        self.means = self.means + steps * model.present
        return from_moved

    def state_dict(self) -> dict[str, Any]:
        """The latest shares of outliers, and the moved class means with their gain."""
        return {
            "outliers": self.outliers._asdict(),
            "gain": self.gain._asdict(),
            "means": self.means,
            "class_rows": self.class_rows,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from `state_dict`."""
        self.outliers = MovingSums(**state["outliers"])
        self.gain = MovingSums(**state["gain"])
        self.means, self.class_rows = state["means"], state["class_rows"]


def _ramp(value: float, start: float, span: float) -> float:
    """Zero up to `start`, and from there a straight line that ends at one."""
    return min(max((value - start) / span, 0.0), 1.0)
