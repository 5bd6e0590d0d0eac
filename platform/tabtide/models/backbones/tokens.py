"""Dense rows as one token for each feature, which transformers attend over."""

import torch
from torch import Tensor, nn

from tabtide.data.dense import DenseLayout
from tabtide.models.backbones.tabtransformer import CategoryCodes


class Tokens(nn.Module):
    """A number scales a vector of its own, and a category looks one up (Gorishniy et al., 2021)."""

    def __init__(self, layout: DenseLayout, dimension: int) -> None:
        super().__init__()
        self.flags, self.codes = layout.flags, CategoryCodes(layout)
        numbers = len(layout.numbers)
        self.count = numbers + len(layout.categories)
        self.slopes, self.levels, self.biases = (
            nn.Parameter((2 * torch.rand(count, dimension) - 1) / dimension**0.5)
            for count in (numbers, self.codes.count, self.count)
        )
        # What is unknown adds nothing to its token until training shows it unknown values.
        self.unknown = nn.Parameter(torch.zeros(numbers, dimension))
        self.levels.data[self.codes.unknown] = 0

    def forward(self, x: Tensor) -> Tensor:
        values, flags = x[:, : self.flags.start, None], x[:, self.flags, None]
        numbers = values * self.slopes + flags * self.unknown
        categories = nn.functional.embedding(self.codes(x), self.levels)
        return torch.cat([numbers, categories], dim=1) + self.biases
