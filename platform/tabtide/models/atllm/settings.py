"""The settings of fine-tuning, and the network that they describe."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import nn

from tabtide.errors import require
from tabtide.registry import Count, Positive


@dataclass(kw_only=True)
class FineTuningSettings:
    """AdamW with a warm-up and a linear decay, keeping the weights that validate best."""

    base: str = "HuggingFaceTB/SmolLM2-360M"
    """A causal language model: its name on the Hugging Face hub, or a folder."""
    masking: bool = True
    """Add copies of the rows with columns removed. Without them, this is the paper's plain LLM."""
    copies: Count = 3
    """How many copies each row gets, new ones in every pass."""
    numbers: Literal["digits", "grades"] = "grades"
    """How numbers are written: as they are, or as their quintile, from `lowest` to `highest`."""
    lora_rank: Annotated[int, Field(ge=0)] = 16
    """The rank of LoRA on all linear layers; 0 fine-tunes every weight."""
    lr: Positive | None = None
    """The peak learning rate; by default 5e-4 with LoRA, and 2e-5 without."""
    batch_size: Count = 16
    """Original rows in a step, over all workers."""
    epochs: Count = 10
    epoch_steps: Count | None = None
    """Steps between validations; by default, a pass over the rows."""
    min_epoch_steps: Count = 50
    """Small tables get several passes an epoch, since the first tens of steps show no gain."""
    patience: Count = 3
    """Epochs without a better validation loss before training stops."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """`auto` is bf16 on GPUs that have it, and fp32 elsewhere."""
    zero: Literal[2, 3] = 2
    """With several workers, DeepSpeed shards the optimiser (2), or the weights too (3)."""
    offload: bool = False
    """On GPUs, keep what DeepSpeed shards in main memory."""
    recompute: bool | None = None
    """Gradient checkpointing, which trades time for memory; by default, on GPUs."""

    @property
    def peak_lr(self) -> float:
        """The learning rate at the end of the warm-up."""
        return self.lr or (5e-4 if self.lora_rank else 2e-5)

    def dtype(self, device: str) -> torch.dtype:
        """The precision of the arithmetic."""
        gpu_has_bf16 = _is_gpu(device) and torch.cuda.is_bf16_supported(including_emulation=False)
        bf16 = gpu_has_bf16 if self.precision == "auto" else self.precision == "bf16"
        return torch.bfloat16 if bf16 else torch.float32

    def lora_config(self) -> Any:
        """peft's configuration of the LoRA matrices."""
        return require("peft", "language").LoraConfig(
            r=self.lora_rank,
            lora_alpha=self.lora_rank,
            target_modules="all-linear",
            task_type="CAUSAL_LM",
        )

    def with_lora(self, network: Any) -> Any:
        """The pretrained network, with new LoRA matrices unless `lora_rank` is 0."""
        if not self.lora_rank:
            return network
        return require("peft", "language").get_peft_model(network, self.lora_config())

    def for_training(self, network: Any, device: str) -> Any:
        """The pretrained network, made ready for training."""
        recompute = _is_gpu(device) if self.recompute is None else self.recompute
        if recompute:
            network.activation_checkpointing_enable()
        return self.with_lora(network)


def _is_gpu(device: str) -> bool:
    return torch.device(device).type == "cuda"


def trainable_parameters(network: nn.Module) -> dict[str, nn.Parameter]:
    """The parameters that training changes, under the names that peft saves them by."""
    parameters = network.named_parameters()
    return {name.replace(".default.", "."): p for name, p in parameters if p.requires_grad}
