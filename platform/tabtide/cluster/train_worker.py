"""What a worker of Ray Train does: the backbone's own loop, with Ray's checkpoints."""

import os
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
import ray.train
import torch
import torch.distributed
from ray.exceptions import RayActorError, WorkerCrashedError
from ray.train.torch import get_device

from tabtide import storage
from tabtide.cluster.connection import call_on_node
from tabtide.cluster.model_files import ModelFiles
from tabtide.cluster.training import train_on_worker
from tabtide.models import BACKBONES
from tabtide.models.devices import choose_device
from tabtide.models.distributed import DistributedContext

CHECKPOINT_SECONDS = 10.0


class TrainingCodeError(Exception):
    """Holds an error that is due to the data or the code, and not to the loss of a worker."""


@dataclass(kw_only=True)
class RayTrainContext(DistributedContext):
    """A worker of Ray Train. Checkpoints go to the driver's disk, which need not be shared."""

    folder: Path
    driver_node: dict[str, Any]
    saved_at: float = field(default_factory=time.monotonic)

    def all_reduce(self, tensors: list[torch.Tensor]) -> None:
        if self.size == 1:
            return
        # One exchange for all: with small networks, the time goes on the round trips.
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        torch.distributed.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor))

    def wants_checkpoint(self) -> bool:
        due = time.monotonic() - self.saved_at >= CHECKPOINT_SECONDS
        votes = torch.tensor(float(due), device=self.device)
        self.all_reduce([votes])
        return bool(votes)

    def checkpoint(self, state: bytes, epoch: int, validation_loss: float) -> None:
        folder = self.folder / f"checkpoint_{epoch:06}"
        call_on_node(self.driver_node, storage.write_bytes, folder / self._file_name, state)
        ray.train.report(
            {"epoch": epoch, "validation_loss": validation_loss},
            ray.train.Checkpoint.from_directory(folder),
            checkpoint_upload_mode=ray.train.CheckpointUploadMode.NO_UPLOAD,
        )
        self.saved_at = time.monotonic()

    def restore(self) -> bytes | None:
        latest = ray.train.get_checkpoint()
        if latest is None:
            return None
        return call_on_node(self.driver_node, Path.read_bytes, Path(latest.path, self._file_name))

    @property
    def _file_name(self) -> str:
        return f"rank-{self.rank}-of-{self.size}.safetensors"


def train_loop(config: dict[str, Any]) -> ModelFiles | None:
    """The function that Ray Train runs on each worker, again after a worker has been lost."""
    try:
        training, resources = ray.get(config["training"]), config["resources"]
        gpu = get_device().index or 0
        os.environ["LOCAL_RANK"] = str(gpu)  # DeepSpeed picks its GPU by this
        backbone = BACKBONES.create(training.backbone)
        context = RayTrainContext(
            rank=ray.train.get_context().get_world_rank(),
            size=ray.train.get_context().get_world_size(),
            device=choose_device(backbone, f"cuda:{gpu}" if resources.gpus else "cpu"),
            folder=config["folder"],
            driver_node=config["driver_node"],
        )
        return train_on_worker(training, context, resources.threads)
    except (RayActorError, WorkerCrashedError, torch.distributed.DistError):
        raise
    except Exception as error:
        if isinstance(error, RuntimeError) and "gloo" in str(error):
            raise  # gloo has no class of error for a connection to a worker that has died
        raise TrainingCodeError(_with_traceback(error)) from None


def _with_traceback(error: Exception) -> Exception:
    """A copy of the error that can be sent to the driver, and tells where it was raised."""
    trace = "On a worker of Ray Train:\n" + "".join(traceback.format_exception(error))
    error.add_note(trace)
    try:
        return ray.cloudpickle.loads(ray.cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(trace)
