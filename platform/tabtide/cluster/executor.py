"""An experiment's work on Ray: training under Ray Train or as tasks, and adapting in actors."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tabtide.cluster import adapting
from tabtide.cluster.connection import connect
from tabtide.cluster.resources import WorkerResources, capacity
from tabtide.cluster.training import train_models
from tabtide.experiments.recorder import RunRecorder
from tabtide.experiments.spec import Spec
from tabtide.models.model import Model
from tabtide.training import TrainingTask


class RayExecutor:
    """Does as many things at a time as the cluster has room for. Ray must be connected."""

    def __init__(self, resources: WorkerResources, workers: int = 1) -> None:
        self.resources, self.workers = resources, workers
        capacity(resources, workers)  # refuses the impossible before any work starts

    def train(self, trainings: Iterable[tuple[str, TrainingTask]]) -> Iterator[tuple[str, Model]]:
        return train_models(trainings, self.resources, self.workers)

    def adapt(self, recorders: Iterable[RunRecorder]) -> None:
        adapting.adapt(recorders, self.resources)


@contextmanager
def ray_executor(spec: Spec, address: str | None = None) -> Iterator[RayExecutor]:
    """An executor with the spec's resources, on a private Ray or the cluster at `address`."""
    with connect(address, cpus=spec.workers * spec.threads):
        yield RayExecutor(WorkerResources(spec.threads, spec.gpus), spec.workers)
