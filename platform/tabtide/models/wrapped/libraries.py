"""What differs between libraries: how a model is called, and what it tells about itself.

No library is imported here. A model of one exists only if the user has imported it.
"""

import json
import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from tabtide.data.columns import Codes, scalar
from tabtide.data.target import Problem
from tabtide.errors import TabtideError


class Predictor(NamedTuple):
    """A model's prediction function, and what it returns."""

    function: Callable[[Any], Any]
    returns: Literal["probabilities", "logits", "predictions"]
    """Predictions may be numbers, class labels or probabilities."""


def is_instance(estimator: Any, module: str, name: str) -> bool:
    """`isinstance`, for a class of a library that may not be imported."""
    return module in sys.modules and isinstance(estimator, getattr(sys.modules[module], name))


def is_torch_module(estimator: Any) -> bool:
    """Whether the estimator is a `torch.nn.Module`."""
    return is_instance(estimator, "torch.nn", "Module")


def predictor(estimator: Any, is_classifier: bool) -> Predictor:
    """Choose the function that gives an estimator's most informative answers."""
    if is_instance(estimator, "xgboost", "Booster"):
        return _xgboost_predictor(estimator, is_classifier)
    if is_classifier and hasattr(estimator, "predict_proba"):
        return Predictor(estimator.predict_proba, "probabilities")
    if is_classifier and is_instance(estimator, "catboost", "CatBoost"):
        return Predictor(lambda table: estimator.predict(table, "Probability"), "probabilities")
    if is_classifier and hasattr(estimator, "decision_function"):
        _refuse_pairwise_decisions(estimator)
        return Predictor(estimator.decision_function, "logits")
    function = getattr(estimator, "predict", estimator)
    if not callable(function):
        raise TabtideError(f"A {type(estimator).__name__} has no `predict` to wrap.")
    return Predictor(function, "predictions")


def final_estimator(estimator: Any) -> Any:
    """The model inside pipelines, searches and threshold classifiers."""
    if getattr(estimator, "steps", None) and hasattr(estimator, "named_steps"):
        return final_estimator(estimator.steps[-1][1])
    if hasattr(estimator, "best_estimator_"):
        return final_estimator(estimator.best_estimator_)
    if hasattr(estimator, "response_method") and hasattr(estimator, "estimator"):
        return final_estimator(getattr(estimator, "estimator_", estimator.estimator))
    return estimator


def column_names(estimator: Any) -> list[str] | None:
    """The names of the columns that an estimator was fitted on, if it had named ones."""
    for attribute in ("feature_names_in_", "feature_names_", "feature_names", "feature_name"):
        found = getattr(estimator, attribute, None)
        if found is not None:
            names = [str(name) for name in (found() if callable(found) else found)]
            # LightGBM and CatBoost make names up for the columns of a matrix.
            made_up = all(name in (str(i), f"Column_{i}") for i, name in enumerate(names))
            return None if made_up else names
    return None


def column_count(estimator: Any) -> int | None:
    """How many columns an estimator reads. For a torch module, its first layer is a guess."""
    if is_torch_module(estimator):
        layers = (layer for layer in estimator.modules() if hasattr(layer, "in_features"))
        return next((layer.in_features for layer in layers), None)
    if is_instance(estimator, "lightgbm", "Booster"):
        return estimator.num_feature()
    if is_instance(estimator, "xgboost", "Booster"):
        return estimator.num_features()
    if is_instance(estimator, "catboost", "CatBoost"):
        return len(estimator.feature_names_)
    return getattr(estimator, "n_features_in_", None) or None


def declared_problem(estimator: Any) -> Problem | None:
    """Whether a native booster classifies, according to the objective that it was trained for."""
    if is_instance(estimator, "lightgbm", "Booster"):
        objective = str(estimator.params.get("objective", "regression"))
    elif is_instance(estimator, "xgboost", "Booster"):
        objective = xgboost_objective(estimator)["name"]
    else:
        return None
    if objective.startswith(("binary", "multi", "softmax", "ova", "ovr")):
        return "classification"
    if objective in ("reg:logistic", "cross_entropy", "xentropy", "custom", "none"):
        return None
    return "regression"


def xgboost_objective(booster: Any) -> dict[str, Any]:
    """The name and the parameters of an XGBoost booster's objective."""
    return json.loads(booster.save_config())["learner"]["objective"]


class FittedCategories:
    """Gives LightGBM and XGBoost their categorical columns in the dtypes that they stored.

    A level that they were not fitted on becomes an empty cell.
    """

    def __init__(self, estimator: Any) -> None:
        self.positions: list[int] = []
        levels: list[list[Any]] = []
        booster = estimator
        if is_instance(estimator, "lightgbm", "LGBMModel"):
            booster = estimator.booster_
        elif is_instance(estimator, "xgboost", "XGBModel"):
            booster = estimator.get_booster()
        if is_instance(booster, "lightgbm", "Booster"):
            levels = booster.pandas_categorical or []
            parameters = booster.params
            positions = parameters.get("categorical_column", parameters.get("categorical_feature"))
            self.positions = positions if isinstance(positions, list) else []
        elif is_instance(booster, "xgboost", "Booster"):
            for position, array in enumerate(_xgboost_categories(booster)):
                if array is not None:
                    self.positions.append(position)
                    levels.append(array.to_pylist())
        self.dtypes = [pd.CategoricalDtype(each) for each in levels]
        self.codes = [Codes([scalar(level) for level in each]) for each in levels]

    def restore(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the table with its categorical columns converted."""
        if not self.dtypes:
            return frame
        positions = self.positions
        if len(positions) != len(self.dtypes):
            # LightGBM stores the levels of ordered categories too, without their positions.
            positions = [i for i, dtype in enumerate(frame.dtypes) if dtype.kind == "O"]
        if len(positions) != len(self.dtypes):
            return frame
        frame = frame.copy(deep=False)
        for position, dtype, codes in zip(positions, self.dtypes, self.codes, strict=True):
            cells = frame.iloc[:, position]
            if dtype.categories.equals(getattr(cells.dtype, "categories", None)):
                continue
            found = codes.of(cells)
            found[np.isnan(found) | cells.isna().to_numpy()] = -1
            frame.isetitem(position, pd.Categorical.from_codes(found.astype(int), dtype=dtype))
        return frame


def _xgboost_categories(booster: Any) -> list[Any]:
    """XGBoost stores its categories from version 3.1 on."""
    if not hasattr(booster, "get_categories") or "c" not in (booster.feature_types or ()):
        return []
    categories = booster.get_categories(export_to_arrow=True)
    return [] if categories.empty() else [array for _, array in categories.to_arrow()]


def _xgboost_predictor(booster: Any, is_classifier: bool) -> Predictor:
    # These two objectives predict a class or a margin, though they are fitted to logits.
    objective = xgboost_objective(booster)["name"]
    use_logits = is_classifier and objective in ("multi:softmax", "binary:logitraw")

    def predict(table: Any) -> np.ndarray:
        matrix = sys.modules["xgboost"].DMatrix(table, enable_categorical=True)
        return booster.predict(matrix, output_margin=use_logits)

    return Predictor(predict, "logits" if use_logits else "predictions")


def _refuse_pairwise_decisions(estimator: Any) -> None:
    final = final_estimator(estimator)
    if getattr(final, "decision_function_shape", None) == "ovo" and len(final.classes_) > 2:
        raise TabtideError(
            "This classifier scores pairs of classes, not classes. Set its "
            "decision_function_shape to 'ovr', which needs no new fit, and wrap it again."
        )
