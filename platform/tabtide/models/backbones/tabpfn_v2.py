"""TabPFN v2 (Hollmann et al., 2025) from its makers' package, and what it shares with v1."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch

from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.source import Source
from tabtide.data.target import Target
from tabtide.errors import UnsupportedError, require
from tabtide.models.backbone import Backbone
from tabtide.models.distributed import DistributedContext
from tabtide.models.neural import CHUNK
from tabtide.registry import Count
from tabtide.storage import serialisation

EXTRA = "tabpfn", "tabpfn"
MAX_CLASSES = 10
HUB = {
    "classifier": ("Prior-Labs/TabPFN-v2-clf", "tabpfn-v2-classifier.ckpt"),
    "regressor": ("Prior-Labs/TabPFN-v2-reg", "tabpfn-v2-regressor.ckpt"),
}

Predictor = Callable[[np.ndarray], np.ndarray]


@dataclass(kw_only=True)
class InContext(Backbone):
    """A pretrained network that reads training rows beside the new ones. The model holds those."""

    probe_rows: ClassVar[int] = 1024
    max_features: ClassVar[int]

    weights: str | None = None
    """The path of the makers' checkpoint."""
    context: Count = 1000
    """The most training rows to keep."""
    members: Count = 4
    """Passes with the features and classes in other orders, which are averaged."""
    masking: bool = True
    """Take a batch's absent columns out of the training rows too, which amounts to retraining."""

    @abstractmethod
    def predictor(self, used: np.ndarray) -> Predictor:
        """From the used features of new rows to outputs, given those of the kept rows."""

    def check(self, source: Source) -> None:
        if source.target.outputs > MAX_CLASSES or len(source.schema.features) > self.max_features:
            raise UnsupportedError(
                f"{type(self).__name__} takes at most {MAX_CLASSES} classes "
                f"and {self.max_features} features."
            )
        self.checkpoint(source.target)

    def fit(self, source: Source, seed: int, distributed: DistributedContext) -> None:
        self.check(source)
        rows, labels = source.train
        order = np.random.default_rng(seed).permutation(len(labels))
        kept = order[: self.context]
        if source.target.classes:  # even the rarest class needs a row
            kept = np.union1d(kept, order[np.unique(labels[order], return_index=True)[1]])
        self.cells, self.labels, self.seed = rows.cells[kept], labels[kept], seed
        self._start(source.schema, source.target)
        self.to(distributed.device)

    def _start(self, schema: Schema, target: Target) -> None:
        self.schema, self.target = schema, target
        self.to("cpu")

    def to(self, device: str) -> None:
        self.device = device
        self._last: tuple[bytes, Predictor] | None = None

    def outputs(self, rows: Rows) -> np.ndarray:
        used = np.ones(rows.cells.shape[1], dtype=bool)
        if self.masking and rows.absent is not None:
            gone = (rows.absent[:, self.schema.owners] & np.isnan(rows.cells)).all(axis=0)
            used = used if gone.all() else ~gone
        if self._last is None or self._last[0] != used.tobytes():
            self._last = (used.tobytes(), self.predictor(used))
        return np.concatenate([self._last[1](part.cells[:, used]) for part in rows.batches(CHUNK)])

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_last": None}

    def checkpoint(self, target: Target) -> Path:
        """The file that `weights` names."""
        if not (path := Path(self.weights or "").expanduser()).is_file():
            raise UnsupportedError(
                f"{type(self).__name__} needs weights=, the path of its makers' checkpoint"
                + (f", and there is none at {path}." if self.weights else ".")
            )
        return path

    def save(self, folder: Path) -> None:
        (folder / "rows.safetensors").write_bytes(
            serialisation.pack((self.cells, self.labels, self.seed))
        )

    def load(self, folder: Path, schema: Schema, target: Target) -> None:
        self.cells, self.labels, self.seed = serialisation.unpack(
            (folder / "rows.safetensors").read_bytes()
        )
        self._start(schema, target)


@dataclass(kw_only=True)
class TabPFNv2(InContext):
    """Attention across both cells and rows. Without `weights`, they come from Hugging Face."""

    max_features: ClassVar[int] = 500
    extra = EXTRA

    context: Count = 10_000

    def predictor(self, used: np.ndarray) -> Predictor:
        tabpfn, classifies = require(*EXTRA), bool(self.target.classes)
        levels = np.array([feature.levels for feature in self.schema.features])[used]
        estimator = (tabpfn.TabPFNClassifier if classifies else tabpfn.TabPFNRegressor)(
            # Given a file, the package makes no connection of its own.
            model_path=self.checkpoint(self.target),
            n_estimators=self.members,
            categorical_features_indices=np.flatnonzero(levels).tolist(),
            ignore_pretraining_limits=True,
            device=self.device,
            # The package would choose bf16 where the hardware has it, and a row's probability
            # would then move with the other rows of its batch.
            inference_precision=torch.float32,
            random_state=self.seed,
        ).fit(self.cells[:, used], self.labels)
        if classifies:
            return lambda cells: np.log(estimator.predict_proba(cells).clip(1e-8))
        return lambda cells: estimator.predict(cells)[:, None]

    def checkpoint(self, target: Target) -> Path:
        require(*EXTRA)
        if self.weights:
            return super().checkpoint(target)
        repository, file = HUB["classifier" if target.classes else "regressor"]
        hub = require("huggingface_hub", "tabpfn")
        try:
            return Path(hub.hf_hub_download(repository, file))
        except OSError as error:
            raise UnsupportedError(
                f"{file} could not be fetched from {repository} ({type(error).__name__}). "
                "Download it, and pass its path as weights=."
            ) from error
