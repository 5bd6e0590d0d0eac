"""From a spec to its runs."""

import itertools
import math
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Any

from tabtide.adapter import Adapter
from tabtide.data.decrement import Decrement
from tabtide.data.source import Source
from tabtide.data.stream_orders import Stream
from tabtide.data.tasks import Task
from tabtide.errors import TabtideError, listing
from tabtide.experiments.spec import RunOptions, Spec, Split
from tabtide.methods.method import Objective
from tabtide.models import BACKBONES
from tabtide.models.model import Model
from tabtide.storage import digest

MAX_RUNS = 100_000
VERSION = version("tabtide")


@dataclass(frozen=True)
class Run:
    """One method on one stream with one model. It holds no rows, so it is cheap to send."""

    task: str
    data: str
    """The hash of the task's rows and splits."""
    backbone: dict[str, Any]
    method: dict[str, Any]
    imputer: dict[str, Any]
    stream: Stream
    decrement: float
    seed: int
    batch_size: int
    objective: Objective
    split: Split
    labels: dict[str, str] = field(default_factory=dict)
    """What the spec calls the backbone, the method or the imputer."""
    removal: dict[str, Any] = field(default_factory=dict)
    """The fields of a `Removal`, where the columns are not simply a random share."""

    @property
    def model_key(self) -> str:
        """Names the trained model by all that it depends on."""
        return digest(VERSION, self.data, self.backbone, self.seed)

    @property
    def key(self) -> str:
        """Names the run by all that its result depends on."""
        fields = vars(self) | {"task": "", "labels": {}}
        return digest(VERSION, {k: v for k, v in fields.items() if v or k != "removal"})

    def adapter(self, model: Model) -> Adapter:
        """A new adapter with this run's settings."""
        return Adapter(model, self.method, self.objective, self.imputer, self.seed)


def check_size(spec: Spec) -> None:
    """Refuse a grid that is too large to be meant."""
    removals = sum(max(len(entry.share), 1) * entry.draws for entry in _decrements(spec))
    axes = ("tasks", "backbones", "seeds", "streams", "imputers", "methods")
    count = removals * math.prod(len(getattr(spec, axis)) for axis in axes)
    if count > MAX_RUNS:
        raise TabtideError(f"The spec has {count:,} runs; the limit is {MAX_RUNS:,}.")


def plan(spec: Spec, task: Task) -> list[Run]:
    """The spec's runs on one task, those of each model together. It refuses what cannot run."""
    if spec.split not in task.splits:
        raise TabtideError(f"The task {task.name!r} has no {spec.split} rows.")
    for backbone in spec.backbones:
        BACKBONES[backbone["name"]].check_installed()
    source = cache(lambda: task_source(task))
    runs: dict[str, Run] = {}
    removals = [pair for entry in _decrements(spec) for pair in entry.removals(source)]
    grid = itertools.product(
        spec.backbones, spec.seeds, spec.streams, removals, spec.imputers, spec.methods
    )
    for backbone, seed, stream, (decrement, removal), imputer, method in grid:
        entries = {"backbone": backbone, "method": method, "imputer": imputer}
        run = Run(
            task=task.name,
            data=task.digest,
            backbone=_without(backbone, ["label"]),
            method=_without(method, RunOptions.model_fields),
            imputer=_without(imputer, ["label"]),
            stream=stream,
            decrement=float(decrement),
            seed=seed,
            batch_size=method.get("batch_size", spec.batch_size),
            objective=method.get("objective", spec.objective),
            split=spec.split,
            labels={kind: entry["label"] for kind, entry in entries.items() if "label" in entry},
            removal=removal.changes(),
        )
        if (twin := runs.setdefault(run.key, run)).labels != run.labels:
            labels = sorted(label for _, label in twin.labels.items() ^ run.labels.items())
            raise TabtideError(
                f"Two entries differ only in their label: {listing(labels)}. Remove one, or change "
                "a setting."
            )
    return list(runs.values())


def task_source(task: Task) -> Source:
    """A task's training and validation rows, encoded."""
    return Source.fit(task.splits["train"], task.splits["validation"], task.target, **task.options)


def _decrements(spec: Spec) -> list[Decrement]:
    return [d if isinstance(d, Decrement) else Decrement(share=[d]) for d in spec.decrements]


def _without(entry: dict[str, Any], keys: Any) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key not in keys}
