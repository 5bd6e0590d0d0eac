"""An experiment's work on Ray: training under Ray Train, and adapting in actors."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import ray
from ray.exceptions import RayError

from tabtide.cluster import adapting, parcel
from tabtide.cluster.connection import beside_driver, connect
from tabtide.cluster.crew import Crew
from tabtide.cluster.resources import Needs, capacity, vacancies
from tabtide.errors import TabtideError
from tabtide.experiments.recorder import RunRecorder
from tabtide.experiments.spec import Spec
from tabtide.models.distributed import default_device
from tabtide.models.model import Model
from tabtide.training import TrainingTask


class RayExecutor:
    """Does as many things at a time as the cluster has room for. Ray must be connected."""

    def __init__(self, needs: Needs, workers: int = 1) -> None:
        self.needs, self.workers = needs, workers
        capacity(needs, workers)  # refuses the impossible before any work starts

    def train(self, trainings: Iterable[tuple[str, TrainingTask]]) -> Iterator[tuple[str, Model]]:
        crews: Any = ray.remote(Crew).options(num_cpus=0, max_concurrency=10**6, **beside_driver())
        crew = crews.remote(self.workers, self.needs)
        orders = ((_order(crew, key, training), key) for key, training in trainings)
        placed = dict(islice(orders, vacancies(self.needs, self.workers)))
        if not placed:
            return
        run = crew.run.remote(len(placed))
        try:
            placed.update(islice(orders, 1))  # one ahead, so that no team waits for the driver
            while placed:
                [answer], _ = ray.wait([*placed, run])
                result = _outcome(answer)
                placed.update(islice(orders, 1))
                yield placed.pop(answer), parcel.unpack(result)
        finally:
            # An abandoned generator may end after the connection, and a call would start a new Ray.
            if ray.is_initialized():
                crew.dismiss.remote()

    def adapt(self, recorders: Iterable[RunRecorder]) -> None:
        adapting.adapt(recorders, self.needs)


@contextmanager
def ray_executor(spec: Spec, address: str | None = None) -> Iterator[RayExecutor]:
    """An executor with the spec's resources, on a private Ray or the cluster at `address`."""
    with connect(address, cpus=spec.workers * spec.threads):
        yield RayExecutor(Needs(spec.threads, spec.gpus), spec.workers)


def train_on_ray(training: TrainingTask, workers: int) -> Model:
    """Train one model with a team of workers, on a GPU each if the cluster has as many."""
    if workers < 1:
        raise TabtideError(f"Training needs at least one worker, not {workers}.")
    with connect(cpus=workers):
        gpus = int(ray.cluster_resources().get("GPU", 0) >= workers)
        [(_, model)] = RayExecutor(Needs(gpus=gpus), workers).train([("model", training)])
    model.backbone.to(default_device())
    return model


def _order(crew: Any, key: str, training: TrainingTask) -> Any:
    checkpoint = training.checkpoint and training.checkpoint.resolve()
    return crew.train.remote(key, [ray.put(training)], checkpoint)


def _outcome(answer: Any) -> parcel.Parcel:
    try:
        result = ray.get(answer)
    except RayError as error:
        raise TabtideError(f"Ray Train gave up, perhaps for want of memory. {error}") from None
    if isinstance(result, Exception):
        raise result
    return result
