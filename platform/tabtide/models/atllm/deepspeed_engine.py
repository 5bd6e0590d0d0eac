"""The engine of a team of workers: DeepSpeed's ZeRO, in the process group that the team made."""

import os
from typing import Any

import torch
from torch import Tensor

from tabtide.errors import require
from tabtide.models.atllm.engine import BETAS, MAX_GRADIENT_NORM, OPTIMISER_BYTES, Engine
from tabtide.models.atllm.prefix_tree import PrefixTree
from tabtide.models.atllm.pretrained import Base
from tabtide.models.atllm.settings import learnt

_SHARDS = {
    2: ("base_optimizer_state", "single_partition_of_fp32_groups"),
    3: ("optimizer_state_dict", "fp32_flat_groups"),
}
"""What training changes in ZeRO's state: this worker's moments, and its weights in fp32."""
BUCKET_WEIGHTS = 50_000_000


class ZeroEngine(Engine):
    """A network whose optimiser, and at stage 3 whose weights too, are shared out among workers."""

    def _build(self, base: Base) -> Any:
        os.environ["DS_ACCELERATOR"] = torch.device(self.distributed.device).type
        self.deepspeed = require("deepspeed", "deepspeed")
        # This op only speeds up exchanges between CPUs, and takes a compiler and a minute to build.
        self.deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

        # Every worker holds the whole model once: to load it, and the first again to predict.
        on_device = not self.recipe.lora_rank and not self.recipe.offload
        shard = OPTIMISER_BYTES / self.distributed.size if on_device else 0
        base.check_fits(max(self.dtype.itemsize, shard), self.distributed.device)
        network = self.recipe.for_training(base.network(self.dtype), self.distributed.device)
        self.parameters = learnt(network)
        # An optimiser that is named in the configuration would be compiled too.
        adam = torch.optim.AdamW(self.parameters.values(), betas=BETAS)
        engine, self.optimizer, *_ = self.deepspeed.initialize(
            model=network, optimizer=adam, config=self._config(), dist_init_required=False
        )
        return engine

    def _config(self) -> dict[str, Any]:
        bucket = min(BUCKET_WEIGHTS, sum(p.numel() for p in self.parameters.values()))
        zero: dict[str, Any] = {"stage": self.recipe.zero, "reduce_bucket_size": bucket}
        if self.recipe.offload:
            zero["offload_optimizer"] = {
                "device": "cpu",
                "pin_memory": self.distributed.device != "cpu",
            }
            if self.recipe.zero == 3:
                zero["offload_param"] = zero["offload_optimizer"]
        return {
            "zero_optimization": zero,
            "zero_force_ds_cpu_optimizer": False,
            "bf16": {"enabled": self.dtype == torch.bfloat16},
            "gradient_clipping": MAX_GRADIENT_NORM,
            "train_micro_batch_size_per_gpu": 1,
            "managed_gradient_accumulation": False,  # the number of packs varies between steps
        }

    def log_likelihoods(self, pack: PrefixTree) -> Tensor:
        return pack.log_likelihoods(self.network, self.distributed.device, self.dtype)

    def learn(self, loss: Tensor, last: bool) -> None:
        # DeepSpeed averages over the workers, whose losses are parts of a sum.
        self.network.backward(loss * self.distributed.size)
        if last:
            self.network.step()

    def weights(self) -> dict[str, Tensor]:
        gather = self.deepspeed.utils.safe_get_full_fp32_param
        whole = ((name, gather(parameter)) for name, parameter in self.parameters.items())
        return {
            name: weight.to("cpu", copy=True)
            for name, weight in whole
            if self.distributed.rank == 0
        }

    def state(self) -> Any:
        # DeepSpeed's own checkpoints are pickles, and need a disk that all workers share.
        state = self.optimizer.state_dict()
        return {key: state[key] for key in _SHARDS[self.recipe.zero]}

    def restore(self, state: Any) -> None:
        # It takes a state for each worker, and reads only this worker's.
        states = [self.optimizer.state_dict() | state] * self.distributed.size
        if self.recipe.zero == 2:
            self.optimizer.load_state_dict(states, load_from_fp32_weights=True)
            self.optimizer.update_lp_params()
        else:
            self.optimizer.checkpoint_event_prologue()
            self.optimizer.load_state_dict(states, load_from_fp32_weights=True)
            self.optimizer.checkpoint_event_epilogue()

    def close(self) -> None:
        self.network.destroy()
        super().close()
