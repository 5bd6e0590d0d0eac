"""A worker of Ray Train: it joins its team, and runs the one training loop on each order."""

import os
import socket
import sys
import time
import traceback
import uuid
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero

from tabtide.cluster import parcel
from tabtide.cluster.resources import Needs
from tabtide.errors import TabtideError
from tabtide.experiments.executor import limited_threads
from tabtide.models import BACKBONES
from tabtide.models.distributed import DistributedContext

CHECKPOINT_SECONDS = 10.0


@dataclass(kw_only=True)
class RayContext(DistributedContext):
    """The workers on one order, in torch's default process group. Their crew keeps checkpoints."""

    crew: Any
    key: str
    start: str
    saved_at: float = field(default_factory=time.monotonic)

    def all_reduce(self, tensors: list[torch.Tensor]) -> None:
        if self.size == 1:
            return
        # One exchange for all: with small networks, the time goes on the round trips.
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        dist.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor))

    def wants_checkpoint(self) -> bool:
        due = time.monotonic() - self.saved_at >= CHECKPOINT_SECONDS
        votes = torch.tensor(float(due), device=self.device)
        self.all_reduce([votes])
        return bool(votes)

    def checkpoint(self, state: bytes, epoch: int, validation_loss: float) -> None:
        ray.get(self.crew.keep.remote(self.key, self.start, self._seat, state, self.size))
        self.saved_at = time.monotonic()

    def restore(self) -> bytes | None:
        return ray.get(self.crew.kept.remote(self.key, self._seat))

    @property
    def _seat(self) -> str:
        return f"{self.rank} of {self.size}"


def work(crew: Any, size: int, needs: Needs, scratch: str) -> None:
    """Serve the crew until it is dismissed, even in the middle of an order."""
    start = broadcast_from_rank_zero(uuid.uuid4().hex)
    serving = ThreadPoolExecutor().submit(_Worker(crew, start, size, needs).serve, scratch)
    done, _ = wait([serving, crew.dismissed.remote().future()], return_when=FIRST_COMPLETED)
    done.pop().result()


class _Worker:
    """Consecutive ranks form a team. Any that are left over after the last whole one idle."""

    def __init__(self, crew: Any, start: str, size: int, needs: Needs) -> None:
        self.crew, self.start, self.size, self.needs = crew, start, size, needs
        self.context = ray.train.get_context()
        self.number, self.rank = divmod(self.context.get_world_rank(), size)

    def serve(self, scratch: str) -> None:
        if (self.number + 1) * self.size > self.context.get_world_size():
            return
        device = self._join(scratch)
        while True:
            key, [reference] = self._hear() if self.rank else self._take()
            training = ray.get(reference)
            size = self.size if BACKBONES.create(training.backbone).distributed else 1
            if size > 1 and not self.rank:
                self._tell((key, [reference]))
            team = RayContext(self.rank, size, device, crew=self.crew, key=key, start=self.start)
            if (result := self._train(training, team)) is not None:
                ray.get(self.crew.deliver.remote(key, result))

    def _train(self, training: Any, team: RayContext) -> parcel.Parcel | Exception | None:
        try:
            with limited_threads(self.needs.threads):
                model = training.run(team)
            return None if self.rank else parcel.pack(model)
        except TabtideError as error:
            return error
        except Exception as error:
            broken = isinstance(error, RuntimeError) and not isinstance(
                error, torch.OutOfMemoryError
            )
            if broken and team.size > 1:
                raise  # this is how a lost peer shows, and Ray Train then starts the workers again
            return RuntimeError(f"Training failed on a worker. {traceback.format_exc()}")

    def _join(self, scratch: str) -> str:
        """Make the team's process group as `torchrun` would, and return this worker's device."""
        device, local_rank = "cpu", self.rank
        if self.needs.gpus and torch.cuda.is_available():
            from ray.train.torch import get_device

            torch.cuda.set_device(device := str(get_device()))
            local_rank = torch.cuda.current_device()  # DeepSpeed picks its GPU by this
        os.environ.update(
            RANK=str(self.rank), WORLD_SIZE=str(self.size), LOCAL_RANK=str(local_rank)
        )
        together = self.context.get_local_world_size() == self.context.get_world_size()
        store = self._file_store(scratch) if together or self.size == 1 else self._tcp_store()
        # NCCL refuses two workers on one GPU.
        backend = "nccl" if device != "cpu" and self.needs.gpus >= 1 else "gloo"
        dist.init_process_group(backend, store=store, rank=self.rank, world_size=self.size)
        return device

    def _file_store(self, scratch: str) -> dist.Store:
        """On one machine, workers meet in a file and talk over loopback."""
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
        Path(scratch).mkdir(mode=0o700, parents=True, exist_ok=True)
        return dist.FileStore(str(Path(scratch, f"{self.start}-{self.number}")), self.size)

    def _tcp_store(self) -> dist.Store:
        """Across machines, they meet at a port on the leader's address in the cluster."""
        if self.rank:
            return dist.TCPStore(*self._hear())
        host = ray.util.get_node_ip_address()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, 0), family=family)
        port = listener.getsockname()[1]
        self._tell((host, port))
        return dist.TCPStore(host, port, is_master=True, master_listen_fd=listener.detach())

    def _take(self) -> Any:
        return ray.get(self.crew.take.remote(self.start))

    def _tell(self, message: Any) -> None:
        ray.get(self.crew.tell.remote((self.start, self.number), message))

    def _hear(self) -> Any:
        return ray.get(self.crew.hear.remote((self.start, self.number), self.rank))
