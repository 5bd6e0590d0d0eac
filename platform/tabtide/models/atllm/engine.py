"""The network and the optimiser of a single worker, behind the same calls as DeepSpeed's."""

import gc
from typing import Any

import torch
from torch import Tensor

from tabtide.models.atllm.prefix_tree import PrefixTree
from tabtide.models.atllm.pretrained import PretrainedModel
from tabtide.models.atllm.settings import FineTuningSettings, trainable_parameters
from tabtide.models.distributed import DistributedContext

BETAS = (0.9, 0.95)
MAX_GRADIENT_NORM = 1.0
BYTES_PER_TRAINED_WEIGHT = 16
"""The weight itself, its gradient and Adam's two moments, in fp32."""


class Engine:
    """A network and its optimiser, in plain torch."""

    optimizer: Any

    def __init__(
        self, base: PretrainedModel, settings: FineTuningSettings, distributed: DistributedContext
    ) -> None:
        self.settings = settings
        self.distributed = distributed
        self.device = distributed.device
        self.dtype = settings.dtype(self.device)
        self.network = self._build(base)

    def _build(self, base: PretrainedModel) -> Any:
        # Small steps vanish in bf16, so whatever is trained is held in fp32.
        if self.settings.lora_rank:
            base.check_fits(self.dtype.itemsize, self.device)
            pretrained = base.network(self.dtype)
        else:
            base.check_fits(BYTES_PER_TRAINED_WEIGHT, self.device)
            pretrained = base.network(torch.float32)
        network = self.settings.for_training(pretrained, self.device).to(self.device)
        self.parameters = trainable_parameters(network)
        self.optimizer = torch.optim.AdamW(self.parameters.values(), betas=BETAS, fused=True)
        return network

    def log_likelihoods(self, tree: PrefixTree) -> Tensor:
        """The log-probability of each answer in a prefix tree."""
        mixed_precision = self.dtype != torch.float32
        with torch.autocast(torch.device(self.device).type, torch.bfloat16, mixed_precision):
            return tree.log_likelihoods(self.network, self.device, self.dtype)

    def backward(self, loss: Tensor) -> None:
        """Add the gradient of a part of the batch's loss."""
        loss.backward()

    def step(self) -> None:
        """Clip the accumulated gradient, and take a step of the optimiser."""
        torch.nn.utils.clip_grad_norm_(self.parameters.values(), MAX_GRADIENT_NORM)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def weights(self) -> dict[str, Tensor]:
        """A whole copy of the trainable weights, on the first worker. Every worker calls this."""
        return {name: p.detach().to("cpu", copy=True) for name, p in self.parameters.items()}

    def state_dict(self) -> dict[str, Any]:
        """What this worker needs in order to resume."""
        return {"weights": self.weights(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume from what `state_dict` gave."""
        for name, parameter in self.parameters.items():
            parameter.data.copy_(state["weights"][name])
        self.optimizer.load_state_dict(state["optimizer"])

    def close(self) -> None:
        """Free the network's memory."""
        del self.network, self.parameters, self.optimizer
        gc.collect()  # hooks tie a network into cycles, and prediction is about to load another
