"""Plays runs in Ray actors. Each actor takes one run after another, a shard at a time."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayActorError

from tabtide.cluster.model_files import from_files, to_files
from tabtide.cluster.resources import WorkerResources, capacity
from tabtide.errors import DivergedError, TabtideError
from tabtide.experiments.executor import limited_threads
from tabtide.experiments.recorder import RunRecorder
from tabtide.experiments.stream_worker import Shard, ShardResult, StreamWorker
from tabtide.models.devices import worker_device

MAX_RESTARTS = 8
"""How often Ray restarts an actor that has died."""


class AdapterActor:
    """A `StreamWorker` in an actor. A shard carries its checkpoint, so a restart loses nothing."""

    def __init__(self, resources: WorkerResources) -> None:
        self.resources = resources
        self.model_key = ""
        self.thread_limits = ExitStack()

    def consume(self, shard: Shard, model_files: list[Any]) -> ShardResult | DivergedError:
        """Play a shard. The model's reference is in a list, so that only a new one is fetched."""
        if shard.run.model_key != self.model_key:
            model = from_files(ray.get(model_files[0]))
            model.backbone.to(worker_device(model.backbone, self.resources.gpus))
            self.worker = StreamWorker(model)
            self.model_key = shard.run.model_key
            self.thread_limits.close()  # the backbone may have loaded another numeric library
            self.thread_limits.enter_context(limited_threads(self.resources.threads))
        return self.worker.consume(shard)


class _Assignment(NamedTuple):
    actor: Any
    recorder: RunRecorder
    model_files: Any


def adapt(recorders: Iterable[RunRecorder], resources: WorkerResources) -> None:
    """Play each run to its end, as many at a time as the cluster has room for."""
    actor_class: Any = ray.remote(
        num_cpus=resources.threads,
        num_gpus=resources.gpus,
        max_restarts=MAX_RESTARTS,
        max_task_retries=-1,  # many are used up before Ray finds that a node is dead
    )(AdapterActor)
    waiting = _with_model_files(recorders)
    calls: dict[Any, _Assignment] = {}

    def send(assignment: _Assignment, shard: Shard) -> None:
        calls[assignment.actor.consume.remote(shard, [assignment.model_files])] = assignment

    try:
        for recorder, model_files in itertools.islice(waiting, capacity(resources)):
            actor = actor_class.remote(resources)
            send(_Assignment(actor, recorder, model_files), recorder.first_shard())
        while calls:
            [call], _ = ray.wait(list(calls))
            result = ray.get(call)
            done = calls.pop(call)
            if (shard := done.recorder.shard_after(result)) is not None:
                send(done, shard)
            elif (following := next(waiting, None)) is not None:
                recorder, model_files = following
                send(_Assignment(done.actor, recorder, model_files), recorder.first_shard())
            else:
                ray.kill(done.actor)  # another actor may be waiting for its place
            done.recorder.record(result)
    except RayActorError as error:
        raise TabtideError(f"Ray's actors keep dying, perhaps out of memory. {error}") from None
    finally:
        for assignment in calls.values():
            ray.kill(assignment.actor)


def _with_model_files(recorders: Iterable[RunRecorder]) -> Iterator[tuple[RunRecorder, Any]]:
    """Put each model into the object store once. The runs of one model come together."""
    model = model_files = None
    for recorder in recorders:
        if recorder.model is not model:
            model = recorder.model
            model_files = ray.put(to_files(model))
        yield recorder, model_files
