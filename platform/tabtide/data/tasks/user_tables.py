"""A user's own table as a task."""

import re
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from tabtide.arguments import LISTED, Strict
from tabtide.data.columns import Category, fold
from tabtide.data.dates import dates
from tabtide.data.files.compression import DECOMPRESSORS
from tabtide.data.files.origin import refusal
from tabtide.data.files.reading import Dialect, read_like, read_table
from tabtide.data.headers import find_header
from tabtide.data.numbers import numbers
from tabtide.data.source import with_labels
from tabtide.data.splits import latest, split_validation, validation_choice
from tabtide.data.target import Problem
from tabtide.data.tasks.decrement import holdout
from tabtide.data.tasks.tableshift_exports import load_export
from tabtide.data.tasks.task import TARGET_SPLITS, Task, five_splits
from tabtide.data.type_inference import Kind
from tabtide.errors import TabtideError, listing, unknown

Value = bool | int | float | str | date
Name = Annotated[str, Field(coerce_numbers_to_str=True)]
Names = Annotated[list[Name], LISTED]
_ENDING = re.compile(rf"\.[a-z]\w*({'|'.join(map(re.escape, DECOMPRESSORS))})?$", re.IGNORECASE)


class Split(Strict):
    """Which rows the model is deployed on, in one of three ways.

    {column: region, deploy: [south, west]}, and optionally train: [north]
    {time: signed_up, since: 2024-01-01}; without `since`, the latest fifth
    {file: next_month.csv}
    """

    column: Name | None = None
    deploy: Annotated[list[Value], LISTED] = []
    train: Annotated[list[Value], LISTED] = []
    time: str | None = None
    since: int | float | date | datetime | str | None = None
    file: Path | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        ways = "column deploy", "column deploy train", "time", "time since", "file"
        if " ".join(key for key, value in self if value not in (None, [])) not in ways:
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
    target: Name | None = None
    split: Split | Literal["tableshift"] | None = None
    name: Name | None = None
    task: Problem | None = None
    drop: Names = []
    keep: Names = []
    categorical: Names = []
    types: dict[Name, Kind] = {}
    missing_codes: dict[Name, Annotated[list[float], LISTED]] | Literal[False] | None = None
    validation: Name | None = None
    """A time or group column, or a file."""
    read: Dialect = Dialect()

    @model_validator(mode="after")
    def _has_target(self) -> Self:
        if self.target is None and self.split != "tableshift":
            raise TabtideError(f"Name the column to predict in {self.table}: target: NAME.")
        return self

    @property
    def label(self) -> str:
        """The task's name in results: as given, or the file's."""
        return self.name or _ENDING.sub("", self.table.name) or self.table.name

    @property
    def column(self) -> str | None:
        """The column that defines the split, and so is not a feature."""
        return (self.split.column or self.split.time) if isinstance(self.split, Split) else None

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments for training."""
        types = dict.fromkeys(self.categorical, "category") | self.types
        options: dict[str, Any] = {
            "task": self.task,
            "drop": [name for name in self.drop if name != self.column],
            "keep": [name for name in self.keep if name != self.column],
            "types": {name: kind for name, kind in types.items() if name != self.column},
        }
        options = {key: value for key, value in options.items() if value}
        if self.missing_codes is not None:
            options["missing_codes"] = self.missing_codes
        return options


def load_table_task(spec: TableTask) -> Task:
    """Read and split the table. The splits keep its index, so that a message can name a row."""
    if isinstance(spec.split, str):
        return replace(load_export(spec.label, spec.table.expanduser()), options=spec.options)
    target, split, column = str(spec.target), spec.split, spec.column
    frame = with_labels(read_table(spec.table, **spec.read.model_dump()), target)
    if column:
        header = find_header(frame, column)
        if header == target:
            raise TabtideError(f"The target, {target!r}, cannot also define the split.")
        frame = frame.rename(columns={header: column})
    validation = validation_choice(spec.validation, frame, spec.read)
    if split is None:
        return Task(spec.label, target, holdout(frame, target, validation), spec.options)

    removed = [column] if column else []
    splits = five_splits(
        spec.label, *_source_and_target(frame, split, target, spec.read), [target, *removed]
    )
    if validation is not None:
        source = frame.loc[splits["train"].index.union(splits["validation"].index)]
        splits["train"], splits["validation"] = split_validation(source, target, validation)
    domains = {s: splits[s][column].to_numpy() for s in TARGET_SPLITS if split.column}
    splits = {name: rows.drop(columns=removed, errors="ignore") for name, rows in splits.items()}
    return Task(spec.label, target, splits, spec.options, domains)


def _source_and_target(
    frame: pd.DataFrame, split: Split, target: str, dialect: Dialect
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows to train on and the rows to deploy on."""
    if split.file:
        return frame, with_labels(read_like(frame, split.file, dialect), target)
    if split.time:
        times = _times(frame[split.time])
        later = _since(times, split.since)
        return frame[~later], frame[later].iloc[np.argsort(times[later].to_numpy(), kind="stable")]
    cells = frame[split.column]
    deployed = _among(cells, split.deploy)
    source = _among(cells, split.train) if split.train else ~deployed
    both = source & deployed
    if both.any():
        raise TabtideError(f"{listing(cells[both].unique().tolist())} is in train and in deploy.")
    return frame[source], frame[deployed]


def _among(cells: pd.Series, values: list[Value]) -> np.ndarray:
    """Mark the rows that hold one of `values`, each of which must occur."""
    column = Category.fit(str(cells.name), cells)
    wanted = [column.codes[value] for value in values]
    for value, code in zip(values, wanted, strict=True):
        if np.isnan(code):
            raise unknown(f"value of {cells.name!r},", value, map(str, column.levels))
    alike = {fold(column.levels[int(code)]) for code in wanted}
    chosen = np.array([fold(level) in alike for level in column.levels])
    return chosen[column.codes.of(cells).astype(int)]


def _times(cells: pd.Series) -> pd.Series:
    times = pd.Series(numbers(cells) if cells.dtype.kind in "fiu" else dates(cells))
    if times.isna().any():
        raise refusal(cells, times.isna().to_numpy(), "is no time, so the split cannot place it.")
    return times


def _since(times: pd.Series, since: Any) -> np.ndarray:
    """Mark the rows from a date or a number on, or the latest fifth."""
    if since is None:
        return latest(times, len(times) // 5)
    dated = times.dtype.kind == "M"
    try:
        start = (dates if dated else numbers)(pd.Series([str(since)]))[0]
    except TabtideError:
        form = "a date such as 2024-12-31" if dated else "a number, as its column is"
        raise TabtideError(f"`since` must be {form}, not {str(since)!r}.") from None
    return (times >= start).to_numpy()
