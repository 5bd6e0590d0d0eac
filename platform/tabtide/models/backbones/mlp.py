"""A multi-layer perceptron."""

from dataclasses import dataclass

from torch import nn

from tabtide.data.dense import DenseLayout
from tabtide.models.neural import Network, Neural, input_layer
from tabtide.registry import Count, Share


@dataclass(kw_only=True)
class MLP(Neural):
    """A multi-layer perceptron over standardised numbers and one-hot categories."""

    width: Count = 256
    depth: Count = 2
    dropout: Share = 0.0

    def build(self, layout: DenseLayout, outputs: int) -> Network:
        layers: list[nn.Module] = []
        for i in range(self.depth):
            layers.append(
                nn.Linear(self.width, self.width) if i else input_layer(layout, self.width)
            )
            layers.append(nn.ReLU(inplace=True))
            if self.dropout:
                layers.append(nn.Dropout(self.dropout))
        return Network(nn.Sequential(*layers), nn.Linear(self.width, outputs))
