"""Run a deployment's streams on Ray actors, with the same results as in one process.

The driver reads the table, sends each stream's rows to the actor that holds its adapter, and
commits. An actor answers with the stream's new snapshot too, so one that dies loses nothing: its
successor gets the snapshot from before the failed call, and the same rows.
"""

import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayTaskError

from tabtide.adapter import Adapter
from tabtide.cluster.model_files import ModelFiles, from_files, to_files
from tabtide.cluster.resources import WorkerResources, capacity
from tabtide.deployment.database import SHARED, Database
from tabtide.deployment.settings import Settings, stream_adapter
from tabtide.deployment.streams import MAX_IN_MEMORY, Streams, StreamWork
from tabtide.models.devices import gpu_number, worker_device
from tabtide.models.model import Model
from tabtide.models.output import Output

MAX_RESTARTS = 3


class WorkResult(NamedTuple):
    """Each batch's output, and the stream's state after them."""

    outputs: list[Output]
    snapshot: bytes
    version: str
    """Names that state, for as long as the actor holds it."""


@ray.remote(max_restarts=MAX_RESTARTS, max_task_retries=-1)
class StreamActor:
    """Holds the model, and the adapters of the streams that it was last given."""

    def __init__(self, files: ModelFiles, estimator: Any, settings: Settings, gpus: float) -> None:
        self.model = from_files(files)
        self.model.backbone.attach(estimator)
        self.model.backbone.to(worker_device(self.model.backbone, gpus))
        self.settings = settings
        self.adapters: dict[str, Adapter] = {}

    def run(self, work: StreamWork, state: str | bytes) -> WorkResult | None:
        """Do the work from a snapshot, or from a version. None if that version is not held.

        A version serves once, so a call that Ray repeats cannot make a stream learn twice.
        """
        if isinstance(state, bytes):
            adapter = stream_adapter(self.model, self.settings, work.stream == SHARED)
            adapter.restore(state)
        elif state in self.adapters:
            adapter = self.adapters.pop(state)
        else:
            return None
        result = WorkResult(work.run(adapter), adapter.snapshot(), uuid.uuid4().hex)
        self.adapters[result.version] = adapter
        if len(self.adapters) > MAX_IN_MEMORY:
            del self.adapters[next(iter(self.adapters))]
        return result


class ActorStreams(Streams):
    """Streams whose rows go to actors. Each stream stays with one actor."""

    def __init__(self, model: Model, settings: Settings, database: Database, gpus: float) -> None:
        super().__init__(model, settings, database)
        self._gpus = gpus
        self._most_actors = capacity(WorkerResources(threads=1, gpus=gpus))
        estimator = getattr(model.backbone, "estimator", None)
        self._arguments = (ray.put(to_files(model)), ray.put(estimator), settings, gpus)
        self._actors: list[Any] = []
        self._actor_of: dict[str, Any] = {}
        self._version_of: dict[str, str] = {}

    def run(self, work: Sequence[StreamWork], entry: int) -> list[list[Output]]:
        outputs = []
        for start in range(0, len(work), MAX_IN_MEMORY):  # bounds the snapshots that are in flight
            calls = [(each, self._send(each)) for each in work[start : start + MAX_IN_MEMORY]]
            for each, call in calls:
                result = _result(call)
                while result is None:
                    result = _result(self._send(each))
                self.replace(each.stream, entry, result.snapshot)
                self._version_of[each.stream] = result.version
                outputs.append(result.outputs)
        return outputs

    def _send(self, work: StreamWork) -> "ray.ObjectRef[WorkResult | None]":
        stream = work.stream
        if stream not in self._actor_of:
            if len(self._actors) < self._most_actors:
                actor: Any = StreamActor
                placed = actor.options(num_cpus=1, num_gpus=self._gpus)
                self._actors.append(placed.remote(*self._arguments))
            self._actor_of[stream] = self._actors[len(self._actor_of) % len(self._actors)]
        state = self._version_of.pop(stream, None) or self.adapter(stream).snapshot()
        return self._actor_of[stream].run.remote(work, state)


def actor_streams(model: Model, device: str | None) -> Callable[..., Streams]:
    """What a `Deployment` takes as `make_streams`. With a GPU as `device`, each actor gets one."""
    gpus = 0 if device is None or gpu_number(model.backbone, device) is None else 1
    return lambda model, settings, database: ActorStreams(model, settings, database, gpus)


def _result(call: "ray.ObjectRef[WorkResult | None]") -> WorkResult | None:
    try:
        return ray.get(call)
    except RayTaskError as error:
        raise error.cause from error
