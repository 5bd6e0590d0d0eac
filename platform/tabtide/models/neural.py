"""Backbones that are torch networks, which gradient methods can adapt."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabtide.data.dense import DenseLayout
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.source import Source
from tabtide.data.target import Target
from tabtide.models.backbone import Backbone
from tabtide.models.distributed import DistributedContext
from tabtide.models.training_loop import Recipe, Trainer, seeded

CHUNK = 2048
"""Rows per forward pass, which bounds memory on large tables."""


class Network(nn.Module):
    """A body from inputs to features, and a head from features to outputs."""

    def __init__(self, body: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.body, self.head = body, head

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x))


@dataclass(kw_only=True)
class Neural(Recipe, Backbone):
    """A network with the recipe that trains it. A subclass only has to build the network."""

    distributed: ClassVar[bool] = True
    is_network: ClassVar[bool] = True

    @abstractmethod
    def build(self, layout: DenseLayout, outputs: int) -> Network:
        """A new network over dense rows."""

    def inputs(self, rows: Rows) -> Tensor:
        """The rows as the network takes them."""
        return torch.from_numpy(rows.dense).to(self.device)

    def loss(self, network: Network, rows: Rows, labels: Tensor) -> Tensor:
        """The training loss of each row."""
        return task_loss(network(self.inputs(rows)), labels)

    def fit(self, source: Source, seed: int, distributed: DistributedContext) -> None:
        with seeded(seed):
            self.network = self.build(source.schema.layout, source.target.outputs)
            self.to(distributed.device)
            Trainer(self.network, self, self.loss, self._score, source, seed, distributed).run()

    def _score(self, network: Network, rows: Rows, labels: Tensor) -> Tensor:
        return task_loss(network(self.inputs(rows)), labels)

    def outputs(self, rows: Rows) -> np.ndarray:
        return self._infer(self.network, rows)

    def features(self, rows: Rows) -> np.ndarray:
        return self._infer(self.network.body, rows)

    def _infer(self, part: Callable[[Tensor], Tensor], rows: Rows) -> np.ndarray:
        with torch.inference_mode():
            chunks = [part(self.inputs(chunk)).cpu().numpy() for chunk in rows.batches(CHUNK)]
        return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)

    def gradients(self) -> AbstractContextManager[Any]:
        # Leaving inference mode also switches gradients on, so this undoes `no_grad` as well.
        return torch.inference_mode(False)

    def to(self, device: str) -> None:
        self.network.to(device)

    @property
    def device(self) -> torch.device:
        """Where the network is."""
        return next(self.network.parameters()).device

    def save(self, folder: Path) -> None:
        safetensors.torch.save_model(self.network, str(folder / "weights.safetensors"))

    def load(self, folder: Path, schema: Schema, target: Target) -> None:
        with seeded(0):
            self.network = self.build(schema.layout, target.outputs).eval()
        safetensors.torch.load_model(self.network, folder / "weights.safetensors")


def task_loss(outputs: Tensor, labels: Tensor) -> Tensor:
    """Each row's cross-entropy, or its squared error if the labels are quantities."""
    if labels.is_floating_point():
        return (outputs[:, 0] - labels.to(outputs.dtype)) ** 2
    return F.cross_entropy(outputs, labels, reduction="none")


def input_layer(layout: DenseLayout, width: int) -> nn.Linear:
    """A first layer on which an unknown number has no effect until training shows it one."""
    layer = nn.Linear(layout.width, width)
    nn.init.zeros_(layer.weight[:, layout.flags])
    return layer
