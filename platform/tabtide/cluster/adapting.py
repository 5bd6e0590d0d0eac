"""Actors that each own one adapter at a time, and the driver's side of feeding them."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any

import ray

from tabtide.cluster import parcel
from tabtide.cluster.pool import Pool, Steps
from tabtide.cluster.resources import Needs, capacity
from tabtide.experiments.executor import limited_threads
from tabtide.experiments.plan import Run
from tabtide.experiments.recorder import RunRecorder
from tabtide.experiments.stream_worker import Checkpoint, Shard, ShardResult, StreamWorker
from tabtide.models.distributed import default_device


class AdapterActor:
    """Takes one run after another, since a process that imports torch is slow to start."""

    def __init__(self, needs: Needs) -> None:
        self.needs, self.model_key, self.limits = needs, "", ExitStack()

    def ready(self) -> None:
        """Returns once the actor has started."""

    def open(self, run: Run, model: list[Any], start: Checkpoint) -> None:
        """Take up a run. The model's reference comes in a list, to be fetched only if it is new."""
        if run.model_key != self.model_key:
            self.model, self.model_key = parcel.unpack(ray.get(model[0])), run.model_key
            self.model.backbone.to(default_device() if self.needs.gpus else "cpu")
            self.limits.close()  # the backbone may have loaded another numeric library
            self.limits.enter_context(limited_threads(self.needs.threads))
        self.consumer = StreamWorker(self.model, run, start)

    def consume(self, shard: Shard) -> ShardResult:
        """Predict the run's next shard, and learn from it."""
        return self.consumer.consume(shard)


def adapt(feeds: Iterable[RunRecorder], needs: Needs) -> None:
    """Take each feed to its end, as many at a time as the cluster has room for."""
    actors: Any = ray.remote(num_cpus=needs.threads, num_gpus=needs.gpus)(AdapterActor)
    pool = Pool(lambda: actors.remote(needs), _stream, capacity(needs))
    deque(pool.run(_with_models(feeds)), maxlen=0)


def _with_models(feeds: Iterable[RunRecorder]) -> Iterator[tuple[RunRecorder, Any]]:
    """Put each model in the object store once: the runs of a model come together."""
    model = stored = None
    for feed in feeds:
        if feed.model is not model:
            model, stored = feed.model, ray.put(parcel.pack(feed.model))
        yield feed, stored


def _stream(actor: Any, job: tuple[RunRecorder, Any]) -> Steps[None]:
    """Send a feed's shards from its checkpoint on, always one ahead of the one being consumed.

    Ray never repeats these calls. After a failure, the feed starts again from the last receipt
    that it recorded, so that each shard counts exactly once.
    """
    feed, model = job
    start = feed.checkpoint()
    opened = actor.open.remote(feed.run, [model], start)
    calls = (actor.consume.remote(shard) for shard in feed.shards(start))
    sent = deque(islice(calls, 2))
    yield opened
    while sent:
        receipt = yield sent.popleft()
        sent.extend(islice(calls, 1))
        feed.record(receipt)
