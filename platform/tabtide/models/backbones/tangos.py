"""TANGOS (Jeffares et al., 2023)."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from tabtide.data.rows import Rows
from tabtide.models.backbones.mlp import MLP
from tabtide.models.neural import Network, task_loss
from tabtide.registry import NonNegative

PENALISED_ROWS = 32


@dataclass(kw_only=True)
class TANGOS(MLP):
    """An MLP whose last hidden neurons are led to depend on few inputs, and on different ones."""

    specialisation: NonNegative = 1.0
    orthogonality: NonNegative = 0.1
    neurons: Annotated[int, Field(ge=2)] = 10
    """How many are drawn at each step, to estimate both penalties on."""

    def loss(self, network: Network, rows: Rows, labels: Tensor) -> Tensor:
        x = self.inputs(rows)
        spread, overlap = penalties(network.body, x[:PENALISED_ROWS], self.neurons)
        penalty = self.specialisation * spread + self.orthogonality * overlap
        return task_loss(network(x), labels) + penalty


def penalties(body: nn.Module, x: Tensor, neurons: int) -> tuple[Tensor, Tensor]:
    """The mean size of some neurons' input gradients, and their mean absolute cosine."""
    # With a copy of the rows for each neuron, one backward pass gives all the gradients.
    copies = x.repeat(neurons, 1).requires_grad_()
    hidden = body(copies)
    drawn = torch.randperm(max(hidden.shape[1], neurons), device=x.device)[:neurons]
    chosen = hidden.gather(1, (drawn % hidden.shape[1]).repeat_interleave(len(x))[:, None])
    (gradients,) = torch.autograd.grad(chosen.sum(), copies, create_graph=True)
    directions = F.normalize(gradients.view(neurons, len(x), -1), dim=2, eps=1e-6)
    cosines = torch.einsum("ird,jrd->rij", directions, directions).abs().triu(diagonal=1)
    return gradients.abs().mean(), cosines.mean(dim=0).sum() / (neurons * (neurons - 1) / 2)
