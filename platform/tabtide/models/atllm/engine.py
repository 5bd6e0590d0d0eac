"""What turns losses into steps of the optimiser, for a single worker."""

import gc
from typing import Any

import torch
from torch import Tensor

from tabtide.models.atllm.prefix_tree import PrefixTree
from tabtide.models.atllm.pretrained import Base
from tabtide.models.atllm.settings import FineTuning, learnt
from tabtide.models.distributed import DistributedContext

BETAS = (0.9, 0.95)
MAX_GRADIENT_NORM = 1.0
OPTIMISER_BYTES = 16
"""For each weight that is learnt: itself, its gradient and Adam's two moments, in fp32."""


class Engine:
    """A network and its optimiser, in plain torch."""

    optimizer: Any

    def __init__(self, base: Base, recipe: FineTuning, distributed: DistributedContext) -> None:
        self.recipe, self.distributed, self.dtype = (
            recipe,
            distributed,
            recipe.dtype(distributed.device),
        )
        self.network = self._build(base)

    def _build(self, base: Base) -> Any:
        lora = self.recipe.lora_rank
        base.check_fits(self.dtype.itemsize if lora else OPTIMISER_BYTES, self.distributed.device)
        # Small steps vanish in bf16, so whatever is learnt is held in fp32.
        pretrained = base.network(self.dtype if lora else torch.float32)
        network = self.recipe.for_training(pretrained, self.distributed.device).to(
            self.distributed.device
        )
        self.parameters = learnt(network)
        self.optimizer = torch.optim.AdamW(self.parameters.values(), betas=BETAS, fused=True)
        return network

    def log_likelihoods(self, pack: PrefixTree) -> Tensor:
        """The log-probability of each answer in a pack."""
        kind, mixed = torch.device(self.distributed.device).type, self.dtype != torch.float32
        with torch.autocast(kind, torch.bfloat16, enabled=mixed):
            return pack.log_likelihoods(self.network, self.distributed.device, self.dtype)

    def learn(self, loss: Tensor, last: bool) -> None:
        """Add a loss's gradient, and take the step if this is the last part of the batch."""
        loss.backward()
        if last:
            torch.nn.utils.clip_grad_norm_(self.parameters.values(), MAX_GRADIENT_NORM)
            self.optimizer.step()
            self.optimizer.zero_grad()

    def weights(self) -> dict[str, Tensor]:
        """A whole copy of what is learnt, on the first worker. Every worker calls this."""
        return {name: p.detach().to("cpu", copy=True) for name, p in self.parameters.items()}

    def state(self) -> Any:
        """What this worker needs in order to continue."""
        return self.weights(), self.optimizer.state_dict()

    def restore(self, state: Any) -> None:
        """Continue from what `state` gave."""
        weights, moments = state
        for name, parameter in self.parameters.items():
            parameter.data.copy_(weights[name])
        self.optimizer.load_state_dict(moments)

    def close(self) -> None:
        """Free the network's memory."""
        del self.network, self.parameters, self.optimizer
        gc.collect()  # hooks tie a network into cycles, and prediction is about to load another
