"""An adapter: a model, a method, and the state that the method has reached on a stream."""

import math
from collections.abc import Collection, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self, get_args

import pandas as pd
import torch

from tabtide import storage
from tabtide.arguments import checked
from tabtide.data.rows import Rows
from tabtide.errors import TabtideError, UnsupportedError, unknown
from tabtide.impute import IMPUTERS
from tabtide.methods import DEFAULT_METHOD, METHODS
from tabtide.methods.method import Context, Objective
from tabtide.models.model import Model
from tabtide.models.output import Output
from tabtide.registry import Choice, Count, Seed
from tabtide.storage import serialisation

MAX_BATCH = 8192
"""A larger batch is taken in equal parts, since some methods compare every pair of rows."""


class Adapter:
    """Predicts batch after batch and learns from each. The model itself never changes."""

    def __init__(
        self,
        model: Model,
        method: Choice = DEFAULT_METHOD,
        objective: Objective = "macro_f1",
        imputer: Choice = "native",
        seed: int = 0,
        rename: Mapping[str, str] | None = None,
        absent: Collection[str] = (),
    ) -> None:
        if not isinstance(model, Model):
            raise TabtideError(
                f"Expected a model, and got a {type(model).__name__}. `tabtide.wrap` makes one of "
                "an estimator, `tabtide.load` opens a saved one, and an adapter has its `model`."
            )
        seed = checked("seed", seed, Seed)
        if objective not in get_args(Objective):
            raise unknown("objective", objective, get_args(Objective))
        self.model, self.objective, self.seed = model, objective, seed
        self.method = METHODS.create(method)
        self.name = METHODS.name(self.method)
        self.intake = model.intake(rename, absent)
        self.imputer = model.imputer(imputer, seed)
        self.rows_seen = 0
        summary = model.summaries.get(f"method/{self.name}")
        if obstacle := self.method.obstacle(model):
            raise UnsupportedError(f"{self.name} cannot adapt this model: {obstacle}.")
        if "summary" in self.method.needs and summary is None:
            raise UnsupportedError(
                f"{self.name} needs a summary of labelled source rows that this model lacks. "
                f"Train it with prepare=[{self.name!r}], or wrap it with validation rows."
            )
        self.method.start(Context(model, objective, seed, summary))

    def __repr__(self) -> str:
        return f"Adapter({self.name} on {self.model!r}, {self.rows_seen:,} rows seen)"

    def step(self, batch: Any, batch_size: int | None = None) -> pd.DataFrame:
        """Predict a batch and learn from it: `prediction` and `p_<class>`, on its index.

        With `batch_size`, the table is taken as a stream of batches of that many rows.
        """
        if batch_size is not None:
            batch_size = checked("batch_size", batch_size, Count)
        frame = self.intake.table(self.model.schema.table(batch))
        rows = self.model.encode(frame)
        attrs = self.intake.review(frame, rows)
        outputs = [self.advance(part) for part in rows.batches(batch_size or len(rows))]
        result = Output.join(outputs).frame(self.model.target, frame.index)
        result.attrs = attrs
        return result

    def declare(
        self, *, rename: Mapping[str, str] | None = None, absent: Collection[str] | None = None
    ) -> None:
        """Replace `rename` or `absent` in mid-stream, keeping all that has been learnt."""
        self.intake = self.model.intake(
            self.intake.rename if rename is None else rename,
            self.intake.absent if absent is None else absent,
        )

    def advance(self, rows: Rows) -> Output:
        """`step`, for rows that are already encoded."""
        if not len(rows):
            return Output(self.model.scores(rows))
        size = math.ceil(len(rows) / math.ceil(len(rows) / MAX_BATCH))
        with torch.enable_grad():  # callers often predict under no_grad
            parts = [self.method.step(self.imputer.fill(part)) for part in rows.batches(size)]
        self.rows_seen += len(rows)
        return Output.join(parts)

    def insights(self) -> dict[str, Any]:
        """What the method has seen of the target so far."""
        filling = self.imputer.insights()
        return self.method.insights() | ({"imputer": filling} if filling else {})

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments, after the model, that start this adapter anew."""
        return {
            "method": METHODS.describe(self.method),
            "objective": self.objective,
            "imputer": IMPUTERS.describe(self.imputer),
            "seed": self.seed,
            "rename": self.intake.rename,
            "absent": self.intake.absent,
        }

    def snapshot(self) -> bytes:
        """The adapter's state: weights, optimiser, prior, random state and position."""
        return serialisation.pack({"rows_seen": self.rows_seen, "method": self.method.state_dict()})

    def restore(self, snapshot: bytes) -> None:
        """Continue from a snapshot of an adapter with the same model and settings."""
        state = serialisation.unpack(snapshot)
        self.rows_seen = state["rows_seen"]
        self.method.load_state_dict(state["method"])

    def save(self, path: str | PathLike[str]) -> None:
        """Save into a folder, with the model, for `tabtide.load`."""
        with storage.saving(Path(path), "adapter") as folder:
            self.write(folder)

    def write(self, folder: Path) -> None:
        """Write the files of the adapter and its model."""
        self.model.write(folder)
        storage.write_json(folder / "adapter.json", self.settings)
        (folder / "state.safetensors").write_bytes(self.snapshot())

    @classmethod
    def read(cls, folder: Path, model: Model) -> Self:
        """Read what `write` wrote, around the model that was read from the same folder."""
        adapter = cls(model, **storage.read_json(folder / "adapter.json"))
        adapter.restore((folder / "state.safetensors").read_bytes())
        return adapter
