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
from tabtide.models.distributed import DistributedContext
from tabtide.registry import Count, Positive

MASKED_ROWS = 400_000
"""A smaller table is copied up to this size, with other cells removed from each copy."""
MASKED_CELLS = 6_000_000
"""A wide table, or one of many classes, gets fewer copies."""
MAX_COPIES = 64
MAX_VALIDATION_ROWS = 16_384
COMPLETE_SHARE = 0.1
MAX_TREES = 4000
"""Each round grows a tree for each class, so many classes get fewer rounds."""
MIN_ROUNDS = 20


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
    rounds: Count = 300
    patience: Count = 20
    """Rounds without a better validation loss before training stops."""
    masking: bool = True
    balanced: bool = False
    """Weight each class equally."""

    @abstractmethod
    def grow(self, train: Examples, validation: Examples, rounds: int, seed: int) -> Any:
        """A new forest."""

    @abstractmethod
    def margins(self, forest: Any, rows: Rows) -> np.ndarray:
        """A forest's raw scores, of which two classes have only one."""

    def write(self, forest: Any, path: Path) -> None:
        """Save a forest in its library's own format."""
        forest.save_model(str(path))

    @abstractmethod
    def read(self, path: Path) -> Any:
        """The forest that `write` saved."""

    def fit(self, source: Source, seed: int, distributed: DistributedContext) -> None:
        self.target = source.target
        train, validation = source.pooled(), source.validation.sample(MAX_VALIDATION_ROWS)
        self.forests = [self._grow_on(train, validation, MAX_TREES, seed)]
        if self.masking:
            rng = np.random.default_rng(seed)
            copies = masked_copies(train, self._most_masked_rows(train), rng)
            masked_validation = masked_copies(validation, MAX_VALIDATION_ROWS, rng)
            self.forests.append(self._grow_on(copies, masked_validation, MAX_TREES, seed))

    def _grow_on(self, train: Labelled, validation: Labelled, most_trees: int, seed: int) -> Any:
        rounds = min(self.rounds, max(most_trees // self.target.outputs, MIN_ROUNDS))
        examples = weighted(train, self.target, self.balanced)
        return self.grow(examples, weighted(validation, self.target, self.balanced), rounds, seed)

    def _most_masked_rows(self, train: Labelled) -> int:
        affordable = int(MASKED_CELLS / self._cells_per_row(train))
        return min(max(affordable, len(train.labels)), MASKED_ROWS)

    def _cells_per_row(self, train: Labelled) -> float:
        """The cost of a training row. With more than two classes, each has a tree of its own."""
        return len(train.rows.schema.features) * max(self.target.outputs / 2, 1)

    def outputs(self, rows: Rows) -> np.ndarray:
        outputs, masked = np.empty((len(rows), self.target.outputs)), incomplete(rows)
        self._predict_into(outputs, self.forests[0], rows, ~masked)
        self._predict_into(outputs, self.forests[-1], rows, masked)
        return outputs

    def both(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """`outputs`, and those of the masked forest for every row."""
        masked = self._outputs(self.forests[-1], rows)
        routed = masked.copy()
        self._predict_into(routed, self.forests[0], rows, ~incomplete(rows) & self.masking)
        return routed, masked

    def _predict_into(
        self, outputs: np.ndarray, forest: Any, rows: Rows, which: np.ndarray
    ) -> None:
        if which.any():
            outputs[which] = self._outputs(forest, rows if which.all() else rows[which])

    def _outputs(self, forest: Any, rows: Rows) -> np.ndarray:
        margins = self.margins(forest, rows).reshape(len(rows), -1)
        return margins * np.array([-0.5, 0.5]) if self.target.outputs == 2 else margins

    def for_task(self, regression: str, binary: str, multiclass: str) -> str:
        """The one of three names that fits the target."""
        return {1: regression, 2: binary}.get(self.target.outputs, multiclass)

    def save(self, folder: Path) -> None:
        for forest, path in zip(self.forests, self._paths(folder), strict=True):
            self.write(forest, path)

    def load(self, folder: Path, schema: Schema, target: Target) -> None:
        self.target = target
        self.forests = [self.read(path) for path in self._paths(folder)]

    def _paths(self, folder: Path) -> list[Path]:
        return [
            folder / f"{name}.{self.suffix}" for name in ("plain", "masked")[: 1 + self.masking]
        ]


def weighted(part: Labelled, target: Target, balanced: bool) -> Examples:
    """The rows with equal weights or, if `balanced`, with equal weight on each class."""
    if balanced and target.classes:
        class_weights = 1 / (len(target.classes) * np.array(target.prior))
        return Examples(*part, class_weights[part.labels])
    return Examples(*part, np.ones(len(part.labels)))


def masked_copies(
    part: Labelled, size: int, rng: np.random.Generator, complete: float = COMPLETE_SHARE
) -> Labelled:
    """Up to `size` copies of rows, with cells removed at random. Every class is among them."""
    order = rng.permutation(len(part.labels))
    chosen = np.resize(order, min(size, MAX_COPIES * len(order)))
    if size < len(order) and part.labels.dtype.kind == "i":
        chosen = np.union1d(chosen, np.unique(part.labels, return_index=True)[1])
    return Labelled(mask_at_random(part.rows[chosen], rng, complete), part.labels[chosen])


def incomplete(rows: Rows) -> np.ndarray:
    """Which rows have a cell that is absent and unfilled, or unknown as none in the source was."""
    # A column's last feature is its value or, if the source has empty cells, whether it is one.
    last_features = np.roll(rows.schema.starts, -1) - 1
    return rows.memo("incomplete", lambda: np.isnan(rows.cells[:, last_features]).any(axis=1))


def coded(rows: Rows) -> np.ndarray:
    """The cells, in which an unknown category is one more level that a split can single out."""
    unknown = np.isnan(rows.cells)
    if not unknown.any():
        return rows.cells
    levels = np.array([feature.levels or np.nan for feature in rows.schema.features])
    return np.where(unknown, levels, rows.cells)
