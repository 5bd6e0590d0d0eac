"""The backbone for a model that runs elsewhere, and whose scores are columns of the table."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tabtide import storage
from tabtide.data.columns import Codes, Column
from tabtide.data.files.origin import refusal
from tabtide.data.headers import find_header
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.target import Target
from tabtide.errors import TabtideError, listing
from tabtide.models.wrapped.backbone import (
    External,
    are_probabilities,
    check_width,
    log_probabilities,
)
from tabtide.models.wrapped.schema import unbounded_number

log = logging.getLogger(__name__)

Scores = str | Sequence[str] | Mapping[Any, str]
"""One column, a column for each class in the order of the classes, or the column of each class."""


@dataclass(kw_only=True)
class ScoreColumns(External):
    """Reads a model's answers from the table, and never calls the model."""

    can_rescore: ClassVar[bool] = False

    def set_columns(self, scores: Scores, schema: Schema, target: Target, names: list[str]) -> None:
        """Pair the columns of scores, whose names in the schema are `names`, with the classes."""
        check_width(len(names), target)
        self.schema = schema
        self.target = target
        self.columns = names
        self.scores_first_class = False
        self.weights: np.ndarray | None = None
        codes = _class_codes(scores, names, target)
        if len(names) == 1:
            self.scores_first_class = codes == [0]
        elif codes:
            self.columns = [names[codes.index(code)] for code in range(len(names))]

    def fit_scale(self, rows: Rows, labels: np.ndarray) -> None:
        """Map scores that are not probabilities to logits, by logistic regression (Platt, 1999).

        `weights` gets the shape (columns + 1, classes), with the intercepts in its last row.
        """
        from sklearn.linear_model import LogisticRegression

        values = self._values(rows)
        if not self.target.classes or are_probabilities(values):
            return
        known = ~np.isnan(values).any(axis=1)
        values, labels = values[known], labels[known]
        if len(np.unique(labels)) < len(self.target.classes):
            raise TabtideError(
                f"The scores in {listing(self.columns)} are not probabilities, so the validation "
                "rows need examples of every class to give them a scale."
            )
        mean = values.mean(axis=0)
        scale = values.std() or 1.0
        fitted = LogisticRegression(C=100, max_iter=1000).fit((values - mean) / scale, labels)
        slopes = fitted.coef_.T / scale
        self.weights = np.vstack([slopes, fitted.intercept_ - mean @ slopes])
        if len(self.target.classes) == 2:
            self.weights = self.weights * np.array([-0.5, 0.5])

    def check_cells(self, rows: Rows) -> None:
        """Refuse, as bad cells, a few scores that are not probabilities where those are due."""
        if rows.frame is None or not self.target.classes or self.weights is not None:
            return
        values = self._values(rows)
        if are_probabilities(values):
            return
        failed = (values < 0) | (values > 1)
        # If most are out of range, the scale is at fault, and `outputs` says so.
        if len(rows) == 1 or failed.any(axis=1).mean() <= 0.5:
            position = int(failed.any(axis=0).argmax())
            cells = rows.frame[self.schema.match(rows.frame.columns)[self.columns[position]]]
            raise refusal(cells, failed[:, position], "is not a probability between 0 and 1.")

    def outputs(self, rows: Rows) -> np.ndarray:
        self.check_cells(rows)
        values = self._values(rows)
        outputs = self._to_outputs(values)
        empty = np.isnan(values).any(axis=1)
        if empty.any():
            log.warning(
                "%d of %d rows have no score in %s, and are predicted as the average source row.",
                empty.sum(),
                len(rows),
                listing(self.columns),
            )
            outputs[empty] = np.log(self.target.prior) if self.target.classes else 0.0
        return outputs

    def _values(self, rows: Rows) -> np.ndarray:
        """The scores as written, since masking or repairing a cell cannot call the model again."""
        positions = [self.schema.names.index(name) for name in self.columns]
        if rows.frame is None:
            return rows.cells[:, self.schema.starts[positions]]
        headers = self.schema.match(rows.frame.columns)
        lacking = [name for name in self.columns if name not in headers]
        if lacking:
            raise TabtideError(f"The table lacks the model's scores, {listing(lacking)}.")
        values = []
        for position in positions:
            column = self.schema.columns[position]
            values.append(column.encode(rows.frame[headers[column.name]])[0])
        return np.column_stack(values)

    def _to_outputs(self, values: np.ndarray) -> np.ndarray:
        quantity = self.target.quantity
        if quantity:
            return (values - quantity.mean) / quantity.scale
        if self.weights is not None:
            return values @ self.weights[:-1] + self.weights[-1]
        if not are_probabilities(values):
            raise TabtideError(
                f"The scores in {listing(self.columns)} run from {np.nanmin(values):g} to "
                f"{np.nanmax(values):g}, and probabilities were expected. Scores on another scale "
                "must be wrapped with labelled validation rows on that scale."
            )
        return log_probabilities(1 - values if self.scores_first_class else values)

    def attach(self, estimator: Any) -> None:
        if estimator is not None:
            raise TabtideError(
                "This model reads its scores from the table, and takes no estimator."
            )

    def save(self, folder: Path) -> None:
        description = {
            "columns": self.columns,
            "scores_first_class": self.scores_first_class,
            "weights": None if self.weights is None else self.weights.tolist(),
            "logit_offset": None if self.logit_offset is None else self.logit_offset.tolist(),
        }
        storage.write_json(folder / "scores.json", description)

    def load(self, folder: Path, schema: Schema, target: Target) -> None:
        description = storage.read_json(folder / "scores.json")
        self.schema = schema
        self.target = target
        self.columns = description["columns"]
        self.scores_first_class = description["scores_first_class"]
        self.weights = description["weights"] and np.array(description["weights"])
        self.logit_offset = description["logit_offset"] and np.array(description["logit_offset"])


def names_scores(estimator: Any) -> bool:
    """Whether the first argument of `wrap` names columns, and is not a model."""
    return isinstance(estimator, str | list | tuple | dict)


def describe_table(
    scores: Scores, frame: pd.DataFrame | None, columns: Sequence[Any] | None
) -> tuple[Schema, list[str]]:
    """The schema of the scores and of the other columns to watch, and the names of the scores."""
    if isinstance(scores, str):
        scores = [scores]
    given = list(scores.values() if isinstance(scores, Mapping) else scores)
    if not given or len(set(given)) < len(given):
        raise TabtideError("Name one column of scores, or a different one for each class.")
    if frame is None:
        described: list[Column] = [unbounded_number(str(name)) for name in given]
        return Schema(columns=described), list(map(str, given))

    headers = [find_header(frame, name, "column of scores") for name in given]
    names = list(map(str, headers))
    others = frame.drop(columns=headers)
    if columns is not None:
        others = frame[[find_header(frame, name) for name in columns if name not in given]]
    # Typed columns are always kept, so the schema is never empty.
    table = pd.concat([others, frame[headers]], axis="columns")
    table.attrs = frame.attrs
    schema = Schema.fit(table, types=dict.fromkeys(names, "number"))
    order = list(map(str, frame.columns))
    return Schema(columns=schema.columns, left_out=schema.left_out, order=order), names


def _class_codes(scores: Scores, names: list[str], target: Target) -> list[int]:
    """The class of each column, from the user or from headers such as `p_yes`. Else empty."""
    if not target.classes:
        return []
    if isinstance(scores, Mapping):
        codes = [Codes(target.classes)[name] for name in scores]
        if np.isnan(codes).any() or len(set(codes)) < len(codes):
            raise TabtideError(
                f"The scores are given for {listing(scores)}, "
                f"and the classes are {listing(target.classes)}."
            )
        return list(map(int, codes))
    by_header = [_class_in_header(name, target) for name in names]
    if len(names) > 1 and set(by_header) == set(range(len(names))):
        return by_header
    return []


def _class_in_header(header: str, target: Target) -> int:
    """The code of the longest class name that ends a header, or -1."""
    names = [str(name).casefold() for name in target.classes]
    endings = [name for name in names if header.casefold().endswith(name)]
    return names.index(max(endings, key=len)) if endings else -1
