"""What the backbones around an estimator and around a torch module share."""

import contextlib
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tabtide import storage
from tabtide.data.schema import Schema
from tabtide.data.source import Source
from tabtide.data.target import Target
from tabtide.errors import TabtideError, UnsupportedError
from tabtide.models.backbone import Backbone
from tabtide.models.distributed import DistributedContext
from tabtide.models.wrapped import fingerprint
from tabtide.models.wrapped.containers import Container
from tabtide.models.wrapped.inputs import ModelInputs
from tabtide.models.wrapped.vocabularies import find_vocabularies
from tabtide.storage import serialisation
from tabtide.storage.migrations.wrapped import inputs_from_format_1

LEAST_PROBABILITY = 1e-8
REGRESSION_ADVICE = "If it predicts a quantity, pass task='regression'."
MAX_QUOTED_CHARACTERS = 300


class PredictionError(TabtideError):
    """The wrapped model failed on some rows, or gave answers that are not finite."""

    def __str__(self) -> str:
        # XGBoost appends a C++ stack trace, and other libraries quote whole columns.
        cause = str(self.args[0]).partition("Stack trace")[0].strip()[:MAX_QUOTED_CHARACTERS]
        return f"The wrapped model cannot predict these rows: {cause}"


@dataclass(kw_only=True)
class External(Backbone):
    """A model that was fitted elsewhere."""

    trainable: ClassVar[bool] = False
    reads_frame: ClassVar[bool] = True

    def fit(self, source: Source, seed: int, distributed: DistributedContext) -> None:
        raise UnsupportedError("A wrapped model cannot be trained again.")


@dataclass(kw_only=True)
class Wrapped(External):
    """A user's model that tabtide calls. Only tabtide's description of it is saved."""

    def hold(self, estimator: Any) -> None:
        """Predict with this estimator from now on. Only `self.target` is set yet."""
        self.estimator = estimator

    @abstractmethod
    def answer(self, frame: pd.DataFrame, container: Container) -> np.ndarray:
        """Call the model on its own columns, and return logits or the standardised target."""

    def set_inputs(self, schema: Schema, model_inputs: ModelInputs) -> None:
        """Take the description of the model's columns, and record its fingerprint."""
        self.schema = schema
        self.model_inputs = model_inputs
        self.probes = fingerprint.probes(schema) if model_inputs.has_types else None
        self.prepare()
        try:
            self.fingerprint = self._fingerprint()
        except TabtideError:
            self.probes = None
            self.fingerprint = self._fingerprint()

    def prepare(self) -> None:
        """Finish whatever needs both the estimator and the description of its columns."""
        if any(column.vocabulary_digest for column in self.model_inputs.columns):
            words = {each.digest: each.words for each in find_vocabularies(self.estimator)}
            for column in self.model_inputs.columns:
                column.vocabulary = words.get(column.vocabulary_digest or "", frozenset())

    def attach(self, estimator: Any) -> None:
        if estimator is None:
            raise TabtideError(
                "This model wraps an estimator, which is not saved with it. Name its file with "
                "--estimator FILE, or in Python call tabtide.load(path, estimator=...)."
            )
        refusal = TabtideError(
            f"This {type(estimator).__name__} is not the estimator that the model was saved with: "
            "its fingerprint differs. Bring that one, or wrap this one anew."
        )
        try:
            self.hold(estimator)
            self.prepare()
            found = self._fingerprint()
        except TabtideError as error:
            raise refusal from error
        if found.shape != self.fingerprint.shape:
            raise refusal
        if not np.allclose(found, self.fingerprint, rtol=1e-4, atol=1e-4):
            raise refusal

    def _fingerprint(self) -> np.ndarray:
        if self.probes is not None:
            return self.outputs(fingerprint.as_fills(self.schema, self.probes))
        parts = [fingerprint.checksums(self.estimator)]
        with contextlib.suppress(TabtideError):  # It may take no made-up row at all.
            parts.append(self.outputs(fingerprint.numeric_rows(self.schema)).ravel())
        return np.concatenate(parts)

    def save(self, folder: Path) -> None:
        description = {
            "inputs": self.model_inputs.to_save(),
            "threshold": self.threshold,
            "logit_offset": None if self.logit_offset is None else self.logit_offset.tolist(),
        }
        storage.write_json(folder / "wrapped.json", description)
        packed = serialisation.pack((self.probes, self.fingerprint))
        (folder / "fingerprint.safetensors").write_bytes(packed)

    def load(self, folder: Path, schema: Schema, target: Target) -> None:
        self.schema = schema
        self.target = target
        if (folder / "wrapped.json").exists():
            description = storage.read_json(folder / "wrapped.json")
        else:
            description = {"inputs": inputs_from_format_1(folder, schema.model_dump())}
        self.model_inputs = ModelInputs.model_validate(description["inputs"])
        self.threshold = description.get("threshold")
        if description.get("logit_offset"):
            self.logit_offset = np.array(description["logit_offset"])
        packed = (folder / "fingerprint.safetensors").read_bytes()
        self.probes, self.fingerprint = serialisation.unpack(packed)


def check_width(width: int, target: Target) -> None:
    """Refuse a model that gives another number of outputs than the target needs."""
    if width == target.outputs or (width == 1 and target.outputs == 2):
        return
    advice = f" {REGRESSION_ADVICE}" if target.classes else ""
    raise TabtideError(
        f"The wrapped model gives {width} numbers a row, not {target.outputs}.{advice}"
    )


def log_probabilities(p: np.ndarray) -> np.ndarray:
    """Logits from class probabilities, or from the second class's probability alone."""
    if p.shape[1] == 1:
        p = np.hstack([1 - p, p])
    return np.log(p.clip(LEAST_PROBABILITY))


def are_probabilities(values: np.ndarray) -> bool:
    """Whether no value is outside the range from 0 to 1."""
    return not ((values < 0) | (values > 1 + 1e-6)).any()
