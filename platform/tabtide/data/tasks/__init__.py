"""Tasks by name, and users' own tables as tasks."""

import os
from importlib.metadata import entry_points
from pathlib import Path

from tabtide.data.tasks import decrement, downloads, shift, surveys, tableshift, tableshift_exports
from tabtide.data.tasks.task import SPLITS, CatalogueEntry, Task, shift_task
from tabtide.data.tasks.user_tables import Split, TableTask, load_table_task
from tabtide.errors import unknown

__all__ = [
    "CATALOGUE",
    "SPLITS",
    "CatalogueEntry",
    "Split",
    "TableTask",
    "Task",
    "load_task",
    "shift_task",
    "task_files",
    "task_name",
]

_SHIFT_TASKS = (
    shift.randhie,
    tableshift.readmission,
    surveys.lead,
    shift.diabetes_2020,
    shift.bank,
    shift.shoppers,
    shift.hotel,
    shift.wine,
    tableshift.heloc,
    surveys.voting,
    surveys.diabetes,
    tableshift.assistments,
)
CATALOGUE = {load.__name__: CatalogueEntry(load.__doc__ or "", load) for load in _SHIFT_TASKS} | {
    table.name: CatalogueEntry(table.summary, table.load) for table in decrement.TABLES
}
for _plugin in entry_points(group="tabtide.tasks"):
    CATALOGUE.setdefault(_plugin.name, CatalogueEntry.of_plugin(_plugin))


def load_task(task: str | TableTask, data: Path | None = None) -> Task:
    """Load a task from `data` or TABTIDE_DATA; with neither, open files are downloaded."""
    if isinstance(task, TableTask):
        return load_table_task(task)
    folder = data or os.environ.get("TABTIDE_DATA")
    data = Path(folder).expanduser() if folder else None
    if task_name(task).startswith(tableshift_exports.PREFIX):
        return tableshift_exports.load_tableshift(
            task.removeprefix(tableshift_exports.PREFIX), data
        )
    return CATALOGUE[task].load(data)


def task_files(tasks: list[str | TableTask], data: Path) -> dict[str, Path]:
    """The files and folders that the named tasks read, by their place in the data folder."""
    found: dict[str, Path] = {}
    token = downloads.LOCATED.set(found)
    try:
        for task in tasks:
            if isinstance(task, str) and task.startswith(tableshift_exports.PREFIX):
                exports = data.glob(f"tableshift/{task.removeprefix(tableshift_exports.PREFIX)}*")
                found |= {path.relative_to(data).as_posix(): path for path in exports}
            elif isinstance(task, str):
                load_task(task, data)
    finally:
        downloads.LOCATED.reset(token)
    return found


def task_name(task: str | TableTask) -> str:
    """Return the name that results carry, without loading; an unknown name is refused."""
    if isinstance(task, TableTask):
        return task.label
    if task not in CATALOGUE and not task.startswith(tableshift_exports.PREFIX):
        raise unknown("task", task, CATALOGUE)
    return task
