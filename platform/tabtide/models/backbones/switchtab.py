"""SwitchTab (Wu et al., 2024)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tabtide.data.dense import DenseLayout
from tabtide.data.rows import Rows
from tabtide.models.backbones.tabtransformer import check_heads
from tabtide.models.backbones.tokens import Tokens
from tabtide.models.neural import Network, Neural, task_loss
from tabtide.registry import Count, NonNegative, Positive, Share

REBUILT_ROWS = 64
"""The rows of each batch that the reconstruction loss is estimated on."""


@dataclass(kw_only=True)
class SwitchTab(Neural):
    """An encoder that also learns to part what rows have in common from what is their own."""

    lr: Positive = 0.003
    batch_size: Count = 256
    dimension: Count = 16
    depth: Count = 3
    heads: Count = 2
    width: Count = 64
    corruption: Share = 0.3
    reconstruction: NonNegative = 1.0
    """The weight of that loss beside the labels'."""

    def __post_init__(self) -> None:
        check_heads(self.dimension, self.heads)

    def build(self, layout: DenseLayout, outputs: int) -> Network:
        tokens, size = Tokens(layout, self.dimension), self.dimension
        blocks = [
            nn.TransformerEncoderLayer(size, self.heads, 2 * size, 0.0, batch_first=True)
            for _ in range(self.depth)
        ]
        mix = nn.Linear(tokens.count * size, self.width)
        body = nn.Sequential(tokens, *blocks, nn.Flatten(), mix, nn.ReLU())
        network = Network(body, nn.Linear(self.width, outputs))
        network.switch = Switch(self.width, layout.width)
        return network

    def loss(self, network: Any, rows: Rows, labels: Tensor) -> Tensor:
        x = self.inputs(rows)
        clean = x[:REBUILT_ROWS]
        codes = network.body(torch.cat([x, self._corrupt(clean, rows.schema.layout)]))
        rebuilding = network.switch(codes[len(x) :], clean)
        return task_loss(network.head(codes[: len(x)]), labels) + self.reconstruction * rebuilding

    def _corrupt(self, x: Tensor, layout: DenseLayout) -> Tensor:
        """Swap a share of the features for those of other rows."""
        shape = (len(x), int(layout.origins.max()) + 1)
        own = torch.arange(len(x))[:, None]
        donors = torch.where(torch.rand(shape) < self.corruption, torch.randint(len(x), shape), own)
        return x.gather(0, donors[:, layout.origins].to(x.device))


class Switch(nn.Module):
    """Rebuilds each row from its salient code, with its own mutual code and with another's."""

    def __init__(self, width: int, inputs: int) -> None:
        super().__init__()
        self.mutual = nn.Sequential(nn.Linear(width, width), nn.Sigmoid())
        self.salient = nn.Sequential(nn.Linear(width, width), nn.Sigmoid())
        self.decoder = nn.Linear(2 * width, inputs)

    def forward(self, codes: Tensor, clean: Tensor) -> Tensor:
        mutual, salient = self.mutual(codes), self.salient(codes)
        recovered, switched = (
            self.decoder(torch.cat([shared, salient], dim=1)) for shared in (mutual, mutual.flip(0))
        )
        return ((recovered - clean) ** 2 + (switched - clean) ** 2).mean()
