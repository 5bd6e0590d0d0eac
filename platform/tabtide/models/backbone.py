"""What every backbone offers."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np

from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.source import Source
from tabtide.data.target import Target
from tabtide.errors import TabtideError, require
from tabtide.models.distributed import DistributedContext


@dataclass(kw_only=True)
class Backbone(ABC):
    """A predictor over encoded rows. Its dataclass fields are its settings."""

    distributed: ClassVar[bool] = False
    """Whether several workers can share the work of `fit`."""
    trainable: ClassVar[bool] = True
    """Whether `fit` can train another like it. A wrapped model cannot."""
    is_network: ClassVar[bool] = False
    """Whether it is a `Neural`, which gradient methods can adapt. Asking imports no torch."""
    reads_frame: ClassVar[bool] = False
    """Whether `outputs` needs `rows.frame`."""
    probe_rows: ClassVar[int] = 16_384
    """Predictions that training may spend on measuring what absent columns cost."""
    extra: ClassVar[tuple[str, str] | None] = None
    """An optional module that it needs, and the extra that installs it."""

    can_rescore: ClassVar[bool] = True
    """Whether changed cells change its outputs. They do not if it reads a column of scores."""

    # These two have no annotation, which keeps them out of the dataclass's settings.
    threshold = cast(float | None, None)
    """A binary classifier's own threshold on the probability of its second class."""
    logit_offset = cast(np.ndarray | None, None)
    """What to add to its logits so that they agree with the class prior of the source."""

    @classmethod
    def check_installed(cls) -> None:
        """Refuse a missing extra, without the cost of importing one that is there."""
        if cls.extra and not find_spec(cls.extra[0]):
            require(*cls.extra)

    def check(self, source: Source) -> None:  # noqa: B027  (most backbones take any task)
        """Raise `UnsupportedError` if `fit` would. A grid asks first, and skips the model."""

    @abstractmethod
    def fit(self, source: Source, seed: int, distributed: DistributedContext) -> None:
        """Learn from the source rows."""

    @abstractmethod
    def outputs(self, rows: Rows) -> np.ndarray:
        """Logits, one column per class, or the standardised target in a single column."""

    def features(self, rows: Rows) -> np.ndarray:
        """The representation in which the backbone sees the rows."""
        return rows.dense

    def gradients(self) -> AbstractContextManager[Any]:
        """A context in which methods can take gradients, though the caller switched them off."""
        return nullcontext()

    def attach(self, estimator: Any) -> None:
        """After `load`, take back the user's own estimator, which only a wrapped model has."""
        if estimator is not None:
            raise TabtideError("This model was trained by tabtide, and takes no estimator=.")

    def to(self, device: str) -> None:  # noqa: B027  (most backbones stay on the CPU)
        """Move to a torch device. A backbone that defines this can use a GPU."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write what `fit` learnt into an empty folder."""

    @abstractmethod
    def load(self, folder: Path, schema: Schema, target: Target) -> None:
        """Read what `save` wrote."""
