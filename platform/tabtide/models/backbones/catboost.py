"""CatBoost (Prokhorenkova et al., 2018), from its makers' package."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from tabtide.data.rows import Rows
from tabtide.errors import require
from tabtide.models.backbones.boosting import Boosted, Examples, coded
from tabtide.registry import NonNegative

EXTRA = "catboost", "catboost"


@dataclass(kw_only=True)
class CatBoost(Boosted):
    """Boosted symmetric trees, to which an unknown number is smaller than any other."""

    suffix = "cbm"
    extra = EXTRA

    depth: Annotated[int, Field(ge=1, le=16)] = 6
    l2: NonNegative = 3.0

    def grow(self, train: Examples, validation: Examples, rounds: int, seed: int) -> Any:
        parameters = {
            "loss_function": self.for_task("RMSE", "Logloss", "MultiClass"),
            "learning_rate": self.lr,
            "iterations": rounds,
            "depth": self.depth,
            "l2_leaf_reg": self.l2,
            "nan_mode": "Min",
            "random_seed": seed,
            "thread_count": torch.get_num_threads(),
            "allow_writing_files": False,
            "logging_level": "Silent",
        }
        if train.rows.absent is not None:
            # Target statistics would let each masked copy of a row read the others' label.
            parameters["one_hot_max_size"] = 255
            parameters["simple_ctr"] = parameters["combinations_ctr"] = ["Counter"]
        forest = require(*EXTRA).CatBoost(parameters)
        return forest.fit(
            _pool(*train), eval_set=_pool(*validation), early_stopping_rounds=self.patience
        )

    def margins(self, forest: Any, rows: Rows) -> np.ndarray:
        return forest.predict(_pool(rows), "RawFormulaVal", thread_count=torch.get_num_threads())

    def read(self, path: Path) -> Any:
        return require(*EXTRA).CatBoost().load_model(str(path))


def _pool(rows: Rows, labels: np.ndarray | None = None, weights: np.ndarray | None = None) -> Any:
    categories = rows.schema.layout.categories.tolist()
    table = pd.DataFrame(coded(rows)).astype(dict.fromkeys(categories, int))
    return require(*EXTRA).Pool(
        table, labels, categories, weight=weights, thread_count=torch.get_num_threads()
    )
