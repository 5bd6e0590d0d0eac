"""scikit-learn estimators that train a model and adapt it to the rows that they predict."""

from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from tabtide import api
from tabtide.adapter import Adapter
from tabtide.data.files.reading import as_frame
from tabtide.data.target import Problem
from tabtide.decisions.objectives import Objective
from tabtide.errors import TabtideError
from tabtide.methods import DEFAULT_METHOD
from tabtide.models import DEFAULT_BACKBONE
from tabtide.registry import Choice

_TARGET = "tabtide target"


class _Adaptive(BaseEstimator):
    """`predict` adapts to the rows that it is given and then forgets them; `adapt` remembers.

    Args:
        backbone: A name from `tabtide list`, or a dict of `name` and settings.
        method: Likewise. "source" does not adapt.
        objective: What the classes are chosen for. By default, the method's own objective.
        imputer: How absent columns are filled.
        random_state: Fixes the validation rows, the training and the method's draws.
        device: Where a network trains and predicts. By default, a GPU if one works.
    """

    def __init__(
        self,
        backbone: Choice = DEFAULT_BACKBONE,
        method: Choice = DEFAULT_METHOD,
        objective: Objective | None = None,
        imputer: Choice = "native",
        random_state: int | None = 0,
        device: str | None = None,
    ) -> None:
        self.backbone = backbone
        self.method = method
        self.objective = objective
        self.imputer = imputer
        self.random_state = random_state
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.string = inputs.categorical = inputs.sparse = True
        return tags

    def adapt(self, X: Any) -> Self:
        """Learn from unlabelled rows, and start later calls from there."""
        adapter = self._adapter()
        adapter.step(self._table(X))
        self.state_ = adapter.snapshot()
        return self

    def _fit(self, X: Any, labels: np.ndarray, task: Problem) -> None:
        frame = _frame(X)
        check_consistent_length(frame, labels)
        validate_data(self, frame, skip_check_array=True)
        method = self.method if isinstance(self.method, str) else self.method["name"]
        self.columns_ = frame.columns
        self.state_ = b""
        self.model_ = api.train(
            frame.assign(**{_TARGET: labels}),
            _TARGET,
            self.backbone,
            self.random_state or 0,
            task=task,
            prepare=[method],
            device=self.device,
        )
        self._adapter()  # A method that does not suit the model is refused now.

    def _adapter(self) -> Adapter:
        check_is_fitted(self)
        seed = self.random_state or 0
        adapter = Adapter(self.model_, self.method, self.objective, self.imputer, seed)
        if self.state_:
            adapter.restore(self.state_)
        return adapter

    def _table(self, X: Any) -> pd.DataFrame:
        """Named columns may be absent; those of a matrix are known by position alone."""
        frame = _frame(X)
        if hasattr(X, "columns") and hasattr(self, "feature_names_in_"):
            return frame
        if frame.shape[1] != self.n_features_in_:
            raise TabtideError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return frame.set_axis(self.columns_, axis="columns")

    def _step(self, X: Any) -> pd.DataFrame:
        return self._adapter().step(self._table(X))


class TabtideClassifier(ClassifierMixin, _Adaptive):
    """A classifier that adapts to the rows it predicts. `model_` is its tabtide model."""

    def fit(self, X: Any, y: Any) -> Self:
        """Train on raw columns: text, dates and empty cells need no preparation."""
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        self._fit(X, y, "classification")
        self.classes_ = np.array(self.model_.classes, dtype=y.dtype)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The classes that serve the objective, which need not be the likeliest."""
        return self._step(X)["prediction"].to_numpy().astype(self.classes_.dtype)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities in the order of `classes_`."""
        return self._step(X).drop(columns="prediction").to_numpy(copy=True)


class TabtideRegressor(RegressorMixin, _Adaptive):
    """A regressor that does without absent columns. `model_` is its tabtide model."""

    def fit(self, X: Any, y: Any) -> Self:
        """Train on raw columns: text, dates and empty cells need no preparation."""
        labels = check_array(column_or_1d(y, warn=True), ensure_2d=False, input_name="y")
        self._fit(X, labels, "regression")
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The expected target of each row."""
        return self._step(X)["prediction"].to_numpy(copy=True)


def _frame(X: Any) -> pd.DataFrame:
    if hasattr(X, "columns"):
        return as_frame(X)
    matrix = X.toarray() if scipy.sparse.issparse(X) else X
    return as_frame(check_array(matrix, dtype=None, ensure_all_finite=False))
