"""Where the work happens. This executor does it in the calling process, without Ray."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol

import torch
from threadpoolctl import threadpool_limits

from tabtide.experiments.recorder import RunRecorder
from tabtide.experiments.spec import Spec
from tabtide.experiments.stream_worker import Shard, StreamWorker
from tabtide.models import BACKBONES
from tabtide.models.devices import worker_device
from tabtide.models.distributed import DistributedContext
from tabtide.models.model import Model
from tabtide.training import TrainingTask


class Executor(Protocol):
    """Does the two kinds of work in an experiment. Both inputs are lazy, to bound memory."""

    def train(self, trainings: Iterable[tuple[str, TrainingTask]]) -> Iterator[tuple[str, Model]]:
        """Train a model for each key, and yield each when it is ready."""

    def adapt(self, recorders: Iterable[RunRecorder]) -> None:
        """Play each run to its end."""


class LocalExecutor:
    """Works in this process, with as many threads as a worker has, so that sums round alike."""

    def __init__(self, spec: Spec) -> None:
        self.threads, self.gpus = spec.threads, spec.gpus

    def train(self, trainings: Iterable[tuple[str, TrainingTask]]) -> Iterator[tuple[str, Model]]:
        with limited_threads(self.threads):
            for key, training in trainings:
                yield key, train_here(training, self.gpus)

    def adapt(self, recorders: Iterable[RunRecorder]) -> None:
        with limited_threads(self.threads):
            for recorder in recorders:
                backbone = recorder.model.backbone
                backbone.to(worker_device(backbone, self.gpus))
                worker = StreamWorker(recorder.model)
                shard: Shard | None = recorder.first_shard()
                while shard is not None:
                    result = worker.consume(shard)
                    recorder.record(result)
                    shard = recorder.shard_after(result)


def train_here(training: TrainingTask, gpus: float) -> Model:
    """Train a model in this process, which has been given `gpus` GPUs."""
    device = worker_device(BACKBONES.create(training.backbone), gpus)
    return training.run(DistributedContext(device=device))


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    """Hold torch and the numeric libraries to a number of threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count):
            yield
    finally:
        torch.set_num_threads(before)
