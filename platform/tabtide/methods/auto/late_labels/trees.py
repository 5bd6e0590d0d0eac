"""The tree expert: LightGBM, boosted from margins that the model already gives."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tabtide.methods.auto.late_labels.margins import is_regression

ROUNDS = 30
MAX_CLASSES = 50
"""Each class costs a tree in every round. With more classes than this, no trees are grown."""
PARAMETERS = {
    "learning_rate": 0.2,
    "num_leaves": 15,
    "lambda_l2": 1.0,
    "feature_fraction": 0.6,
    "max_bin": 63,
    "min_data_in_bin": 1,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,  # so few rows gain nothing from more, and results stay the same everywhere
    "verbosity": -1,
}


@dataclass(frozen=True)
class Trees:
    """Boosted trees whose output is added to the margins."""

    text: str
    """The trees in LightGBM's text format. Empty if there are none."""

    @classmethod
    def fit(
        cls, x: np.ndarray, margins: np.ndarray, labels: np.ndarray, weights: np.ndarray, seed: int
    ) -> Self:
        """Boost from `margins`, under the log loss or the Huber loss."""
        import lightgbm  # a second to import, which an adapter with no labels should not wait for

        if margins.shape[1] > MAX_CLASSES or not _varies(x):
            return cls("")
        objective, start = _objective(margins, labels)
        leaf_rows = int(np.clip(len(x) // 40, 3, 20))
        parameters = PARAMETERS | objective | {"min_data_in_leaf": leaf_rows, "seed": seed % 2**31}
        data = lightgbm.Dataset(x, labels, weight=weights, init_score=start)
        booster = lightgbm.train(parameters, data, ROUNDS, keep_training_booster=True)
        return cls(booster.model_to_string())

    def __call__(self, x: np.ndarray, margins: np.ndarray) -> np.ndarray:
        if not self.text:
            return margins
        change = self._booster.predict(x, raw_score=True, num_threads=1).reshape(len(x), -1)
        corrected = margins.copy()
        # With two classes there is one output, the log odds of the second.
        corrected[:, -change.shape[1] :] += change
        return corrected

    @cached_property
    def _booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.text)


def _varies(x: np.ndarray) -> bool:
    return bool((np.nan_to_num(x) != np.nan_to_num(x[0])).any())


def _objective(margins: np.ndarray, labels: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
    """LightGBM's parameters for the task, and the margins in the form that it starts from."""
    if is_regression(margins):
        threshold = 2 * np.median(np.abs(labels - margins[:, 0])) + 1e-6
        return {"objective": "huber", "alpha": threshold}, margins[:, 0]
    if margins.shape[1] == 2:
        return {"objective": "binary"}, margins[:, 1] - margins[:, 0]
    return {"objective": "multiclass", "num_class": margins.shape[1]}, margins
