"""Whether the rows to score have the columns and the classes of the training rows."""

import logging
from collections.abc import Iterable

import pandas as pd

from tabtide.checks import renames
from tabtide.data.files.origin import name_of
from tabtide.data.headers import match_headers
from tabtide.data.target import Target
from tabtide.data.tasks import Task
from tabtide.errors import TabtideError, listing
from tabtide.experiments.plan import task_source

log = logging.getLogger(__name__)


def check_tasks(tasks: Iterable[Task], split: str) -> list[str]:
    """Refuse a likely rename or wholly foreign labels, and log and return what else differs."""
    notes = []
    for task in tasks:
        rows = task.splits[split]
        for note in (_absent_columns(task, rows), _unknown_labels(task, rows)):
            if note:
                notes.append(f"In the task {task.name!r}, {name_of(rows)} {note}")
                log.warning(notes[-1])
    return notes


def _absent_columns(task: Task, rows: pd.DataFrame) -> str | None:
    names = [str(name) for name in task.splits["train"].columns]
    found = match_headers(names, rows.columns)
    if len(found) == len(names):
        return None
    source = task_source(task)
    absent = [column for column in source.schema.columns if column.name not in found]
    if not absent:
        return None
    quantiles = renames.prepare(source)
    for header, cells in rows.drop(columns=list(found.values())).items():
        name = renames.UnknownColumn(str(header), cells, quantiles).likeliest(absent)
        if name:
            raise TabtideError(
                f"{name_of(rows)} lacks the column {name!r}, and {header!r} looks like it under "
                "another name. If it is, rename it in that file; if not, remove it from there."
            )
    return f"lacks {listing(column.name for column in absent)}, which every run must do without."


def _unknown_labels(task: Task, rows: pd.DataFrame) -> str | None:
    known = task.splits["train"][task.target].dropna()
    labels = rows[task.target].dropna()
    if labels.isin(known.unique()).all():
        return None
    target = Target.fit(known, task.options.get("task"))
    if not target.classes:
        return None
    unknown = labels[target.encode(labels) == len(target.classes)]
    if unknown.empty:
        return None
    theirs, ours = listing(unknown.unique().tolist()), listing(target.classes)
    if len(unknown) == len(labels):
        raise TabtideError(
            f"In {name_of(rows)}, the rows to score have the labels {theirs}, and none of the "
            f"classes {ours}. Spell the labels as the training rows do."
        )
    return (
        f"has {theirs} in {len(unknown):,} of the {len(labels):,} rows to score. The classes are "
        f"{ours}, so those rows count as wrong."
    )
