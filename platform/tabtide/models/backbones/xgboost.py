"""XGBoost (Chen and Guestrin, 2016), from its makers' package."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tabtide.data.rows import Rows
from tabtide.errors import require
from tabtide.models.backbones.boosting import Boosted, Examples
from tabtide.registry import Count, NonNegative

EXTRA = "xgboost", "xgboost"


@dataclass(kw_only=True)
class XGBoost(Boosted):
    """Boosted trees that send an unknown value down each split's default branch."""

    suffix = "ubj"
    extra = EXTRA

    depth: Count = 6
    l2: NonNegative = 1.0

    def grow(self, train: Examples, validation: Examples, rounds: int, seed: int) -> Any:
        parameters = {
            "objective": self.for_task("reg:squarederror", "binary:logistic", "multi:softprob"),
            "num_class": self.target.outputs if self.target.outputs > 2 else 0,
            "eta": self.lr,
            "max_depth": self.depth,
            "lambda": self.l2,
            "seed": seed,
            "nthread": torch.get_num_threads(),
        }
        forest = require(*EXTRA).train(
            parameters,
            _matrix(*train),
            rounds,
            evals=[(_matrix(*validation), "validation")],
            early_stopping_rounds=self.patience,
            verbose_eval=False,
        )
        return forest[: forest.best_iteration + 1]

    def margins(self, forest: Any, rows: Rows) -> np.ndarray:
        forest.set_param("nthread", torch.get_num_threads())
        return forest.predict(_matrix(rows), output_margin=True)

    def read(self, path: Path) -> Any:
        return require(*EXTRA).Booster(model_file=path)


def _matrix(rows: Rows, labels: np.ndarray | None = None, weights: np.ndarray | None = None) -> Any:
    return require(*EXTRA).DMatrix(
        rows.cells,
        labels,
        weight=weights,
        feature_types=["c" if feature.levels else "q" for feature in rows.schema.features],
        enable_categorical=True,
        nthread=torch.get_num_threads(),
    )
