"""LightGBM (Ke et al., 2017), from its makers' package."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from tabtide.data.privacy import without_ranges
from tabtide.data.rows import Rows
from tabtide.models.backbones.boosting import Boosted, Examples, coded
from tabtide.registry import Count, NonNegative

STAGES = 4
STAGE_GAIN = 0.005
BINS = 2**15
"""Shared among the numbers, 255 to 1,023 each: fine bins pay, but cost time on a wide table."""


@dataclass(kw_only=True)
class LightGBM(Boosted):
    """Boosted trees that grow leaf by leaf, and that get finer for as long as that pays."""

    suffix = "txt"

    leaves: Annotated[int, Field(ge=2)] = 31
    """In the first trees. Later ones get up to eight times as many."""
    min_leaf: Count = 20
    """The fewest rows in a leaf. A small table gets a twentieth of its rows instead."""
    l2: NonNegative = 5.0
    column_share: Annotated[float, Field(gt=0, le=1)] = 0.4
    """The share of the columns among which a split of the first trees chooses."""

    def grow(self, train: Examples, validation: Examples, rounds: int, seed: int) -> Any:
        import lightgbm  # a second to import, which listing the backbones should not wait for

        layout = train.rows.schema.layout
        categories = layout.categories.tolist()
        sets = [
            lightgbm.Dataset(coded(rows), labels, weight=weights, categorical_feature=categories)
            for rows, labels, weights in (train, validation)
        ]
        first, *later = (self._stage(number, len(train.labels)) for number in range(STAGES))
        stop = lightgbm.early_stopping(self.patience, verbose=False)
        parameters = self._parameters(seed, len(layout.numbers)) | first
        callbacks: list[Any] = [Refining(later, self.patience), stop]
        return lightgbm.train(parameters, sets[0], rounds, sets[1:], callbacks=callbacks)

    def _parameters(self, seed: int, numbers: int) -> dict[str, Any]:
        return {
            "objective": self.for_task("regression", "binary", "multiclass"),
            "num_class": self.target.outputs if self.target.outputs > 2 else 1,
            "learning_rate": self.lr,
            "lambda_l2": self.l2,
            "max_bin": self._bins(numbers),
            # Splits on one level at a time carry over to shifted rows; groups of levels do not.
            "max_cat_to_onehot": 2**30,
            "feature_pre_filter": False,
            "deterministic": True,
            "force_row_wise": True,
            "seed": seed,
            "num_threads": torch.get_num_threads(),
            "verbosity": -1,
        }

    def _bins(self, numbers: int) -> int:
        return min(max(BINS // (numbers or 1), 255), 1023)

    def _stage(self, number: int, rows: int) -> dict[str, Any]:
        least = min(self.min_leaf, 1 + rows // 20)
        return {
            "num_leaves": self.leaves * 2**number,
            "min_data_in_leaf": max(least, rows // (500 * 4**number)),
            "feature_fraction_bynode": min(self.column_share + 0.2 * number, 1),
        }

    def margins(self, forest: Any, rows: Rows) -> np.ndarray:
        return forest.predict(coded(rows), raw_score=True, num_threads=torch.get_num_threads())

    def write(self, forest: Any, path: Path) -> None:
        path.write_bytes(without_ranges(forest.model_to_string()).encode())

    def read(self, path: Path) -> Any:
        import lightgbm

        return lightgbm.Booster(model_file=path)


class Refining:
    """Moves to the next stage whenever some rounds have lowered the validation loss by enough.

    A noisy table thus keeps coarse trees, and one with much to learn gets fine ones.
    """

    def __init__(self, stages: list[dict[str, Any]], rounds: int) -> None:
        self.stages, self.rounds = stages, rounds
        self.loss = 0.0

    def __call__(self, state: Any) -> None:
        if (state.iteration + 1) % self.rounds:
            return
        before, self.loss = self.loss, state.evaluation_result_list[0][2]
        if self.stages and self.loss < before * (1 - STAGE_GAIN):
            state.model.reset_parameter(self.stages.pop(0))
