"""Adam, AdamW and SGD through torch's functional interface.

Its optimiser classes do the same sums, but import the compiler, which takes a second, and spend
as long on bookkeeping as a small network's step takes.
"""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

Optimiser = Literal["adam", "adamw", "sgd"]
_ADAM = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
_DEFAULTS: dict[Optimiser, dict[str, Any]] = {
    "adam": _ADAM | {"weight_decay": 0},
    "adamw": _ADAM | {"weight_decay": 0.01, "decoupled_weight_decay": True},
    "sgd": {"weight_decay": 0, "dampening": 0, "nesterov": False},
}


class Stepper:
    """Moves weights along their gradients."""

    def __init__(
        self, kind: Optimiser, weights: list[Tensor], lr: float = 1e-3, momentum: float = 0
    ) -> None:
        self.kind, self.weights, self.momentum = kind, weights, momentum
        self.options: dict[str, Any] = {"lr": lr, "fused": True, "maximize": False}
        self.options |= _DEFAULTS[kind]
        self.state: dict[int, list[Tensor]] = {}
        """By a weight's place: SGD's velocity, or Adam's two moments and its count of steps."""

    def zero_grad(self) -> None:
        """Forget the gradients."""
        for weight in self.weights:
            weight.grad = None

    @torch.no_grad()
    def step(self) -> None:
        """Take one step with each weight that has a gradient."""
        moving = [
            (w, w.grad, *self._of(i)) for i, w in enumerate(self.weights) if w.grad is not None
        ]
        weights, grads, *state = (list[Any](column) for column in zip(*moving, strict=True))
        if self.kind == "sgd":
            sgd(weights, grads, state[0], momentum=self.momentum, **self.options)
        else:
            means, squares, counts = state
            adam(weights, grads, means, squares, [], counts, **self.options)

    def _of(self, place: int) -> list[Tensor]:
        if place not in self.state:
            weight = self.weights[place]
            self.state[place] = [torch.zeros_like(weight)]
            if self.kind != "sgd":
                count = weight.new_zeros((), dtype=torch.float32)
                self.state[place] += [torch.zeros_like(weight), count]
        return self.state[place]

    def state_dict(self) -> dict[int, list[Tensor]]:
        return self.state

    def load_state_dict(self, state: dict[int, list[Tensor]]) -> None:
        self.state = {
            place: [part.to(self.weights[place].device, copy=True) for part in parts]
            for place, parts in state.items()
        }
