"""The streams on which a sweep selects, and those on which it tests the winner."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from tabtide.data.files.reading import read_table
from tabtide.data.rows import Rows
from tabtide.data.source import Labelled
from tabtide.data.tasks import Task
from tabtide.errors import TabtideError
from tabtide.experiments.evaluator import Evaluator, encode_split
from tabtide.experiments.model_store import ModelStore, by_model
from tabtide.experiments.plan import MAX_RUNS, Run, check_size, plan, task_source
from tabtide.experiments.sweeps.stage import Stage
from tabtide.experiments.sweeps.tuner import Tuner
from tabtide.impute import IMPUTERS
from tabtide.models.model import Model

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


def base_runs(tuner: Tuner, tasks: Mapping[str, Task]) -> list[Run]:
    """The runs of the tuner's methods as they stand, on the test streams."""
    check_size(tuner)
    for task in tasks.values():
        if SPLITS.get(tuner.select, tuner.split) not in task.splits and not tuner.unlabelled:
            raise TabtideError(
                f"The task {task.name!r} has no validation rows from a target. Set `select` to "
                "`simulated` or `source_validation`."
            )
    runs = [run for task in tasks.values() for run in plan(tuner, task)]
    if (count := tuner.count() * len(runs) // len(tuner.methods)) > MAX_RUNS:
        raise TabtideError(f"The tuner has {count:,} runs; the limit is {MAX_RUNS:,}.")
    return runs


def build_stages(
    tuner: Tuner, runs: list[Run], tasks: Mapping[str, Task], store: ModelStore
) -> tuple[list[Stage], list[Stage]]:
    """The stages of the trials, and those of the winner's test. A study has no such test."""
    trying: list[Stage] = []
    testing: list[Stage] = []
    source = cache(lambda name: task_source(tasks[name]) if tuner.trains else None)
    encoded: dict[tuple[str, str], tuple[Task, Labelled]] = {}

    def stages(run: Run, model: Model, select: str) -> Iterator[Stage]:
        split: Any = SPLITS.get(select, tuner.split)
        # A schema depends on the task alone, so all its models read the same encoded rows.
        if (run.task, select) not in encoded:
            task = tasks[run.task]
            task = _unlabelled(task, tuner) if select == "label_free" else task
            encoded[run.task, select] = task, encode_split(task, split, model)
        task, rows = encoded[run.task, select]
        imputer = model.imputer(run.imputer, run.seed)
        run = dataclasses.replace(run, split=split, imputer=IMPUTERS.describe(imputer))
        for origin, variant in _variants(task, split, rows, model, select, run.seed).items():
            evaluator = Evaluator(run, task, model, variant)
            yield Stage(model, evaluator, imputer, origin, select != "label_free", source(run.task))

    for group in by_model(runs).values():
        model = store.load(group)
        streams = {repr((r.task, r.stream, r.decrement, r.removal, r.imputer)): r for r in group}
        for run in streams.values():
            trying += stages(run, model, tuner.select)
            testing += stages(run, model, "none") if tuner.select != "none" else []
    return trying, testing


def _variants(
    task: Task, split: str, rows: Labelled, model: Model, select: str, seed: int
) -> dict[str, Labelled]:
    if select == "simulated":
        rngs = np.random.default_rng(seed).spawn(SHIFTS)
        rows = rows.sample(MAX_SIMULATED)
        return {f"shift {i + 1}": simulate_shift(rows, model, rng) for i, rng in enumerate(rngs)}
    return {f"unlabelled {task.digest[:8]}" if select == "label_free" else split: rows}


def _unlabelled(task: Task, tuner: Tuner) -> Task:
    """The task with one placeholder for all labels, so that not even the order depends on them."""
    frame = read_table(tuner.unlabelled) if tuner.unlabelled else task.splits["ood_validation"]
    placeholder = task.splits["train"][task.target].dropna().iloc[0]
    splits = task.splits | {"ood_validation": frame.assign(**{task.target: placeholder})}
    domains = {} if tuner.unlabelled else task.domains
    return dataclasses.replace(task, splits=splits, domains=domains)


def simulate_shift(source: Labelled, model: Model, rng: np.random.Generator) -> Labelled:
    """Half of the rows, with another class mix, drawn to one side, and with their numbers moved."""
    dense = source.rows.dense
    side = dense @ rng.normal(size=dense.shape[1])
    weights = side / (side.std() or 1)
    if model.classes:
        weights += rng.normal(0, LABEL_SHIFT, len(model.classes) + 1)[source.labels]
    # Gumbel noise draws without replacement: a repeated row would be its own nearest neighbour.
    ranked = np.argsort(-weights - rng.gumbel(size=len(weights)))
    kept = np.sort(ranked[: (len(ranked) + 1) // 2])
    rows = source.rows[kept]
    scales = np.array([0 if f.levels else f.scale for f in model.schema.features])
    moved = rows.cells + scales * rng.normal(0, FEATURE_SHIFT, len(scales))
    return Labelled(Rows(rows.schema, moved.astype(rows.cells.dtype)), source.labels[kept])
