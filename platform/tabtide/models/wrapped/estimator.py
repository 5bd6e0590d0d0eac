"""The backbone around a user's own estimator."""

import contextlib
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tabtide import storage
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.source import Source
from tabtide.data.target import Target
from tabtide.errors import TabtideError, UnsupportedError, listing
from tabtide.models.backbone import Backbone
from tabtide.models.distributed import DistributedContext
from tabtide.models.wrapped import fingerprint
from tabtide.models.wrapped.inputs import ModelInputs, describe
from tabtide.storage import serialisation

LEAST_PROBABILITY = 1e-8
ADVICE = "If it predicts a quantity, pass task='regression'."


@dataclass(kw_only=True)
class Wrapped(Backbone):
    """A model that was fitted elsewhere. Only tabtide's knowledge of it is saved."""

    trainable: ClassVar[bool] = False
    reads_frame: ClassVar[bool] = True

    @abstractmethod
    def hold(self, estimator: Any) -> None:
        """Predict with this estimator from now on."""

    def wrap(self, estimator: Any, schema: Schema, target: Target, feed: ModelInputs) -> None:
        """Take an estimator for the first time, and see whether it answers as it must."""
        self.schema, self.target, self.feed = schema, target, feed
        self.probes = fingerprint.probes(schema) if self.has_rows else None
        self.hold(estimator)
        self.fingerprint = self._fingerprint(estimator)
        if self.probes is not None:
            feed.takes_empties = self._takes_empties(self.probes)

    def attach(self, estimator: Any) -> None:
        if estimator is None:
            raise TabtideError(
                "This model wraps an estimator, which is not saved with it. "
                "Open it in Python, with tabtide.load(path, estimator=...)."
            )
        refusal = TabtideError(
            f"This {type(estimator).__name__} is not the estimator that the model was saved with: "
            "its fingerprint differs. Bring that one, or wrap this one anew."
        )
        try:
            self.hold(estimator)
            found = self._fingerprint(estimator)
        except TabtideError as error:
            raise refusal from error
        if found.shape != self.fingerprint.shape:
            raise refusal
        if not np.allclose(found, self.fingerprint, rtol=1e-4, atol=1e-4):
            raise refusal

    @property
    def has_rows(self) -> bool:
        """Whether the columns' types and ranges are known."""
        return self.feed.slots[0].dtype is not None

    def _fingerprint(self, estimator: Any) -> np.ndarray:
        if self.probes is not None:
            return self.outputs(fingerprint.as_fills(self.schema, self.probes))
        # With the columns' types unknown, it may take no made-up row at all.
        marks = [fingerprint.fitted_numbers(estimator)]
        with contextlib.suppress(TabtideError):
            marks.append(self.outputs(fingerprint.numeric_rows(self.schema)).ravel())
        return np.concatenate(marks)

    def _takes_empties(self, probes: np.ndarray) -> bool:
        cells, numeric = probes.copy(), np.array([c.kind == "number" for c in self.schema.columns])
        cells[:, self.schema.starts[numeric]] = np.nan
        try:
            outputs = self.outputs(Rows(self.schema, cells, np.tile(~numeric, (len(cells), 1))))
        except TabtideError:
            return False
        return bool(np.isfinite(outputs).all())

    def fit(self, source: Source, seed: int, distributed: DistributedContext) -> None:
        raise UnsupportedError("A wrapped model cannot be trained again.")

    def save(self, folder: Path) -> None:
        storage.write_json(folder / "feed.json", self.feed.model_dump())
        marks = serialisation.pack((self.probes, self.fingerprint))
        (folder / "fingerprint.safetensors").write_bytes(marks)

    def load(self, folder: Path, schema: Schema, target: Target) -> None:
        self.schema, self.target = schema, target
        self.feed = ModelInputs.model_validate(storage.read_json(folder / "feed.json"))
        marks = (folder / "fingerprint.safetensors").read_bytes()
        self.probes, self.fingerprint = serialisation.unpack(marks)

    def _wrong_width(self, width: int) -> TabtideError:
        return TabtideError(
            f"The wrapped model gives {width} numbers a row, not {self.target.outputs}. "
            + (ADVICE if self.target.classes else "")
        )

    def _failure(self, rows: Rows, cause: object) -> TabtideError:
        hint = ""
        if rows.absent_columns and not self.has_rows:
            hint = (
                f" It got empty cells for the absent {listing(rows.absent_columns)}: "
                "wrap it with validation rows, so that they can be filled."
            )
        elif rows.absent_columns:
            hint = (
                " tabtide had filled cells in, to try the model or for absent columns. "
                "It fills free text with an empty string."
            )
        return TabtideError(f"The wrapped model cannot predict these rows: {cause}{hint}")


@dataclass(kw_only=True)
class Estimator(Wrapped):
    """Anything with `predict_proba`, `decision_function` or `predict`, or a plain function."""

    def hold(self, estimator: Any) -> None:
        offers = ["predict_proba", "decision_function"] if self.target.classes else []
        offers += ["predict", "__call__"]
        self.estimator = estimator
        self.call = next((name for name in offers if hasattr(estimator, name)), "")
        if not self.call:
            raise TabtideError(f"A {type(estimator).__name__} has no `predict` to wrap.")

    def outputs(self, rows: Rows) -> np.ndarray:
        table = self.feed(rows)
        try:
            answers = np.asarray(getattr(self.estimator, self.call)(table))
        except Exception as error:  # each library has errors of its own
            raise self._failure(rows, error) from error
        outputs = self._outputs(answers.reshape(len(rows), -1))
        if outputs.shape[1] != self.target.outputs:
            raise self._wrong_width(outputs.shape[1])
        if not np.isfinite(outputs).all():
            raise self._failure(rows, "some of its answers are not finite.")
        return outputs

    def _outputs(self, answers: np.ndarray) -> np.ndarray:
        if quantity := self.target.quantity:
            return (answers.astype(float) - quantity.mean) / quantity.scale
        if self.call == "predict" and hasattr(self.estimator, "classes_"):
            answers = answers == np.asarray(self.estimator.classes_)
        answers, single = answers.astype(float), answers.shape[1] == 1
        if self.call == "decision_function":
            return answers * np.array([-0.5, 0.5]) if single else answers
        if ((answers < 0) | (answers > 1 + 1e-6)).any():
            raise TabtideError(f"The wrapped model's answers are not class probabilities. {ADVICE}")
        p = np.hstack([1 - answers, answers]) if single else answers
        return np.log(p.clip(LEAST_PROBABILITY))

    def features(self, rows: Rows) -> np.ndarray:
        if self.has_rows:
            return rows.dense
        # With no source rows to scale by, each batch is scaled by itself.
        table = pd.DataFrame(self.feed(rows)).rename(columns=str)
        return describe(table).encode(table).dense
