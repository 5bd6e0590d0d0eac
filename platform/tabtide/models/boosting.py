"""What the gradient-boosted backbones have in common."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tabtide.data.masking import mask_at_random
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.source import Labelled, Source
from tabtide.data.target import Target
from tabtide.models.backbone import Backbone
from tabtide.models.team import Team
from tabtide.models.training import MAX_VALIDATION_ROWS
from tabtide.registry import Count, Positive

MASKED_ROWS = 100_000
"""A smaller table is copied up to about this size, with other cells removed from each copy."""
MAX_COPIES = 16
COMPLETE_SHARE = 0.1


class Examples(NamedTuple):
    """Rows to grow trees on, with their labels and weights."""

    rows: Rows
    labels: np.ndarray
    weights: np.ndarray


@dataclass(kw_only=True)
class Boosted(Backbone):
    """Boosted trees, stopped early on the validation rows.

    With `masking`, a second forest is grown on masked copies of the rows. It answers for the rows
    that lack columns, so that complete rows lose nothing.
    """

    suffix: ClassVar[str]
    """The file type of the library's own format."""

    lr: Positive = 0.1
    rounds: Count = 500
    patience: Count = 20
    """Rounds without a better validation loss before training stops."""
    masking: bool = True
    balanced: bool = False
    """Weight each class equally."""

    @abstractmethod
    def grow(self, train: Examples, validation: Examples, seed: int) -> Any:
        """A new forest."""

    @abstractmethod
    def margins(self, forest: Any, rows: Rows) -> np.ndarray:
        """A forest's raw scores, of which two classes have only one."""

    @abstractmethod
    def read(self, path: Path) -> Any:
        """The forest that its `save_model` wrote."""

    def fit(self, source: Source, seed: int, team: Team) -> None:
        self.target, rng = source.target, np.random.default_rng(seed)
        train, validation = source.train, source.validation.sample(MAX_VALIDATION_ROWS)
        self.forests = [self.grow(self._weighted(train), self._weighted(validation), seed)]
        if self.masking:
            train = masked_copies(train, MASKED_ROWS, rng)
            validation = masked_copies(validation, MAX_VALIDATION_ROWS // 2, rng)
            self.forests.append(self.grow(self._weighted(train), self._weighted(validation), seed))

    def _weighted(self, part: Labelled) -> Examples:
        if self.balanced and (prior := self.target.prior):
            return Examples(*part, 1 / (len(prior) * np.array(prior))[part.labels])
        return Examples(*part, np.ones(len(part.labels)))

    def outputs(self, rows: Rows) -> np.ndarray:
        which = lacking(rows) & self.masking
        outputs = np.empty((len(rows), self.target.outputs))
        for i in np.unique(which):
            outputs[which == i] = self.forest_outputs(int(i), rows[which == i])
        return outputs

    def forest_outputs(self, index: int, rows: Rows) -> np.ndarray:
        """The outputs of the plain forest (0) or the masked one (1)."""
        margins = self.margins(self.forests[index], rows).reshape(len(rows), -1)
        return margins * np.array([-0.5, 0.5]) if self.target.outputs == 2 else margins

    def for_task(self, regression: str, binary: str, multiclass: str) -> str:
        """The one of three names that fits the target."""
        return {1: regression, 2: binary}.get(self.target.outputs, multiclass)

    def save(self, folder: Path) -> None:
        for forest, path in zip(self.forests, self._paths(folder), strict=True):
            forest.save_model(str(path))

    def load(self, folder: Path, schema: Schema, target: Target) -> None:
        self.target = target
        self.forests = [self.read(path) for path in self._paths(folder)]

    def _paths(self, folder: Path) -> list[Path]:
        return [folder / f"{name}.{self.suffix}" for name in ("plain", "masked")[: 1 + self.masking]]


def masked_copies(part: Labelled, size: int, rng: np.random.Generator) -> Labelled:
    """Copies of the rows, about `size` in all, with cells removed at random."""
    count = len(part.labels)
    chosen = np.tile(np.arange(count), np.clip(size // count, 1, MAX_COPIES))
    return Labelled(mask_at_random(part.rows[chosen], rng, COMPLETE_SHARE), part.labels[chosen])


def lacking(rows: Rows) -> np.ndarray:
    """Which rows have an absent column that no imputer has filled."""
    if rows.absent is None:
        return np.zeros(len(rows), dtype=bool)
    return (rows.absent & np.isnan(rows.cells[:, rows.schema.starts])).any(axis=1)


def coded(rows: Rows) -> np.ndarray:
    """The cells, in which an unknown category is one more level that a split can single out."""
    levels = np.array([feature.levels or np.nan for feature in rows.schema.features])
    return np.where(np.isnan(rows.cells), levels, rows.cells)
