"""What a model or a method says about a batch."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tabtide.data.target import Target
from tabtide.errors import DivergedError


class Output(NamedTuple):
    """Scores for each row, and what the later stages of an adapter add to them."""

    scores: np.ndarray
    """Probabilities, one column per class, or the standardised target in a single column."""
    decisions: np.ndarray | None = None
    """Class codes, where they are not simply the likeliest class."""
    prior: np.ndarray | None = None
    """The method's estimate of the batch's class mix."""
    columns: Mapping[str, np.ndarray] = {}
    """Further columns for the user's table, by name. Each has one value for each row."""
    alerts: Sequence[dict[str, Any]] = ()
    """What the checks found in the batch."""
    trace: Mapping[str, np.ndarray] = {}
    """Arrays by row that a stage wants back, in `Feedback.served`, when a row's label arrives."""

    @property
    def predictions(self) -> np.ndarray:
        """Class codes, or standardised numbers."""
        if self.decisions is not None:
            return self.decisions
        return self.scores.argmax(axis=1) if self.scores.shape[1] > 1 else self.scores[:, 0]

    def with_columns(self, columns: Mapping[str, np.ndarray]) -> "Output":
        """The same output with further columns."""
        return self._replace(columns={**self.columns, **columns})

    def take(self, which: slice | np.ndarray) -> "Output":
        """The output for some of the rows."""
        return self._replace(
            scores=self.scores[which],
            decisions=None if self.decisions is None else self.decisions[which],
            columns={name: values[which] for name, values in self.columns.items()},
            trace={name: values[which] for name, values in self.trace.items()},
        )

    @classmethod
    def join(cls, parts: Sequence["Output"]) -> "Output":
        """The outputs of consecutive batches as one, with the last estimate of the class mix.

        A class that became known on the way has zeros in the earlier batches.
        """
        last = parts[-1]
        if len(parts) == 1:
            return last
        return cls(
            scores=_concatenate([part.scores for part in parts]),
            decisions=np.concatenate([part.predictions for part in parts]),
            prior=last.prior,
            columns=_concatenate_by_name([part.columns for part in parts], parts),
            alerts=[alert for part in parts for alert in part.alerts],
            trace=_concatenate_by_name([part.trace for part in parts], parts),
        )

    def check_finite(self, producer: str) -> None:
        """Refuse scores that are NaN or infinite, and name the model or method that gave them."""
        if not np.isfinite(self.scores).all():
            raise DivergedError(f"The predictions of {producer} are not numbers.")

    def frame(self, target: Target, index: pd.Index | None = None) -> pd.DataFrame:
        """The table that users get: `prediction`, `p_<class>` for each class, and the columns."""
        table = {"prediction": target.decode(self.predictions)}
        for code, name in enumerate(target.classes):
            table[f"p_{name}"] = self.scores[:, code].astype(float)
        return pd.DataFrame({**table, **self.columns}, index=index, copy=False)


def _concatenate(arrays: Sequence[np.ndarray]) -> np.ndarray:
    if arrays[0].ndim > 1:
        width = max(array.shape[-1] for array in arrays)
        arrays = [widen(array, width) for array in arrays]
    return np.concatenate(arrays)


def _concatenate_by_name(
    mappings: Sequence[Mapping[str, np.ndarray]], parts: Sequence[Output]
) -> dict[str, np.ndarray]:
    """Join the arrays that the last part has. A part that lacks one gives zeros."""
    joined = {}
    for name, last in mappings[-1].items():
        arrays = []
        for mapping, part in zip(mappings, parts, strict=True):
            zeros = np.zeros((len(part.scores), *last.shape[1:]), dtype=last.dtype)
            arrays.append(mapping.get(name, zeros))
        joined[name] = _concatenate(arrays)
    return joined


def widen(values: np.ndarray, width: int) -> np.ndarray:
    """Pad the last axis with zeros up to `width`, for the classes that labels have added."""
    missing = width - values.shape[-1]
    if missing <= 0:
        return values
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, missing)])


def softmax(logits: np.ndarray) -> np.ndarray:
    """Probabilities from logits, in double precision."""
    # NumPy reduces a short last axis slowly, so the classes go first.
    by_class = logits.T.astype(float, order="C")
    by_class -= by_class.max(axis=0)
    np.exp(by_class, out=by_class)
    by_class /= by_class.sum(axis=0)
    return by_class.T


def normalise(weights: np.ndarray) -> np.ndarray:
    """Scale the last axis to sum to one."""
    return weights / weights.sum(axis=-1, keepdims=True)
