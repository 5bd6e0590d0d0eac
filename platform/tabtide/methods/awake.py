"""A learner that skips the units of an MLP's first layer that the stream has never fired.

Training leaves most of them dead. A unit that has not fired has had no gradient, so the source
weights still tell whether it fires next: leaving it out changes no output and no step.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabtide.data.rows import Rows
from tabtide.methods.gradient import Learner
from tabtide.methods.stepper import Optimiser
from tabtide.models.backbones.mlp import MLP
from tabtide.models.model import Model

MOST_AWAKE = 0.5
"""Above this share, finding the units that fire costs more than skipping the others saves."""


def new_learner(model: Model, optimiser: Optimiser, lr: float) -> Learner:
    """The fastest learner of all the weights of a model's network."""
    backbone = model.backbone
    if type(backbone) is MLP and backbone.depth > 1:
        return AwakeLearner(model, optimiser, backbone, lr)
    return Learner(model, optimiser, lr=lr)


class AwakeLearner(Learner):
    """Gives the results of a `Learner`, from the first layer's units that are awake."""

    def __init__(self, model: Model, optimiser: Optimiser, source: MLP, lr: float) -> None:
        super().__init__(model, optimiser, lr=lr)
        self.source = source
        self.awake = torch.zeros(source.width, dtype=torch.bool, device=source.device)
        body = [layer for layer in self.network.body if not isinstance(layer, nn.Dropout)]
        self.first, _, self.second, *self.rest = *body, self.network.head

    def _forward(self, rows: Rows, inputs: Tensor) -> Tensor:
        if self.awake.count_nonzero() > MOST_AWAKE * len(self.awake):
            return self.network(inputs)
        self.awake |= rows.memo(("fired", self.source.network), lambda: self._fired(rows))
        units, first, second = self.awake.nonzero()[:, 0], self.first, self.second
        x = F.linear(inputs, first.weight.index_select(0, units), first.bias.index_select(0, units))
        x = F.linear(x.relu_(), second.weight.index_select(1, units), second.bias)
        for layer in self.rest:
            x = layer(x)
        return x

    @torch.no_grad()
    def _fired(self, rows: Rows) -> Tensor:
        """The units that these rows fire under the source weights, which all trials share."""
        body: Any = self.source.network.body
        return body[0](self.inputs(rows)).amax(dim=0) > 0

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"awake": self.awake}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.awake.copy_(state["awake"])
