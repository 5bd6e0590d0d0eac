"""The backbone around a user's own estimator."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tabtide.data.columns import Category
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.errors import TabtideError, listing
from tabtide.models.wrapped import libraries
from tabtide.models.wrapped.backbone import (
    REGRESSION_ADVICE,
    PredictionError,
    Wrapped,
    are_probabilities,
    check_width,
    log_probabilities,
)
from tabtide.models.wrapped.containers import Container
from tabtide.models.wrapped.inputs import InputColumn
from tabtide.models.wrapped.schema import describe_column


@dataclass(kw_only=True)
class Estimator(Wrapped):
    """Anything with `predict_proba`, `decision_function` or `predict`, or a plain function."""

    def hold(self, estimator: Any) -> None:
        super().hold(estimator)
        self.returns = libraries.predictor(estimator, bool(self.target.classes)).returns
        self.categories = libraries.FittedCategories(estimator)

    def outputs(self, rows: Rows) -> np.ndarray:
        try:
            return self._predict(rows)
        except PredictionError as error:
            if not self.model_inputs.has_types:
                raise _with_advice(error, rows) from error
            refused = self._refused_cells(rows)
            if not refused.any():
                raise
        return self._predict(rows.masked(refused))

    def answer(self, frame: pd.DataFrame, container: Container) -> np.ndarray:
        return self.answer_table(self.table(frame, container), len(frame))

    def table(self, frame: pd.DataFrame, container: Container) -> Any:
        """The object that the estimator is called with."""
        try:
            return container.convert(self.categories.restore(frame))
        except Exception as error:  # Each library has errors of its own.
            raise PredictionError(error) from error

    def answer_table(self, table: Any, rows: int) -> np.ndarray:
        """Call the estimator on a table in its own container."""
        function = libraries.predictor(self.estimator, bool(self.target.classes)).function
        try:
            answers = np.asarray(function(table)).reshape(rows, -1)
        except Exception as error:  # Each library has errors of its own.
            raise PredictionError(error) from error
        if self.target.classes and self.returns == "predictions":
            answers = self._one_hot_if_labels(answers)
        try:
            answers = answers.astype(float)
        except (TypeError, ValueError):
            examples = listing(pd.unique(answers.ravel()), most=3)
            raise TabtideError(
                f"The wrapped model answers {examples}, which are neither numbers nor the classes "
                "of the labels. Name its classes with classes=[...]."
            ) from None
        check_width(answers.shape[1], self.target)
        if not np.isfinite(answers).all():
            raise PredictionError("some of its answers are not finite.")
        return self._to_outputs(answers)

    def features(self, rows: Rows) -> np.ndarray:
        if self.model_inputs.has_types:
            return rows.dense
        # With no source rows to scale by, each batch is scaled by itself.
        frame = self.model_inputs.frame(rows).rename(columns=str)
        columns = [describe_column(str(name), cells) for name, cells in frame.items()]
        return Rows.encode(Schema(columns=columns), frame).dense

    def _predict(self, rows: Rows) -> np.ndarray:
        return self.answer(self.model_inputs.frame(rows), self.model_inputs.container)

    def _one_hot_if_labels(self, answers: np.ndarray) -> np.ndarray:
        classes = getattr(self.estimator, "classes_", None)
        if classes is None:
            if answers.dtype.kind in "fiub" and len(self.target.classes) == 2:
                return answers
            classes = self.target.classes
        if answers.shape[1] > 1:
            return answers
        one_hot = answers.astype(object) == np.asarray(classes, dtype=object)
        return one_hot if one_hot.any(axis=1).all() else answers

    def _to_outputs(self, answers: np.ndarray) -> np.ndarray:
        quantity = self.target.quantity
        if quantity:
            return (answers - quantity.mean) / quantity.scale
        if self.returns == "logits":
            return answers * np.array([-0.5, 0.5]) if answers.shape[1] == 1 else answers
        if not are_probabilities(answers):
            raise TabtideError(
                f"The wrapped model's answers are not class probabilities. {REGRESSION_ADVICE}"
            )
        return log_probabilities(answers)

    def _refused_cells(self, rows: Rows) -> np.ndarray:
        """Mark the levels that the estimator refuses, in a mask of shape (rows, columns).

        Each categorical column is tried alone, with fills in all the others.
        """
        refused = np.zeros((len(rows), len(self.schema.columns)), dtype=bool)
        written = self.model_inputs.written_columns(rows)
        inputs = {column.name: column for column in self.model_inputs.columns}
        fills_alone = rows[:1].masked(np.ones(len(self.schema.columns), dtype=bool))
        if not self._accepts(fills_alone):
            return refused
        absent = np.zeros_like(refused) if rows.absent is None else rows.absent
        for position, column in enumerate(self.schema.columns):
            if isinstance(column, Category) and column.name in written:
                present = np.flatnonzero(~absent[:, position])
                others = np.arange(len(self.schema.columns)) != position
                refused[present, position] = self._refused_levels(
                    rows[present].masked(others),
                    inputs[column.name],
                    written[column.name].iloc[present],
                )
        return refused

    def _refused_levels(self, rows: Rows, column: InputColumn, cells: pd.Series) -> np.ndarray:
        """Mark the rows whose level in one column is refused, by bisection over its levels."""
        codes, _ = pd.factorize(cells, use_na_sentinel=False)
        _, first_rows = np.unique(codes, return_index=True)
        examples = rows[first_rows]
        refused = np.zeros(len(examples), dtype=bool)
        if not len(examples) or self._accepts(examples):
            return refused[codes]
        if column.vocabulary:
            # This saves two calls for each new level, of which a column of keys has many.
            handed = self.model_inputs.frame(examples)[column.label]
            refused = (handed.notna() & ~handed.isin(column.vocabulary)).to_numpy(copy=True)
        groups = [np.flatnonzero(~refused)]
        while groups:
            group = groups.pop()
            if not len(group) or self._accepts(examples[group]):
                continue
            if len(group) == 1:
                refused[group] = True
            else:
                groups.extend(np.array_split(group, 2))
        return refused[codes]

    def _accepts(self, rows: Rows) -> bool:
        try:
            self._predict(rows)
        except PredictionError:
            return False
        return True


def _with_advice(error: PredictionError, rows: Rows) -> TabtideError:
    absent = (
        f" The absent {listing(rows.absent_columns)} were empty." if rows.absent_columns else ""
    )
    return TabtideError(
        f"{error}{absent} Wrap it with validation rows, so that tabtide can restore its types "
        "and fill the cells that it refuses."
    )
