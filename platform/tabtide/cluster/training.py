"""Training on a cluster: a small model is a Ray task, and any other is a run of Ray Train."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import OutOfMemoryError, RayTaskError, WorkerCrashedError

from tabtide.cluster.connection import beside_driver, call_on_node, connect
from tabtide.cluster.model_files import ModelFiles, from_files, to_files
from tabtide.cluster.resources import WorkerResources, capacity
from tabtide.data.windows import Windows
from tabtide.errors import TabtideError
from tabtide.experiments.executor import limited_threads
from tabtide.models import BACKBONES, devices
from tabtide.models.backbone import Backbone
from tabtide.models.distributed import DistributedContext
from tabtide.models.model import Model
from tabtide.registry import as_entry
from tabtide.training import TrainingTask

log = logging.getLogger(__name__)

MAX_TRAIN_RUNS = 16
"""Runs of Ray Train at a time. Each keeps two processes on the driver's node."""


class _Started(NamedTuple):
    key: str
    is_train_run: bool


def train_models(
    trainings: Iterable[tuple[str, TrainingTask]], resources: WorkerResources, workers: int = 1
) -> Iterator[tuple[str, Model]]:
    """Train as many models at a time as the cluster holds, and yield each with its key."""
    limit = capacity(resources, workers)
    if workers > 1 or resources.gpus:
        limit = min(limit, MAX_TRAIN_RUNS)
    waiting = (_start(key, training, resources, workers) for key, training in trainings)
    running = dict(islice(waiting, limit))
    try:
        while running:
            [finished], _ = ray.wait(list(running))
            key = running.pop(finished).key
            model = _model_from(finished)
            running.update(islice(waiting, 1))
            yield key, model
    finally:
        # An abandoned generator may end after the connection, and a call would start a new Ray.
        if ray.is_initialized():
            for call, started in running.items():
                # Ray Train has to be interrupted, not killed, to give its workers' resources back.
                ray.cancel(call, force=not started.is_train_run)


def train_on_ray(training: TrainingTask, workers: int, device: str | None = None) -> Model:
    """Train one model on Ray. By default each worker has a GPU, if there are enough."""
    if workers < 1:
        raise TabtideError(f"Training needs at least one worker, not {workers}.")
    backbone = BACKBONES.create(training.backbone)
    if device is not None and devices.gpu_number(backbone, device):
        raise TabtideError(f"Ray gives each worker its GPU, so ask for 'cuda', not {device!r}.")
    with connect(cpus=workers):
        on_gpus = _has_gpus_for(backbone, workers) if device is None else str(device) != "cpu"
        resources = WorkerResources(gpus=1 if on_gpus else 0)
        [(_, model)] = train_models([("", training)], resources, workers)
    devices.place(model.backbone, None if on_gpus else device)
    return model


def _has_gpus_for(backbone: Backbone, workers: int) -> bool:
    gpus = ray.cluster_resources().get("GPU", 0)
    if not gpus or not devices.can_use_gpu(backbone):
        return False
    if len(ray.nodes()) == 1 and not devices.gpu_count():
        return False  # Ray also counts a GPU whose driver is too old for torch
    if gpus < workers:
        log.warning("There are only %d GPUs for %d workers, so all use CPUs.", gpus, workers)
    return gpus >= workers


def train_on_worker(
    training: TrainingTask, context: DistributedContext, threads: int
) -> ModelFiles | None:
    """Train on this worker. The first worker returns the model."""
    with limited_threads(threads):
        model = training.run(context)
    return to_files(model) if context.rank == 0 else None


def _start(
    key: str, training: TrainingTask, resources: WorkerResources, workers: int
) -> tuple[Any, _Started]:
    """Start the task that trains a model, with no more resources than its backbone can use."""
    backbone = BACKBONES.create(training.backbone)
    if not backbone.distributed:
        workers = 1
    if not devices.can_use_gpu(backbone):
        resources = resources._replace(gpus=0)
    if isinstance(training.source.windows, Windows):
        read = partial(call_on_node, beside_driver(), Path.read_bytes)
        windows = replace(training.source.windows, read_bytes=read)
        training = replace(training, source=replace(training.source, windows=windows))

    backbone_is_large = as_entry(training.backbone)["name"] == "atllm"
    if workers == 1 and not resources.gpus and not backbone_is_large:
        task = ray.remote(num_cpus=resources.threads)(train_on_worker)
        return task.remote(training, DistributedContext(), resources.threads), _Started(key, False)

    from tabtide.cluster.train_run import fit

    # `fit` blocks, so each run has a process of its own. Only the workers fetch the rows.
    run = ray.remote(num_cpus=0, max_calls=1, **beside_driver())(fit)
    folder = training.checkpoint and training.checkpoint.resolve()
    return run.remote([ray.put(training)], folder, resources, workers), _Started(key, True)


def _model_from(call: Any) -> Model:
    try:
        return from_files(ray.get(call))
    except RayTaskError as error:
        raise error.cause from (None if isinstance(error.cause, TabtideError) else error)
    except (WorkerCrashedError, OutOfMemoryError) as error:
        raise TabtideError(f"Workers keep dying, perhaps for want of memory. {error}") from None
