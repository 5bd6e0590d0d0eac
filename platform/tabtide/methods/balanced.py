"""A control: a source model that was trained with equal weight on each class."""

import dataclasses
import io
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import numpy as np

from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.methods.method import Context, Method
from tabtide.models.distributed import DistributedContext
from tabtide.models.model import Model
from tabtide.models.output import Output


@dataclass(kw_only=True)
class Balanced(Method):
    """Predict with the backbone trained again on balanced classes. It does not adapt."""

    needs = ("classes", "training", "summary")
    costly = True

    @classmethod
    def obstacle(cls, model: Model) -> str | None:
        weighs = hasattr(model.backbone, "balanced")
        return super().obstacle(model) or (None if weighs else "its backbone cannot weight classes")

    @classmethod
    def prepare(cls, model: Model, source: Source, seed: int) -> np.ndarray:
        """The files of the balanced backbone, as the bytes of an archive."""
        backbone, content = _untrained(model.backbone), io.BytesIO()
        backbone.fit(source, seed, DistributedContext(device=_device(model)))
        with TemporaryDirectory() as folder, ZipFile(content, "w") as archive:
            backbone.save(Path(folder))
            for path in sorted(Path(folder).rglob("*")):
                archive.write(path, path.relative_to(folder))
        return np.frombuffer(content.getvalue(), dtype=np.uint8)

    def start(self, context: Context) -> None:
        model, backbone = context.model, _untrained(context.model.backbone)
        with TemporaryDirectory() as folder, ZipFile(io.BytesIO(context.summary)) as archive:
            archive.extractall(folder)
            backbone.load(Path(folder), model.schema, model.target)
        backbone.to(_device(model))
        self.model = Model(model.schema, model.target, backbone)

    def step(self, rows: Rows) -> Output:
        return Output(self.model.scores(rows))


def _untrained(backbone: Any) -> Any:
    return dataclasses.replace(backbone, balanced=True)


def _device(model: Model) -> str:
    return str(getattr(model.backbone, "device", "cpu"))
