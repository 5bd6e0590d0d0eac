"""The engine of several workers: DeepSpeed's ZeRO, in the process group that Ray Train formed."""

import os
from typing import Any

import torch
from torch import Tensor

from tabtide.errors import require
from tabtide.models.atllm.engine import BETAS, BYTES_PER_TRAINED_WEIGHT, MAX_GRADIENT_NORM, Engine
from tabtide.models.atllm.prefix_tree import PrefixTree
from tabtide.models.atllm.pretrained import PretrainedModel
from tabtide.models.atllm.settings import trainable_parameters

_STATE_KEYS = {
    2: ("base_optimizer_state", "single_partition_of_fp32_groups"),
    3: ("optimizer_state_dict", "fp32_flat_groups"),
}
"""What training changes in ZeRO's state: this worker's moments, and its weights in fp32."""
BUCKET_WEIGHTS = 50_000_000


class DeepSpeedEngine(Engine):
    """A network whose optimiser, and at stage 3 whose weights too, are sharded over workers."""

    def _build(self, base: PretrainedModel) -> Any:
        os.environ["DS_ACCELERATOR"] = torch.device(self.device).type
        self.deepspeed = require("deepspeed", "deepspeed")
        # This op only speeds up exchanges between CPUs, and takes a compiler and a minute to build.
        self.deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

        # Every worker holds the whole model once: to load it, and the first again to predict.
        base.check_fits(self.dtype.itemsize, self.device)
        if not self.settings.lora_rank and not self.settings.offload:
            base.check_fits(BYTES_PER_TRAINED_WEIGHT / self.distributed.size, self.device)
        network = self.settings.for_training(base.network(self.dtype), self.device)
        self.parameters = trainable_parameters(network)
        # An optimiser that is named in the configuration would be compiled too.
        adam = torch.optim.AdamW(self.parameters.values(), betas=BETAS)
        engine, self.optimizer, *_ = self.deepspeed.initialize(
            model=network, optimizer=adam, config=self._config(), dist_init_required=False
        )
        return engine

    def _config(self) -> dict[str, Any]:
        bucket = min(BUCKET_WEIGHTS, sum(p.numel() for p in self.parameters.values()))
        zero: dict[str, Any] = {"stage": self.settings.zero, "reduce_bucket_size": bucket}
        if self.settings.offload:
            zero["offload_optimizer"] = {
                "device": "cpu",
                "pin_memory": self.device != "cpu",
            }
            if self.settings.zero == 3:
                zero["offload_param"] = zero["offload_optimizer"]
        return {
            "zero_optimization": zero,
            "zero_force_ds_cpu_optimizer": False,
            "bf16": {"enabled": self.dtype == torch.bfloat16},
            "gradient_clipping": MAX_GRADIENT_NORM,
            "train_micro_batch_size_per_gpu": 1,
            "managed_gradient_accumulation": False,  # the number of trees varies between steps
        }

    def log_likelihoods(self, tree: PrefixTree) -> Tensor:
        return tree.log_likelihoods(self.network, self.device, self.dtype)

    def backward(self, loss: Tensor) -> None:
        # DeepSpeed averages over the workers, whose losses are parts of a sum.
        self.network.backward(loss * self.distributed.size)

    def step(self) -> None:
        self.network.step()

    def weights(self) -> dict[str, Tensor]:
        gather = self.deepspeed.utils.safe_get_full_fp32_param
        weights = {}
        for name, parameter in self.parameters.items():
            weight = gather(parameter)
            if self.distributed.rank == 0:
                weights[name] = weight.to("cpu", copy=True)
        return weights

    def state_dict(self) -> dict[str, Any]:
        # DeepSpeed's own checkpoints are pickles, and need a disk that all workers share.
        state = self.optimizer.state_dict()
        return {key: state[key] for key in _STATE_KEYS[self.settings.zero]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # It takes a state for each worker, and reads only this worker's.
        states = [self.optimizer.state_dict() | state] * self.distributed.size
        if self.settings.zero == 2:
            self.optimizer.load_state_dict(states, load_from_fp32_weights=True)
            self.optimizer.update_lp_params()
        else:
            self.optimizer.checkpoint_event_prologue()
            self.optimizer.load_state_dict(states, load_from_fp32_weights=True)
            self.optimizer.checkpoint_event_epilogue()

    def close(self) -> None:
        self.network.destroy()
        super().close()
