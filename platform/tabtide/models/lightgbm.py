"""LightGBM (Ke et al., 2017), from its makers' package."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from tabtide.data.rows import Rows
from tabtide.models.boosting import Boosted, Examples, coded
from tabtide.registry import Count, NonNegative

_REPEATABLE = {"deterministic": True, "force_row_wise": True}


@dataclass(kw_only=True)
class LightGBM(Boosted):
    """Boosted trees that grow leaf by leaf."""

    suffix = "txt"

    leaves: Annotated[int, Field(ge=2)] = 31
    min_leaf: Count = 20
    """The fewest rows in a leaf. A small table gets a twentieth of its rows instead."""
    l2: NonNegative = 5.0
    column_share: Annotated[float, Field(gt=0, le=1)] = 0.6
    """The share of the columns among which each split chooses."""

    def grow(self, train: Examples, validation: Examples, seed: int) -> Any:
        import lightgbm  # a second to import, which listing the backbones should not wait for

        categories = train.rows.schema.layout.categories.tolist()
        sets = [
            lightgbm.Dataset(coded(rows), labels, weight=weights, categorical_feature=categories)
            for rows, labels, weights in (train, validation)
        ]
        stop = lightgbm.early_stopping(self.patience, verbose=False)
        parameters = self._parameters(len(train.labels), seed)
        return lightgbm.train(parameters, sets[0], self.rounds, sets[1:], callbacks=[stop])

    def _parameters(self, rows: int, seed: int) -> dict[str, Any]:
        return _REPEATABLE | {
            "objective": self.for_task("regression", "binary", "multiclass"),
            "num_class": self.target.outputs if self.target.outputs > 2 else 1,
            "learning_rate": self.lr,
            "num_leaves": self.leaves,
            "min_data_in_leaf": min(self.min_leaf, 1 + rows // 20),
            "lambda_l2": self.l2,
            "feature_fraction_bynode": self.column_share,
            # Splits on one level at a time carry over to shifted rows; groups of levels do not.
            "max_cat_to_onehot": 2**30,
            "seed": seed,
            "num_threads": torch.get_num_threads(),
            "verbosity": -1,
        }

    def margins(self, forest: Any, rows: Rows) -> np.ndarray:
        return forest.predict(coded(rows), raw_score=True, num_threads=torch.get_num_threads())

    def read(self, path: Path) -> Any:
        import lightgbm

        return lightgbm.Booster(model_file=path)
