"""Where the work happens. This executor does it in the calling process, without Ray."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol

import torch
from threadpoolctl import threadpool_limits

from tabtide.experiments.recorder import RunRecorder
from tabtide.experiments.spec import Spec
from tabtide.experiments.stream_worker import StreamWorker
from tabtide.models.distributed import DistributedContext
from tabtide.models.model import Model
from tabtide.training import TrainingTask


class Executor(Protocol):
    """Does the two kinds of work in an experiment. Both inputs are lazy, to bound memory."""

    def train(self, trainings: Iterable[tuple[str, TrainingTask]]) -> Iterator[tuple[str, Model]]:
        """Train a model for each key, and yield each when it is ready."""

    def adapt(self, feeds: Iterable[RunRecorder]) -> None:
        """Take each feed to its end."""


class LocalExecutor:
    """One thing after another, with the threads that a worker would have: sums round alike."""

    def __init__(self, spec: Spec) -> None:
        self.device, self.threads = "cuda" if spec.gpus else "cpu", spec.threads

    def train(self, trainings: Iterable[tuple[str, TrainingTask]]) -> Iterator[tuple[str, Model]]:
        with limited_threads(self.threads):
            for key, training in trainings:
                yield key, training.run(DistributedContext(device=self.device))

    def adapt(self, feeds: Iterable[RunRecorder]) -> None:
        with limited_threads(self.threads):
            for feed in feeds:
                feed.model.backbone.to(self.device)
                start = feed.checkpoint()
                consumer = StreamWorker(feed.model, feed.run, start)
                for shard in feed.shards(start):
                    feed.record(consumer.consume(shard))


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
