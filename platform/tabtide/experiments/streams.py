"""The stream of a run: one of a task's splits, in the run's order and without its columns."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tabtide.data.decrement import Removal
from tabtide.data.source import Labelled, with_labels
from tabtide.data.tasks import Task
from tabtide.evaluation.evaluator import Evaluator
from tabtide.experiments.plan import Run
from tabtide.models.model import Model


def encode_split(task: Task, split: str, model: Model) -> Labelled:
    """The labelled rows of one of a task's splits, under the model's schema."""
    frame = with_labels(task.splits[split], task.target)
    rows = model.encode(frame.drop(columns=task.target))
    return Labelled(rows, model.target.encode(frame[task.target]))


def stream_evaluator(run: Run, task: Task, model: Model, encoded: Labelled) -> Evaluator:
    """The evaluator of a run, given its split as `encode_split` returns it."""
    evaluator = Evaluator(model.target, encoded.rows, encoded.labels)
    evaluator = evaluator.in_order(run.stream, _domains(task, run.split, len(evaluator)), run.seed)
    removal, names = Removal(**run.removal), model.schema.names
    removed = removal.choose(names, run.decrement, run.seed)
    if not removed:
        return evaluator
    late = np.arange(len(evaluator)) >= int(removal.after * len(evaluator))
    absent = late[:, None] & np.isin(names, removed)
    return replace(evaluator, rows=evaluator.rows.masked(absent))


def _domains(task: Task, split: str, rows: int) -> np.ndarray:
    """The domain of each of a split's labelled rows. A split without domains is one domain."""
    if split not in task.domains:
        return np.zeros(rows)
    frame = task.splits[split]
    domains = pd.Series(task.domains[split], index=frame.index)
    return domains[frame[task.target].notna()].to_numpy()
