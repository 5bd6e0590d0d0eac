"""TabTransformer (Huang et al., 2020)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from tabtide.data.dense import DenseLayout
from tabtide.errors import TabtideError
from tabtide.models.neural import Network, Neural
from tabtide.registry import Count, Share


@dataclass(kw_only=True)
class TabTransformer(Neural):
    """Self-attention over the categories' embeddings, then an MLP over them and the numbers."""

    dimension: Count = 16
    depth: Count = 2
    heads: Count = 2
    width: Count = 128
    dropout: Share = 0.0

    def __post_init__(self) -> None:
        check_heads(self.dimension, self.heads)

    def build(self, layout: DenseLayout, outputs: int) -> Network:
        blocks = [
            nn.TransformerEncoderLayer(
                self.dimension, self.heads, 2 * self.dimension, self.dropout, batch_first=True
            )
            for _ in range(self.depth)
        ]
        mix = nn.Linear(layout.flags.stop + len(layout.slots) * self.dimension, self.width)
        nn.init.zeros_(mix.weight[:, layout.flags])
        body = nn.Sequential(
            Contextual(layout, self.dimension, nn.Sequential(*blocks)),
            mix,
            nn.LayerNorm(self.width),
            nn.ReLU(),
            nn.Linear(self.width, self.width),
            nn.ReLU(),
        )
        return Network(body, nn.Linear(self.width, outputs))


def check_heads(dimension: int, heads: int) -> None:
    """Refuse tokens that cannot be shared out among the attention heads."""
    if dimension % heads:
        raise TabtideError("`dimension` must be a multiple of `heads`.")


class CategoryCodes(nn.Module):
    """Reads dense rows' categories as indices into one table, with an unknown level for each."""

    weights: Tensor
    unknown: Tensor

    def __init__(self, layout: DenseLayout) -> None:
        super().__init__()
        self.start, slots = layout.flags.stop, layout.slots
        self.count = int(slots.sum()) + len(slots)
        unknown = np.cumsum(slots + 1) - slots - 1
        weights = np.zeros((slots.sum(), len(slots)), dtype=np.float32)
        for i, first in enumerate(layout.offsets - self.start):
            weights[first : first + slots[i], i] = np.arange(1, slots[i] + 1)
        self.register_buffer("weights", torch.from_numpy(weights), persistent=False)
        self.register_buffer("unknown", torch.from_numpy(unknown), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x[:, self.start :] @ self.weights).long() + self.unknown


class Contextual(nn.Module):
    """Replaces the one-hot block of dense rows with the categories' contextual embeddings."""

    def __init__(self, layout: DenseLayout, dimension: int, encoder: nn.Module) -> None:
        super().__init__()
        self.codes = CategoryCodes(layout)
        self.embedding = nn.Embedding(self.codes.count, dimension)
        self.encoder = encoder

    def forward(self, x: Tensor) -> Tensor:
        if not self.codes.count:
            return x
        tokens = self.encoder(self.embedding(self.codes(x)))
        return torch.cat([x[:, : self.codes.start], tokens.flatten(1)], dim=1)
