"""FT-Transformer (Gorishniy et al., 2021), from its makers' package."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tabtide.data.dense import DenseLayout
from tabtide.errors import require
from tabtide.models.backbones.tabtransformer import check_heads
from tabtide.models.backbones.tokens import Tokens
from tabtide.models.neural import Network, Neural
from tabtide.registry import Count, Positive, Share

EXTRA = "rtdl_revisiting_models", "networks"


@dataclass(kw_only=True)
class FTTransformer(Neural):
    """Self-attention over a token for each feature, read out through one more token."""

    extra = EXTRA

    lr: Positive = 0.003
    batch_size: Count = 256
    dimension: Count = 32
    depth: Count = 2
    heads: Count = 4
    dropout: Share = 0.0

    def __post_init__(self) -> None:
        check_heads(self.dimension, self.heads)

    def build(self, layout: DenseLayout, outputs: int) -> Network:
        blocks = require(*EXTRA).FTTransformerBackbone(
            d_out=None,
            n_blocks=self.depth,
            d_block=self.dimension,
            attention_n_heads=self.heads,
            attention_dropout=self.dropout,
            ffn_d_hidden_multiplier=4 / 3,
            ffn_dropout=self.dropout,
            residual_dropout=0.0,
        )
        body = nn.Sequential(
            Tokens(layout, self.dimension),
            Readout(self.dimension),
            blocks,
            nn.LayerNorm(self.dimension),
            nn.ReLU(),
        )
        return Network(body, nn.Linear(self.dimension, outputs))


class Readout(nn.Module):
    """Puts the [CLS] token before the others."""

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.token = nn.Parameter((2 * torch.rand(dimension) - 1) / dimension**0.5)

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.cat([self.token.expand(len(tokens), 1, -1), tokens], dim=1)
