"""TabM (Gorishniy et al., 2025), from its makers' package."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

from tabtide.data.dense import DenseLayout
from tabtide.data.rows import Rows
from tabtide.errors import require
from tabtide.models.neural import Network, Neural, task_loss
from tabtide.registry import Count, Positive, Share

EXTRA = "tabm", "networks"


@dataclass(kw_only=True)
class TabM(Neural):
    """Many MLPs that share most of their weights, each trained on a loss of its own."""

    extra = EXTRA

    lr: Positive = 0.005
    batch_size: Count = 256
    members: Count = 16
    width: Count = 128
    depth: Count = 2
    dropout: Share = 0.0

    def build(self, layout: DenseLayout, outputs: int) -> Network:
        tabm = require(*EXTRA)
        members = tabm.TabM.make(
            n_num_features=layout.width,
            d_out=None,
            k=self.members,
            d_block=self.width,
            n_blocks=self.depth,
            dropout=self.dropout,
        )
        nn.init.zeros_(members.backbone.blocks[0][0].weight[:, layout.flags])
        heads = tabm.LinearEnsemble(self.width, outputs, k=self.members)
        return Network(nn.Sequential(members, nn.Flatten()), Vote(heads, self.members))

    def loss(self, network: Any, rows: Rows, labels: Tensor) -> Tensor:
        each = network.head.each(network.body(self.inputs(rows)))
        losses = task_loss(each.flatten(0, 1), labels.repeat_interleave(self.members))
        return losses.view(-1, self.members).mean(dim=1)

    def features(self, rows: Rows) -> np.ndarray:
        return super().features(rows).reshape(len(rows), self.members, -1).mean(axis=1)


class Vote(nn.Module):
    """The mean of the members' probabilities, or of their numbers."""

    def __init__(self, heads: nn.Module, members: int) -> None:
        super().__init__()
        self.heads, self.members = heads, members

    def each(self, features: Tensor) -> Tensor:
        """Rows by members by outputs."""
        return self.heads(features.unflatten(1, (self.members, -1)))

    def forward(self, features: Tensor) -> Tensor:
        outputs = self.each(features)
        if outputs.shape[2] == 1:
            return outputs.mean(dim=1)
        return outputs.log_softmax(dim=2).logsumexp(dim=1) - math.log(self.members)
