"""One run of Ray Train, which trains one model."""

import os
import shutil
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray
import ray.train
import torch.distributed
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer

from tabtide.cluster import train_worker
from tabtide.cluster.connection import LOOPBACK_HOSTS, beside_driver
from tabtide.cluster.model_files import ModelFiles
from tabtide.cluster.ray_internals import WithoutDashboardPolling
from tabtide.cluster.resources import WorkerResources
from tabtide.errors import TabtideError
from tabtide.models.devices import gpu_count

MAX_RESTARTS = 8


def fit(
    training: list[Any], folder: Path | None, resources: WorkerResources, workers: int
) -> ModelFiles:
    """Run Ray Train from the driver's node, and return the model.

    Args:
        training: The `TrainingTask`'s reference, in a list so that Ray does not fetch it here.
        folder: Where the run keeps its checkpoints, and resumes from. By default, a temporary one.
        resources: What each worker gets.
        workers: Their number.
    """
    os.environ["RAY_CHDIR_TO_TRIAL_DIR"] = "0"  # so that the relative paths of a job hold
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    # NCCL refuses two workers on one GPU.
    backend = "nccl" if workers > 1 and resources.gpus == 1 else "gloo"
    with TemporaryDirectory(prefix="tabtide-") as scratch:
        folder = folder or Path(scratch, "tabtide")
        discard_unless_resumable(folder, workers)
        torch_config = TorchConfig(backend)
        if ray.util.get_node_ip_address() in LOOPBACK_HOSTS:
            torch_config = _LoopbackConfig(backend if gpu_count() else "gloo", folder=scratch)
            os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"
        # Type checkers see the first version of Ray Train under these names, not the second.
        trainer = _Trainer(
            train_worker.train_loop,  # type: ignore[arg-type]
            train_loop_config={
                "training": training[0],
                "resources": resources,
                "folder": folder,
                "driver_node": beside_driver(),
            },
            torch_config=torch_config,
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers,
                use_gpu=bool(resources.gpus),
                resources_per_worker={"CPU": resources.threads, "GPU": resources.gpus},
            ),
            run_config=ray.train.RunConfig(
                name=folder.name,
                storage_path=str(folder.parent),
                checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
                failure_config=ray.train.FailureConfig(max_failures=MAX_RESTARTS),
                callbacks=[_NoRestartAfterBug()],  # type: ignore[list-item]
            ),
        )
        try:
            return trainer.fit().return_value  # type: ignore[attr-defined]
        except ray.train.TrainingFailedError as error:
            cause = getattr(error, "controller_failure", None)
            if isinstance(cause, train_worker.TrainingCodeError):
                raise cause.args[0] from None
            raise TabtideError(f"Ray Train gave up. {error}") from None


def discard_unless_resumable(folder: Path, workers: int) -> None:
    """Remove a run's folder that was left half written, or by another number of workers."""
    try:
        latest: Any = ray.train.Result.from_path(folder).checkpoint
        resumable = len(list(Path(latest.path).glob(f"*-of-{workers}.safetensors"))) == workers
    except Exception:  # Ray has no public class for a snapshot that it cannot read
        resumable = False
    if not resumable:
        shutil.rmtree(folder, ignore_errors=True)


class _Trainer(WithoutDashboardPolling, TorchTrainer):
    pass


class _NoRestartAfterBug(ray.train.UserCallback):
    """Ends the run at an error that a restart would only repeat."""

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        for error in worker_exceptions.values():
            if isinstance(error, train_worker.TrainingCodeError):
                raise error


@dataclass
class _LoopbackConfig(TorchConfig):
    """Ray's own process group listens on every interface. This one is formed through a file."""

    folder: str = ""

    class backend_cls(Backend):
        share_cuda_visible_devices = True

        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            url = Path(backend_config.folder, uuid.uuid4().hex).as_uri()
            worker_group.execute(_join_process_group, backend_config.backend, url)


def _join_process_group(backend: str, url: str) -> None:
    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    interface = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size))  # for DeepSpeed
    torch.distributed.init_process_group(backend, url, rank=rank, world_size=size)
