"""The two LightGBM forests of the default ensemble."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from tabtide.data.source import Labelled, Source
from tabtide.models.backbones.boosting import MAX_VALIDATION_ROWS, masked_copies
from tabtide.models.backbones.lightgbm import LightGBM
from tabtide.models.distributed import DistributedContext

MAX_PLAIN_TREES = 2000
MAX_MASKED_TREES = 1000
MANY_CLASSES = 7
"""From here on the limit on trees cuts the rounds short, so each round takes a longer step."""
MANY_CLASSES_LR = 0.2
MASKED_LR = 0.15
MASKED_PATIENCE = 10
ROUNDS_PER_COPY = 12
MIN_COPIES, MAX_COPIES = 4, 24
MIN_MASKED_CELLS = 400_000
"""A small table is copied up to this size in any case, since that costs little."""
MASKED_VALIDATION_ROWS = 4096


@dataclass(kw_only=True)
class EnsembleForests(LightGBM):
    """Smaller forests than the `lightgbm` backbone's, since other members make up for them."""

    def fit(self, source: Source, seed: int, distributed: DistributedContext) -> None:
        self.target = source.target
        if self.target.outputs >= MANY_CLASSES:
            self.lr = MANY_CLASSES_LR
        train, validation = source.pooled(), source.validation.sample(MAX_VALIDATION_ROWS)
        self.forests = [self._grow_on(train, validation, MAX_PLAIN_TREES, seed)]
        if self.masking:
            self.forests.append(self._grow_masked(train, validation, seed))

    def _grow_masked(self, train: Labelled, validation: Labelled, seed: int) -> object:
        """The longer the plain forest kept improving, the more there is to learn from copies."""
        copies = np.clip(self.forests[0].best_iteration // ROUNDS_PER_COPY, MIN_COPIES, MAX_COPIES)
        size = max(copies * len(train.labels), int(MIN_MASKED_CELLS / self._cells_per_row(train)))
        size = min(size, self._most_masked_rows(train))
        rng = np.random.default_rng(seed)
        masked_train = masked_copies(train, size, rng)
        masked_validation = masked_copies(validation, MASKED_VALIDATION_ROWS, rng)
        faster = dataclasses.replace(self, lr=MASKED_LR, patience=MASKED_PATIENCE)
        faster.target = self.target
        return faster._grow_on(masked_train, masked_validation, MAX_MASKED_TREES, seed)

    def _bins(self, numbers: int) -> int:
        """Each class has a tree of its own, so many classes cost as much as many columns."""
        return super()._bins(numbers * max(self.target.outputs // 2, 1))
