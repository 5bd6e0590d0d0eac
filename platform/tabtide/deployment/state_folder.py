"""Carries an adapter from one day's file to the next, and learns from each file once."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from filelock import FileLock

from tabtide import storage
from tabtide.adapter import Adapter
from tabtide.data.rows import Rows
from tabtide.errors import TabtideError
from tabtide.models.distributed import default_device
from tabtide.models.model import Model

_PROBE_ROWS = 64


@dataclass
class Daily:
    """An adapter, the hashes of the tables that it has learnt from, and its state before the last.

    Its folder is a saved adapter, which `tabtide.load` opens too.
    """

    adapter: Adapter
    seen: list[str] = field(default_factory=list)
    before_last: bytes | None = None

    @classmethod
    def resume(cls, folder: Path | None, model: Model, asked: dict[str, Any]) -> Self:
        """Go on from a folder's state, or start with the adapter's arguments in `asked`."""
        if folder is None or not (folder / storage.MANIFEST).exists():
            return cls(Adapter(model, **asked))
        kind, contents = storage.opening(folder)
        if kind != "adapter":
            raise TabtideError(f"{folder} holds a model. The state needs a folder of its own.")
        daily = cls(Adapter.read(contents, Model.read(contents)))
        if (contents / "seen.json").exists():
            daily.seen = storage.read_json(contents / "seen.json")
            daily.before_last = (contents / "before-last.safetensors").read_bytes()
        if not _same(daily.adapter.model, model):
            raise TabtideError(f"{folder} was adapted from another model. Give a new --state.")
        daily.adapter.model.backbone.to(default_device())
        kept = daily.adapter.settings
        for key, value in Adapter(model, **(kept | asked)).settings.items():
            if value != kept[key]:
                raise TabtideError(
                    f"{folder} was adapted with the {key} {kept[key]}, not {value}. "
                    "Leave the option out, or give a new --state."
                )
        return daily

    def admit(self, pieces: Iterable[pd.DataFrame]) -> bool:
        """Get ready to predict a table, and say whether it is new and so should be saved.

        The latest table is met from the state that it first met, so it gets the same predictions.
        """
        content = hashlib.sha256()
        for piece in pieces:
            rows = self.adapter.model.encode(self.adapter.intake.table(piece))
            content.update(np.nan_to_num(rows.cells, nan=np.inf).tobytes())
        if (key := content.hexdigest()) not in self.seen:
            self.seen.append(key)
            self.before_last = self.adapter.snapshot()
            return True
        if key == self.seen[-1] and self.before_last:
            self.adapter.restore(self.before_last)
        return False

    def save(self, folder: Path) -> None:
        """Replace the folder's state, whole or not at all."""
        with storage.saving(folder, "adapter") as contents:
            self.adapter.write(contents)
            storage.write_json(contents / "seen.json", self.seen)
            (contents / "before-last.safetensors").write_bytes(self.before_last or b"")


@contextmanager
def turn(folder: Path | None) -> Iterator[None]:
    """Wait until no other command uses the state, so that neither one's learning is lost."""
    if folder is None:
        yield
    else:
        with FileLock(folder / ".lock"):
            yield


def _same(first: Model, second: Model) -> bool:
    """Whether two models are one, going by their schemas and their scores for made-up rows."""
    if (first.schema.model_dump(), first.target) != (second.schema.model_dump(), second.target):
        return False
    draws = np.random.default_rng(0).random((_PROBE_ROWS, len(first.schema.features)))
    cells = [
        np.floor(draw * f.levels) if f.levels else f.mean + f.scale * (2 * draw - 1)
        for f, draw in zip(first.schema.features, draws.T, strict=True)
    ]
    probe = Rows(first.schema, np.column_stack(cells))
    return np.allclose(first.scores(probe), second.scores(probe), atol=1e-4)
