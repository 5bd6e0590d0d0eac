"""The stream of a run: one of a task's splits in the run's order, with its fault and decrement."""

from dataclasses import replace

import numpy as np

from tabtide.data.decrement import Removal
from tabtide.data.faults import Fault
from tabtide.data.rows import Rows
from tabtide.data.source import Labelled, with_labels
from tabtide.data.tasks import Task
from tabtide.evaluation.evaluator import Evaluator
from tabtide.experiments.plan import Run, task_source
from tabtide.models.model import Model


def encode_split(task: Task, split: str, model: Model) -> Labelled:
    """The labelled rows of one of a task's splits. Their frame's index is their position in it."""
    frame = with_labels(task.splits[split].reset_index(drop=True), task.target)
    labels = model.target.encode(frame[task.target])
    known = ~np.isnan(labels)  # a number can be a code for a missing value
    rows = Rows.encode(model.schema, frame[known].drop(columns=task.target))
    return Labelled(rows, labels[known])


def stream_evaluator(run: Run, task: Task, model: Model, encoded: Labelled) -> Evaluator:
    """The evaluator of a run's stream, given its split as `encode_split` returns it."""
    domains = np.zeros(len(encoded.labels))
    if run.split in task.domains:
        assert encoded.rows.frame is not None
        domains = task.domains[run.split][encoded.rows.frame.index]
    evaluator = Evaluator(model.target, encoded.rows, encoded.labels)
    evaluator = evaluator.in_order(run.stream, domains, run.seed)

    rows = evaluator.rows
    if run.fault:
        rows = Fault(**run.fault).inject(rows, lambda: task_source(task), run.seed)
    removal = Removal(**run.removal)
    removed = removal.choose(model.schema.names, run.decrement, run.seed)
    if removed:
        late = np.arange(len(rows)) >= int(removal.after * len(rows))
        rows = rows.masked(late[:, None] & np.isin(model.schema.names, removed))
    return replace(evaluator, rows=rows)
