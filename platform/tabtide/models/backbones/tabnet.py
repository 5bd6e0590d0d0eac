"""TabNet (Arik and Pfister, 2021)."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from tabtide.data.dense import DenseLayout
from tabtide.data.rows import Rows
from tabtide.models.neural import Network, Neural, input_layer, task_loss
from tabtide.registry import Count, NonNegative, Positive

GHOST_ROWS = 128


@dataclass(kw_only=True)
class TabNet(Neural):
    """Steps that each attend to a sparse choice of features, and add to the decision."""

    lr: Positive = 0.02
    width: Count = 16
    """Of the decision and of the attention alike."""
    steps: Count = 3
    relaxation: Annotated[float, Field(ge=1)] = 1.3
    """At 1, a feature can be used in one step only."""
    sparsity: NonNegative = 1e-3
    """The weight of the masks' entropy in the loss."""

    def build(self, layout: DenseLayout, outputs: int) -> Network:
        body = Steps(layout, self.width, self.steps, self.relaxation)
        return Network(body, nn.Linear(self.width, outputs))

    def loss(self, network: Any, rows: Rows, labels: Tensor) -> Tensor:
        decision, entropy = network.body.run(self.inputs(rows))
        return task_loss(network.head(decision), labels) + self.sparsity * entropy


class Steps(nn.Module):
    """The encoder. A mask weighs features, so all the positions of one are chosen together."""

    origins: Tensor

    def __init__(self, layout: DenseLayout, width: int, steps: int, relaxation: float) -> None:
        super().__init__()
        self.relaxation = relaxation
        self.register_buffer("origins", torch.from_numpy(layout.origins), persistent=False)
        features = len(np.unique(layout.origins))
        self.shared = nn.ModuleList([input_layer(layout, 4 * width), _gated(width)])
        self.transformers = nn.ModuleList(Transformer(width) for _ in range(steps + 1))
        self.attentions = nn.ModuleList(
            nn.Sequential(nn.Linear(width, features, bias=False), GhostNorm(features))
            for _ in range(steps)
        )

    def run(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The summed decision, and each row's mean entropy of the masks."""
        first, *later = self.transformers
        _, hint = first(x, self.shared)
        unused, decisions, entropies = x.new_ones(1), [], []
        for attention, transformer in zip(self.attentions, later, strict=True):
            mask = sparsemax(unused * attention(hint))
            unused = unused * (self.relaxation - mask)
            decision, hint = transformer(x * mask.index_select(1, self.origins), self.shared)
            decisions.append(decision.relu())
            entropies.append(-(mask * (mask + 1e-15).log()).sum(dim=1))
        return torch.stack(decisions).sum(dim=0), torch.stack(entropies).mean(dim=0)

    def forward(self, x: Tensor) -> Tensor:
        return self.run(x)[0]


class Transformer(nn.Module):
    """Gated layers, two with weights that all steps share and two of its own."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = nn.ModuleList(_gated(width) for _ in range(2))
        self.norms = nn.ModuleList(GhostNorm(4 * width) for _ in range(4))

    def forward(self, x: Tensor, shared: nn.ModuleList) -> tuple[Tensor, ...]:
        for i, (layer, norm) in enumerate(zip([*shared, *self.own], self.norms, strict=True)):
            gated = F.glu(norm(layer(x)))
            x = (x + gated) * math.sqrt(0.5) if i else gated
        return x.chunk(2, dim=1)


class GhostNorm(nn.BatchNorm1d):
    """Batch normalisation within small parts of a batch."""

    def forward(self, input: Tensor) -> Tensor:
        parts = input.tensor_split(math.ceil(len(input) / GHOST_ROWS) if self.training else 1)
        return torch.cat([nn.BatchNorm1d.forward(self, part) for part in parts])


def _gated(width: int) -> nn.Linear:
    return nn.Linear(2 * width, 4 * width, bias=False)


def sparsemax(z: Tensor) -> Tensor:
    """Each row's nearest point among the probability vectors (Martins and Astudillo, 2016)."""
    ranks = torch.arange(1, z.shape[1] + 1, device=z.device)
    thresholds = (z.sort(dim=1, descending=True).values.cumsum(dim=1) - 1) / ranks
    return (z - thresholds.max(dim=1, keepdim=True).values).relu()
