"""The selection streams: the rows on which a sweep's trials are scored."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from tabtide.data.files.reading import read_table
from tabtide.data.rows import Rows
from tabtide.data.source import Labelled, Source
from tabtide.data.tasks import Task
from tabtide.decisions.objectives import Objective
from tabtide.errors import TabtideError
from tabtide.evaluation import metrics
from tabtide.evaluation.evaluator import Evaluator
from tabtide.evaluation.options import RunOptions
from tabtide.experiments.model_store import by_model
from tabtide.experiments.plan import Run, task_source
from tabtide.experiments.runner import Experiment
from tabtide.experiments.streams import encode_split, stream_evaluator
from tabtide.experiments.sweeps.spec import SweepSpec
from tabtide.models.model import Model
from tabtide.models.output import Output

SPLITS = {
    "target_validation": "ood_validation",
    "label_free": "ood_validation",
    "simulated": "validation",
    "source_validation": "validation",
}
SHIFTS = 3
"""Simulated shifts for each seed."""
MAX_SIMULATED = 16_384
"""Source rows that the shifts are drawn from."""
LABEL_SHIFT = 1.0
"""The spread of the log weight that a simulated shift gives each class."""
FEATURE_SHIFT = 0.3
"""The spread of a simulated shift's move of each number, in standard deviations."""


@dataclass(frozen=True, eq=False)
class SelectionStream:
    """A stream with its model: all that the trials' runs on it share."""

    run: Run
    """A run on this stream, whose method each trial replaces with its own."""
    model: Model
    imputer: dict[str, Any]
    """From `Run.started_imputer`."""
    evaluator: Evaluator
    source: Source | None
    """The training rows, if the trials train models of their own."""


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelFreeEvaluator(Evaluator):
    """Gives the scores that are expected if each row's label is drawn from `probabilities`."""

    probabilities: np.ndarray

    def scores(
        self, output: Output, objective: Objective | None = None, coverage: float | None = None
    ) -> dict[str, float]:
        count = len(output.scores)
        predicted = np.eye(self.target.outputs)[output.predictions]
        expected_confusion = self.probabilities[:count].T @ predicted
        return {"rows": count, **metrics.decision_scores(expected_confusion)}


def check_selection(spec: SweepSpec, task: Task) -> None:
    """Refuse a task that lacks the rows on which the spec selects."""
    if SPLITS.get(spec.select, spec.split) not in task.splits and not spec.unlabelled:
        raise TabtideError(
            f"The task {task.name!r} has no validation rows from a target. Set `select` to "
            "`simulated` or `source_validation`."
        )


def one_for_each_stream(runs: list[Run]) -> list[Run]:
    """One of each group of runs that differ only in their method."""
    streams = {(run.task, run.model_key, run.stream_key, repr(run.imputer)): run for run in runs}
    return list(streams.values())


def selection_streams(spec: SweepSpec, experiment: Experiment) -> Iterator[SelectionStream]:
    """The streams of a sweep whose models have been trained."""
    split = SPLITS.get(spec.select, spec.split)
    tasks = experiment.tasks
    if spec.select == "label_free":
        tasks = {name: _without_labels(task, spec) for name, task in tasks.items()}
    source = cache(lambda name: task_source(tasks[name]) if spec.trains else None)

    for group in by_model(experiment.runs).values():
        task = tasks[group[0].task]
        # Trials that repair need the checks' summaries, though the spec's own runs may not.
        repairing = [replace(group[0], options=RunOptions(repair=True))]
        model = experiment.models.load(group + repairing if "repair" in spec.space else group)
        tables = _tables(spec, task, split, model, group[0].seed)
        for base in one_for_each_stream(group):
            imputer = base.started_imputer(model)
            for name, table in tables.items():
                evaluator = stream_evaluator(replace(base, split=split), task, model, table)
                if spec.select == "label_free":
                    filled = model.imputer(imputer, base.seed).fill(evaluator.rows)
                    probabilities = model.scores(filled)
                    evaluator = LabelFreeEvaluator(**vars(evaluator), probabilities=probabilities)
                run = replace(base, split=name)
                yield SelectionStream(run, model, imputer, evaluator, source(task.name))


def _tables(
    spec: SweepSpec, task: Task, split: str, model: Model, seed: int
) -> dict[str, Labelled]:
    """The encoded tables that one model's trials are scored on, by the name that results give."""
    encoded = encode_split(task, split, model)
    if spec.select == "label_free":
        return {f"unlabelled {task.digest[:8]}": encoded}
    if spec.select != "simulated":
        return {split: encoded}
    sample = encoded.sample(MAX_SIMULATED)
    shifts = {}
    for number, rng in enumerate(np.random.default_rng(seed).spawn(SHIFTS), start=1):
        shifts[f"shift {number}"] = simulate_shift(sample, model, rng)
    return shifts


def _without_labels(task: Task, spec: SweepSpec) -> Task:
    """The task with one placeholder for all labels, so that not even the order depends on them."""
    frame = read_table(spec.unlabelled) if spec.unlabelled else task.splits["ood_validation"]
    placeholder = task.splits["train"][task.target].dropna().iloc[0]
    splits = task.splits | {"ood_validation": frame.assign(**{task.target: placeholder})}
    return replace(task, splits=splits, domains={} if spec.unlabelled else task.domains)


def simulate_shift(source: Labelled, model: Model, rng: np.random.Generator) -> Labelled:
    """Half of the rows, with label shift, a sampling bias along a random direction, and offsets."""
    dense = source.rows.dense
    projection = dense @ rng.normal(size=dense.shape[1])
    log_weights = projection / (projection.std() or 1)
    if model.classes:
        log_weights += rng.normal(0, LABEL_SHIFT, len(model.classes) + 1)[source.labels]
    # Gumbel noise draws without replacement: a repeated row would be its own nearest neighbour.
    ranked = np.argsort(-log_weights - rng.gumbel(size=len(log_weights)))
    kept = np.sort(ranked[: (len(ranked) + 1) // 2])
    rows = source.rows[kept]
    scales = np.array([0 if f.levels else f.scale for f in model.schema.features])
    moved = rows.cells + scales * rng.normal(0, FEATURE_SHIFT, len(scales))
    return Labelled(Rows(rows.schema, moved.astype(rows.cells.dtype)), source.labels[kept])
