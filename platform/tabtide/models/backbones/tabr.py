"""TabR (Gorishniy et al., 2024), in its simple configuration, TabR-S."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabtide.data.dense import DenseLayout
from tabtide.data.rows import Rows
from tabtide.data.schema import Schema
from tabtide.data.source import Source
from tabtide.data.target import Target
from tabtide.models.distributed import DistributedContext
from tabtide.models.neural import Network, Neural, input_layer, task_loss
from tabtide.registry import Count, Positive, Share
from tabtide.storage import serialisation

SAME = 1e-3
"""Rows within this squared distance are taken for the same."""


@dataclass(kw_only=True)
class TabR(Neural):
    """A network that attends to the nearest training rows. The model holds those rows."""

    lr: Positive = 0.003
    batch_size: Count = 256
    width: Count = 64
    neighbours: Count = 32
    memory: Count = 8192
    """The most training rows to keep and search."""
    dropout: Share = 0.2
    """On the neighbours' weights."""

    def fit(self, source: Source, seed: int, distributed: DistributedContext) -> None:
        rows, labels = source.train.sample(self.memory, seed)
        self.kept = (torch.tensor(rows.dense), torch.tensor(labels))
        super().fit(source, seed, distributed)

    def build(self, layout: DenseLayout, outputs: int) -> Network:
        body = Retrieval(layout, outputs, self)
        head = nn.Sequential(
            Block(self.width), nn.LayerNorm(self.width), nn.ReLU(), nn.Linear(self.width, outputs)
        )
        return Network(body, head)

    def loss(self, network: Any, rows: Rows, labels: Tensor) -> Tensor:
        return task_loss(network.head(network.body(self.inputs(rows), labels)), labels)

    def save(self, folder: Path) -> None:
        super().save(folder)
        (folder / "rows.safetensors").write_bytes(serialisation.pack(self.kept))

    def load(self, folder: Path, schema: Schema, target: Target) -> None:
        self.kept = serialisation.unpack((folder / "rows.safetensors").read_bytes())
        super().load(folder, schema, target)


class Retrieval(nn.Module):
    """Adds to a row's code its neighbours' labels, each corrected for how far off it lies."""

    rows: Tensor
    labels: Tensor

    def __init__(self, layout: DenseLayout, outputs: int, settings: TabR) -> None:
        super().__init__()
        width, (rows, labels) = settings.width, settings.kept
        self.register_buffer("rows", rows, persistent=False)
        self.register_buffer("labels", labels, persistent=False)
        self.flags, self.outputs = layout.flags, outputs
        self.neighbours = max(min(settings.neighbours, len(rows) - 1), 1)
        self.encoder, self.key = input_layer(layout, width), nn.Linear(width, width)
        self.label = nn.Linear(outputs, width)
        self.gap, self.correction = nn.Linear(width, 2 * width), nn.Linear(2 * width, width, False)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        """With `labels`, these are training rows, and none may find itself."""
        codes = self.encoder(x)
        keys = self.key(codes)
        chosen = self._nearest(keys.detach(), x, labels)
        distinct, places = chosen.unique(return_inverse=True)
        found = self.key(self.encoder(self.rows[distinct]))
        distances = (keys[:, None] - F.embedding(places, found)).square().sum(dim=2)
        weights = self.dropout((-distances).softmax(dim=1))[:, None]
        # Linear layers are applied before the pairing or after the sum, where the rows are few.
        gaps = self.gap(keys)[:, None] - F.embedding(places, found @ self.gap.weight.T)
        votes = self.labels[chosen]
        votes = F.one_hot(votes, self.outputs) if self.outputs > 1 else votes[..., None]
        vote, gap = (weights @ votes.to(x.dtype))[:, 0], (weights @ gaps.relu())[:, 0]
        return codes + self.label(vote) + self.correction(gap)

    @torch.no_grad()
    def _nearest(self, keys: Tensor, x: Tensor, labels: Tensor | None) -> Tensor:
        candidates = self.key(self.encoder(self.rows))
        distances = torch.addmm(candidates.square().sum(dim=1), keys, candidates.T, alpha=-2)
        if labels is not None:
            gaps, own = self._origins(x, labels)
            distances[torch.arange(len(x)), own] += torch.where(gaps < SAME, torch.inf, 0)
        return distances.topk(self.neighbours, largest=False, sorted=False).indices

    def _origins(self, x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The kept row with each row's label that is nearest in the cells that it still has."""
        flags = x[:, self.flags]
        known = torch.cat([1 - flags, torch.zeros_like(flags), x[:, self.flags.stop :]], dim=1)
        gaps = torch.cat([known, -2 * known * x], 1) @ torch.cat([self.rows**2, self.rows], 1).T
        least, own = gaps.masked_fill_(labels[:, None] != self.labels, torch.inf).min(dim=1)
        return least + (known * x**2).sum(dim=1), own


class Block(nn.Module):
    """A residual block of the predictor."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)
