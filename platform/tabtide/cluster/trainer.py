"""The run of Ray Train. Its controller imports this module, which leaves torch to the workers."""

import os
from typing import Any

from ray.train import FailureConfig, RunConfig
from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2.api.config import ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from tabtide.cluster.resources import Needs

MAX_RESTARTS = 8
_SETTINGS = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_METRICS_ENABLED": "0",
}


def fit(crew: Any, teams: int, size: int, needs: Needs, scratch: str) -> None:
    """Run from one team up to `teams`, as nodes come and go, and replace lost workers."""
    os.environ.update(_SETTINGS)
    _Trainer(
        _work,
        train_loop_config={"crew": crew, "size": size, "needs": needs, "scratch": scratch},
        backend_config=_SharedDevices(),
        scaling_config=ScalingConfig(
            num_workers=(size, size * teams) if teams > 1 else size,
            use_gpu=bool(needs.gpus),
            resources_per_worker={"CPU": needs.threads, "GPU": needs.gpus},
        ),
        run_config=RunConfig(
            storage_path=scratch, failure_config=FailureConfig(max_failures=MAX_RESTARTS)
        ),
    ).fit()


class _Trainer(DataParallelTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        # The cleaner polls port 8265 even if this Ray has no dashboard, and outlives the job.
        callbacks = super()._create_default_callbacks()
        return [each for each in callbacks if not isinstance(each, PlacementGroupCleanerCallback)]


class _SharedDevices(BackendConfig):
    """Ray's torch backend without its process group, whose store listens on every interface."""

    class backend_cls(Backend):
        share_cuda_visible_devices = True


def _work(config: dict[str, Any]) -> None:
    from tabtide.cluster.team import work

    work(**config)
