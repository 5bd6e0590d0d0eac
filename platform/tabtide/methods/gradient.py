"""What the methods that take gradient steps have in common."""

import copy
from collections.abc import Callable
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn

from tabtide.models.model import Model
from tabtide.models.neural import Neural

Optimiser = Literal["adam", "adamw", "sgd"]
_OPTIMISERS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}


class Learner:
    """A copy of a model's network, with dropout off, and an optimiser for some of its weights."""

    def __init__(
        self,
        model: Model,
        optimiser: Optimiser,
        choose: Callable[[nn.Module], Any] = nn.Module.parameters,
        **settings: Any,
    ) -> None:
        backbone = cast(Neural, model.backbone)
        self.inputs = backbone.inputs
        self.network = copy.deepcopy(backbone.network).eval().requires_grad_(False)
        self.weights = [weight.requires_grad_() for weight in choose(self.network)]
        self.optimiser = _OPTIMISERS[optimiser](self.weights, fused=True, **settings)

    def descend(self, loss: Tensor) -> None:
        """Take one step, unless a loss that is not finite would ruin the weights."""
        if loss.isfinite():
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()

    def state_dict(self) -> dict[str, Any]:
        return {"network": self.network.state_dict(), "optimiser": self.optimiser.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.optimiser.load_state_dict(state["optimiser"])


def entropy(logits: Tensor) -> Tensor:
    """Each row's entropy, in nats."""
    log_p = logits.log_softmax(dim=1)
    return -(log_p.exp() * log_p).sum(dim=1)
