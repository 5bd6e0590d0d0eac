"""What the methods that take gradient steps have in common."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from tabtide.data.rows import Rows
from tabtide.errors import TabtideError, UnsupportedError
from tabtide.methods.method import Context, Method, Need, Optimiser, Timing
from tabtide.models.model import Model
from tabtide.models.neural import Neural
from tabtide.models.output import Output, softmax
from tabtide.registry import Count, Positive, Share

_NORMALISERS = (_BatchNorm, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)
_OPTIMISERS: dict[Optimiser, Callable[..., torch.optim.Optimizer]] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "sgd": torch.optim.SGD,
}
MAX_GRADIENT = 20.0
"""A longer gradient is cut to this, so that one extreme cell cannot ruin the weights."""


class Learner:
    """A copy of a model's network, with dropout off, and an optimiser for some of its weights."""

    def __init__(
        self,
        model: Model,
        optimiser: Optimiser,
        choose: Callable[[Any], Iterable[nn.Parameter]] = nn.Module.parameters,
        network: nn.Module | None = None,
        **settings: Any,
    ) -> None:
        backbone = cast(Neural, model.backbone)
        original = backbone.network if network is None else network
        self.inputs = backbone.inputs
        self.network: Any = copy.deepcopy(original).eval().requires_grad_(False)
        self.weights = [weight.requires_grad_() for weight in choose(self.network)]
        self.origin = [weight.detach().clone() for weight in self.weights]
        self.optimiser = _OPTIMISERS[optimiser](self.weights, fused=True, **settings)

    def logits(self, rows: Rows, chosen: np.ndarray | None = None) -> Tensor:
        """The network's outputs on the rows, or on those in a mask, to take a gradient of."""
        inputs = self.inputs(rows)
        if chosen is not None:
            inputs = inputs.index_select(0, torch.from_numpy(chosen.nonzero()[0]).to(inputs.device))
        return self.network(inputs)

    def logits_of_inputs(self, inputs: np.ndarray) -> Tensor:
        """The network's outputs on inputs that were kept from earlier batches."""
        return self.network(torch.from_numpy(inputs).to(self.weights[0].device))

    @torch.inference_mode()
    def scores(self, rows: Rows) -> np.ndarray:
        """The network's class probabilities."""
        return softmax(self.logits(rows).cpu().numpy())

    @torch.inference_mode()
    def scores_and_features(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The network's class probabilities, and the output of its body."""
        features = self.network.body(self.inputs(rows))
        return softmax(self.network.head(features).cpu().numpy()), features.cpu().numpy()

    def backward(self, loss: Tensor) -> Tensor:
        """Give the weights the gradient of a loss, and return its norm."""
        self.optimiser.zero_grad()
        loss.backward()
        return nn.utils.get_total_norm([w.grad for w in self.weights if w.grad is not None])

    def descend(self, loss: Tensor) -> None:
        """Take one step down a loss."""
        self.update(self.backward(loss))

    def update(self, norm: Tensor) -> bool:
        """Step along the gradient, which has this norm, unless it is not finite."""
        size = norm.item()
        if not math.isfinite(size):
            return False
        if size > MAX_GRADIENT:
            nn.utils.clip_grads_with_norm_(self.weights, MAX_GRADIENT, norm)
        self.optimiser.step()
        return True

    @torch.no_grad()
    def assign(self, values: list[Tensor]) -> None:
        """Set the weights."""
        for weight, value in zip(self.weights, values, strict=True):
            weight.copy_(value)

    def reset(self) -> None:
        """Go back to the source weights and to an optimiser that has seen nothing."""
        self.assign(self.origin)
        self.optimiser.state.clear()

    def state_dict(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "optimiser": self.optimiser.state_dict()["state"],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state["optimiser"]})


@dataclass(kw_only=True)
class Descent(Method):
    """A method that takes steps on each batch. A subclass only has to say what one step is."""

    needs: ClassVar[tuple[Need, ...]] = ("classes", "network")
    state: ClassVar[tuple[str, ...]] = ("learner",)

    lr: Positive = 3e-5
    optimiser: Optimiser = "adam"
    momentum: Share = 0.9
    """For `sgd`."""
    weights: Literal["all", "normalisation"] = "all"
    steps: Count = 1
    episodic: bool = False
    """Start every batch from the source model."""
    predict: Timing = "after"
    """Before or after the batch's last step."""

    def __post_init__(self) -> None:
        if self.episodic and self.steps == 1 and self.predict == "before":
            raise TabtideError(
                "An episodic method that predicts before its only step never adapts. "
                "Use predict='after', or more steps."
            )

    @property
    def predicts(self) -> Timing:
        return self.predict if self.steps == 1 else "after"

    def start(self, context: Context) -> None:
        super().start(context)
        extra = {"momentum": self.momentum} if self.optimiser == "sgd" else {}
        network = self._network(context)
        self.learner = Learner(
            self.model, self.optimiser, self._choose, network, lr=self.lr, **extra
        )

    def step(self, rows: Rows) -> Output:
        if self.episodic:
            self._reset()
        for _ in range(self.steps - 1):
            self._learn(rows)
        if self.predict == "after":
            self._learn(rows)
            return Output(self.learner.scores(rows))
        scores = self.learner.scores(rows)
        self._learn(rows)
        return Output(scores)

    def infer(self, rows: Rows) -> Output:
        if self.episodic:  # it keeps nothing between batches, and adapts to each one alone
            return super().infer(rows)
        return Output(self.learner.scores(rows))

    def _reset(self) -> None:
        """Forget every batch so far."""
        self.learner.reset()

    def _network(self, context: Context) -> nn.Module | None:
        """The network to adapt, if it is not the model's own."""
        return None

    def _choose(self, network: Any) -> Iterable[nn.Parameter]:
        """The weights to adapt."""
        return network.parameters() if self.weights == "all" else _normalisation(network)

    @abstractmethod
    def _learn(self, rows: Rows) -> None:
        """Take one step on a batch."""


@dataclass(kw_only=True)
class Filtered(Descent):
    """A method that learns only from the rows of low entropy."""

    margin: Positive = 0.4
    """A row is reliable if its entropy is below this share of ln K."""
    min_share: Share = 0.1
    """The margin widens to admit this share of a batch: a weak model has no row within it."""

    def _limit(self, entropies: Tensor) -> float:
        """The entropy below which the rows of this batch are reliable."""
        rank = min(int(self.min_share * len(entropies)), len(entropies) - 1)
        widened = entropies.detach().kthvalue(rank + 1).values.item() if rank else 0.0
        return max(self.margin * math.log(len(self.model.classes)), widened)


def _normalisation(network: nn.Module) -> list[nn.Parameter]:
    """The scales and shifts of the normalisation layers, which now use each batch's statistics."""
    layers = [layer for layer in network.modules() if isinstance(layer, _NORMALISERS)]
    for layer in layers:
        if isinstance(layer, _BatchNorm):
            layer.track_running_stats = False
            layer.register_forward_pre_hook(_use_batch_statistics)
    if weights := [weight for layer in layers for weight in layer.parameters()]:
        return weights
    raise UnsupportedError("The network has no normalisation layer to adapt. Use weights='all'.")


def _use_batch_statistics(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    layer.train(len(inputs[0]) > 1)  # one row has none, and gets the source's


def entropy(logits: Tensor) -> Tensor:
    """Each row's entropy, in nats."""
    log_p = logits.log_softmax(dim=1)
    return -(log_p.exp() * log_p).sum(dim=1)


def top_two_gap(p: Tensor) -> Tensor:
    """How far each row's likeliest class is ahead of the next."""
    top = p.topk(2, dim=-1).values
    return top[..., 0] - top[..., 1]
