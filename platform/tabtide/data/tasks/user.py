"""A user's own table as a task."""

from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from tabtide.data.columns import Codes, scalar
from tabtide.data.headers import find_header
from tabtide.data.kinds import Kind
from tabtide.data.moments import dates
from tabtide.data.notation import numbers
from tabtide.data.origin import refusal
from tabtide.data.reading import Dialect, read_table
from tabtide.data.source import with_labels
from tabtide.data.splits import latest, split_validation
from tabtide.data.tasks.decrement import holdout
from tabtide.data.tasks.external import load_export
from tabtide.data.tasks.task import TARGET_SPLITS, Task, deal
from tabtide.errors import TabtideError, listing, unknown
from tabtide.registry import Strict

Value = bool | int | float | str | date


class Split(Strict):
    """Which rows the model is deployed on, in one of three ways.

    {column: region, deploy: [south, west]}, and optionally train: [north]
    {time: signed_up, since: 2024-01-01}; without `since`, the latest fifth
    {file: next_month.csv}
    """

    column: str | None = None
    deploy: list[Value] | Value | None = None
    train: list[Value] | Value | None = None
    time: str | None = None
    since: int | float | date | datetime | str | None = None
    file: Path | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        ways = "column deploy", "column deploy train", "time", "time since", "file"
        if " ".join(key for key, value in self if value is not None) not in ways:
            raise TabtideError(
                "A split is {column: NAME, deploy: [VALUES]}, {time: NAME, since: DATE} "
                "or {file: PATH}."
            )
        return self


class TableTask(Strict):
    """A table, its target and its split. With no split, a random fifth is scored.

    With `split: tableshift`, `table` is a folder that TableShift exported.
    """

    table: Path
    target: str | None = None
    split: Split | Literal["tableshift"] | None = None
    name: str | None = None
    task: Literal["classification", "regression"] | None = None
    drop: list[str] = []
    keep: list[str] = []
    categorical: list[str] = []
    types: dict[str, Kind] = {}
    validation: str | None = None
    read: Dialect = Dialect()

    @model_validator(mode="after")
    def _has_target(self) -> Self:
        if self.target is None and self.split != "tableshift":
            raise TabtideError(f"Name the column to predict in {self.table}: target: NAME.")
        return self

    @property
    def label(self) -> str:
        """The task's name in results: as given, or the file's."""
        return self.name or self.table.name.partition(".")[0] or self.table.name

    @property
    def column(self) -> str | None:
        """The column that defines the split, and so is not a feature."""
        return (self.split.column or self.split.time) if isinstance(self.split, Split) else None

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments for training."""
        types = dict.fromkeys(self.categorical, "category") | self.types
        options = {
            "task": self.task,
            "drop": [name for name in self.drop if name != self.column],
            "keep": [name for name in self.keep if name != self.column],
            "types": {name: kind for name, kind in types.items() if name != self.column},
        }
        return {key: value for key, value in options.items() if value}


def load_table_task(spec: TableTask) -> Task:
    """Read and split the table. The splits keep its index, so that a message can name a row."""
    if isinstance(spec.split, str):
        return replace(load_export(spec.label, spec.table.expanduser()), options=spec.options)
    target, split, column = str(spec.target), spec.split, spec.column
    if column == target:
        raise TabtideError(f"The target, {target!r}, cannot also define the split.")
    frame = with_labels(read_table(spec.table, **spec.read.model_dump()), target)
    if column:
        frame = frame.rename(columns={find_header(frame, column): column})
    if split is None:
        return Task(spec.label, target, holdout(frame, target, spec.validation), spec.options)

    removed = [column] if column else []
    splits = deal(spec.label, *_sides(frame, split, target, spec.read), [target, *removed])
    if spec.validation:
        source = frame.loc[splits["train"].index.union(splits["validation"].index)]
        splits["train"], splits["validation"] = split_validation(source, target, spec.validation)
    domains = {s: splits[s][column].to_numpy() for s in TARGET_SPLITS if split.column}
    splits = {name: rows.drop(columns=removed) for name, rows in splits.items()}
    return Task(spec.label, target, splits, spec.options, domains)


def _sides(
    frame: pd.DataFrame, split: Split, target: str, dialect: Dialect
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows to train on and the rows to deploy on."""
    if split.file:
        text = frame.select_dtypes("str").columns
        other = with_labels(read_table(split.file, text=text, **dialect.model_dump()), target)
        return frame, other
    if split.time:
        deployed = _since(frame[split.time], split.since)
        return frame[~deployed], frame[deployed]
    cells = frame[split.column]
    deployed = _among(cells, split.deploy)
    source = ~deployed if split.train is None else _among(cells, split.train)
    if (both := source & deployed).any():
        raise TabtideError(f"{listing(cells[both].unique().tolist())} is in train and in deploy.")
    return frame[source], frame[deployed]


def _among(cells: pd.Series, values: Any) -> np.ndarray:
    """Mark the rows that hold one of `values`, each of which must occur."""
    values = values if isinstance(values, list) else [values]
    # YAML reads no and yes as booleans.
    spoken = {False: "no", True: "yes"}
    marks = np.zeros(len(cells), dtype=bool)
    for value in values:
        rows = Codes([scalar(value)]).of(cells) == 0
        if not rows.any() and isinstance(value, bool):
            rows = Codes([spoken[value]]).of(cells) == 0
        if not rows.any():
            raise unknown(f"value of {cells.name!r},", value, map(str, cells.dropna().unique()))
        marks |= rows
    return marks


def _since(cells: pd.Series, since: Any) -> np.ndarray:
    """Mark the rows from a date or a number on, or the latest fifth."""
    counted = cells.dtype.kind in "fiu"
    times = pd.Series(numbers(cells) if counted else dates(cells))
    if times.isna().any():
        raise refusal(cells, times.isna().to_numpy(), "is no time, so the split cannot place it.")
    if since is None:
        return latest(times, len(times) // 5)
    start = pd.Series([str(since)], name="since")
    return (times >= (numbers(start) if counted else dates(start))[0]).to_numpy()
