"""From a spec to its runs."""

import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any, Self

from tabtide.adapter import Adapter
from tabtide.data.decrement import Decrement, Removal
from tabtide.data.faults import Fault
from tabtide.data.source import Source
from tabtide.data.stream_orders import Stream
from tabtide.data.tasks import Task
from tabtide.decisions.objectives import Objective
from tabtide.errors import TabtideError, UnsupportedError, listing
from tabtide.evaluation.evaluator import Evaluator
from tabtide.evaluation.options import RunOptions, split_entry
from tabtide.experiments.fingerprints import code_digest, fingerprint
from tabtide.experiments.spec import Spec, without_label
from tabtide.impute import IMPUTERS
from tabtide.methods import METHODS
from tabtide.models import BACKBONES
from tabtide.models.model import Model
from tabtide.models.output import Output
from tabtide.storage import digest
from tabtide.training import TrainingTask

MAX_RUNS = 100_000
VERSION = version("tabtide")


@dataclass(frozen=True, kw_only=True)
class Run:
    """One method on one stream with one model. It holds no rows, so it is cheap to send."""

    task: str
    data: str
    """The hash of the task's rows and splits."""
    split: str
    """The split's name, or in a sweep a name for the rows that were made from one."""
    stream: Stream
    decrement: float
    removal: dict[str, Any] = field(default_factory=dict)
    """The fields of a `Removal`, where the columns are not simply a random share."""
    fault: dict[str, Any] = field(default_factory=dict)
    """The fields of a `Fault`, if the stream has one."""
    seed: int
    backbone: dict[str, Any]
    calibration_rows: bool = False
    """Whether training sets some validation rows aside, to calibrate intervals and sets."""
    imputer: dict[str, Any]
    method: dict[str, Any] = field(default_factory=dict)
    options: RunOptions = field(default_factory=RunOptions)
    scored_objective: Objective | None = None
    """The objective whose metrics the run gets. A baseline gets the spec's, for comparison."""
    max_rows: int | None = None
    """Where early stopping scores only the first rows of the stream, their number."""
    labels: dict[str, str] = field(default_factory=dict)
    """What the spec calls the backbone, the method or the imputer."""

    @cached_property
    def model_key(self) -> str:
        """A hash of all that the trained model depends on."""
        backbone = fingerprint(BACKBONES, self.backbone)
        code = (VERSION, code_digest(TrainingTask))
        return digest(code, self.data, backbone, self.seed, self.calibration_rows)

    @cached_property
    def stream_key(self) -> str:
        """A hash of all that the rows and their order depend on."""
        changes = (self.decrement, self.removal, self.fault)
        code = (code_digest(Removal), code_digest(Fault))
        return digest(self.data, self.split, self.stream, self.seed, changes, code)

    @cached_property
    def key(self) -> str:
        """A hash of all that the result depends on."""
        return digest(
            self.model_key,
            self.stream_key,
            fingerprint(METHODS, self.method),
            fingerprint(IMPUTERS, self.imputer),
            code_digest(Evaluator),  # with the adapter and the metrics, which it imports
            self.options.model_dump(mode="json"),
            self.scored_objective,
            self.max_rows,
        )

    @property
    def checks_columns(self) -> bool:
        """Whether the adapter checks the columns. With nothing to repair or find, it need not."""
        repair = self.options.repair
        repairs = METHODS[self.method["name"]].repairs if repair is None else repair
        return repairs or bool(self.fault)

    def with_method(self, entry: dict[str, Any], shared: RunOptions) -> Self:
        """This run for a method's entry in a spec, whose other options are `shared`."""
        method, _ = split_entry(entry)
        labels = {kind: label for kind, label in self.labels.items() if kind != "method"}
        if "label" in entry:
            labels["method"] = entry["label"]
        options = shared.for_entry(entry)
        scored = options.objective or shared.objective
        return replace(self, method=method, options=options, scored_objective=scored, labels=labels)

    def adapter(self, model: Model, imputer: dict[str, Any] | None = None) -> Adapter:
        """A new adapter with this run's settings, and its imputer as `started_imputer` gave it."""
        arguments = self.options.adapter_arguments()
        imputer = imputer or self.imputer
        arguments |= {"seed": self.seed, "check": self.checks_columns}
        return Adapter(model, self.method, imputer=imputer, **arguments)

    def own_evaluator(self, shared: Evaluator, model: Model) -> Evaluator:
        """The stream's evaluator with this run's schedule, and without raw cells it won't read."""
        needs_cells = self.checks_columns or model.backbone.reads_frame
        rows = shared.rows if needs_cells else shared.rows.bare()
        return replace(shared, rows=rows, schedule=self.options.schedule(self.seed))

    def scores(self, evaluator: Evaluator, output: Output) -> dict[str, float]:
        """The metrics that this run reports."""
        return evaluator.scores(output, self.scored_objective, self.options.coverage)

    def started_imputer(self, model: Model) -> dict[str, Any]:
        """The imputer's settings once it has read its files or asked its language model.

        The driver starts it, so that workers need neither those files nor the network.
        """
        return IMPUTERS.describe(model.imputer(self.imputer, self.seed))

    def as_dict(self) -> dict[str, Any]:
        """The run as plain values, with its options among the others."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        options = values.pop("options")
        return values | options.model_dump(mode="json")


def check_size(spec: Spec) -> None:
    """Refuse a grid that is too large to be meant."""
    removals = sum(max(len(entry.share), 1) * entry.draws for entry in _decrements(spec))
    axes = ("tasks", "backbones", "seeds", "streams", "imputers", "methods")
    count = removals * (1 + len(spec.faults)) * math.prod(len(getattr(spec, axis)) for axis in axes)
    if count > MAX_RUNS:
        raise TabtideError(f"The spec has {count:,} runs; the limit is {MAX_RUNS:,}.")


def plan(spec: Spec, task: Task) -> list[Run]:
    """The spec's runs on one task, those of each model together. It refuses what cannot run."""
    if spec.split not in task.splits:
        raise TabtideError(f"The task {task.name!r} has no {spec.split} rows.")
    for backbone in spec.backbones:
        BACKBONES[backbone["name"]].check_installed()
    runs: dict[str, Run] = {}
    source = cache(lambda: task_source(task))
    removals, faults = _removals(spec, source), _faults(spec, source)
    grid = itertools.product(
        spec.backbones, spec.seeds, spec.streams, removals, faults, spec.imputers
    )
    for backbone, seed, stream, (decrement, removal), fault, imputer in grid:
        entries = {"backbone": backbone, "imputer": imputer}
        shared = Run(
            task=task.name,
            data=task.digest,
            split=spec.split,
            stream=stream,
            decrement=float(decrement),
            removal=removal.changes(),
            fault=fault,
            seed=seed,
            backbone=without_label(backbone),
            calibration_rows=spec.has_coverage,
            imputer=without_label(imputer),
            labels={kind: entry["label"] for kind, entry in entries.items() if "label" in entry},
        )
        for entry in spec.methods:
            run = shared.with_method(entry, spec)
            _check_same_labels(runs.setdefault(run.key, run), run)
    return list(runs.values())


def task_source(task: Task) -> Source:
    """A task's training and validation rows, encoded."""
    return Source.fit(task.splits["train"], task.splits["validation"], task.target, **task.options)


def _decrements(spec: Spec) -> list[Decrement]:
    return [d if isinstance(d, Decrement) else Decrement(share=[d]) for d in spec.decrements]


def _faults(spec: Spec, source: Callable[[], Source]) -> list[dict[str, Any]]:
    """No fault, and each of the spec's. One that names no column of the task is refused now."""
    for fault in spec.faults:
        with suppress(UnsupportedError):  # its runs will be skipped
            fault.inject(source().validation.rows, source)
    return [{}, *(fault.model_dump(exclude_defaults=True) for fault in spec.faults)]


def _removals(spec: Spec, source: Callable[[], Source]) -> list[tuple[float, Removal]]:
    removals: list[tuple[float, Removal]] = []
    for entry in _decrements(spec):
        removals.extend(entry.removals(source))
    return removals


def _check_same_labels(first: Run, second: Run) -> None:
    """Two runs with one key are one run, which cannot have two names in the results."""
    differing = first.labels.items() ^ second.labels.items()
    if differing:
        labels = sorted(label for _, label in differing)
        raise TabtideError(
            f"Two entries differ only in their label: {listing(labels)}. Remove one, or change "
            "a setting."
        )
