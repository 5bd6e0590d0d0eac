"""An experiment's spec: read from YAML, overridden from the command line, and checked."""

import os
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator, model_validator

from tabtide.arguments import LISTED, checked
from tabtide.data.decrement import Decrement, Fraction
from tabtide.data.faults import Fault
from tabtide.data.stream_orders import Stream
from tabtide.data.tasks import TableTask, task_name
from tabtide.errors import TabtideError
from tabtide.evaluation.options import RunOptions, split_entry
from tabtide.experiments.spec_paths import anchored
from tabtide.impute import IMPUTERS
from tabtide.methods import METHODS
from tabtide.models import BACKBONES
from tabtide.models.devices import check_gpus
from tabtide.package_files import find
from tabtide.registry import Count, NonNegative, Registry, Seed
from tabtide.storage import parse_yaml

Split = Literal["ood_test", "ood_validation", "id_test"]
_Decrement = Annotated[
    Annotated[Fraction, Tag("share")] | Annotated[Decrement, Tag("entry")],
    Discriminator(lambda given: "entry" if isinstance(given, dict | Decrement) else "share"),
]
_Text = Annotated[
    str, BeforeValidator(lambda v: str(v) if isinstance(v, int | float | date) else v)
]
_Label = Annotated[_Text, Field(min_length=1)]
_AXES = ("tasks", "backbones", "methods", "imputers", "streams", "decrements", "seeds")


class Spec(RunOptions):
    """A grid of runs: every combination of the listed values."""

    title: _Text = "tabtide"
    description: _Text = ""
    tasks: Annotated[list[str | TableTask], LISTED, Field(min_length=1)]
    backbones: Annotated[list[dict[str, Any]], Field(min_length=1, validate_default=True)] = [
        {"name": "mlp"}
    ]
    methods: Annotated[list[dict[str, Any]], Field(min_length=1, validate_default=True)] = [
        {"name": "source"},
        {"name": "auto"},
    ]
    """Besides its settings, a method can have a `label` and its own `RunOptions`."""
    imputers: Annotated[list[dict[str, Any]], Field(min_length=1, validate_default=True)] = [
        {"name": "native"}
    ]
    streams: Annotated[list[Stream], LISTED, Field(min_length=1)] = ["shuffled"]
    decrements: Annotated[list[_Decrement], LISTED, Field(min_length=1)] = [0.0]
    """The share of the columns that is absent, or an entry that says which they are."""
    faults: Annotated[list[Fault], LISTED] = []
    """Ways of breaking a column. Each is played beside the unbroken stream."""
    seeds: Annotated[list[Seed], LISTED, Field(min_length=1)] = [0]
    split: Split = "ood_test"

    # How the work is done. None of these changes a stream's result, so none is in a run's key.
    shard_size: Count = 16_384
    """Rows between checkpoints, rounded up to whole batches."""
    models: Path | None = None
    """A folder of trained models to share between jobs; by default, `models` in the output."""
    workers: Count = 1
    """Ray Train workers for each model."""
    threads: Count = 1
    """CPU cores for each worker and actor."""
    gpus: NonNegative = 0
    """GPUs for each worker and actor; a fraction shares one."""

    provenance: dict[str, Any] = {}
    """Package versions, data hashes and notes. A run writes them, and ignores what it is given."""

    @property
    def has_coverage(self) -> bool:
        """Whether any run gives intervals or sets."""
        return any(self.for_entry(entry).coverage for entry in self.methods)

    @model_validator(mode="before")
    @classmethod
    def _lists_and_paths(cls, given: Any) -> Any:
        """Commas make a list, and paths become absolute, so that a written spec runs anywhere."""
        if not isinstance(given, dict):
            return given
        given = dict(given)
        for key in _AXES:
            if isinstance(given.get(key), str):
                given[key] = [part.strip() for part in given[key].split(",")]
        return anchored(given, Path.cwd())

    @model_validator(mode="after")
    def _gpus_are_used(self) -> Self:
        if self.gpus:
            backbones = [BACKBONES.create(without_label(entry)) for entry in self.backbones]
            check_gpus(self.gpus, backbones)
        return self

    @field_validator("models", mode="before")
    @classmethod
    def _on_a_disk(cls, models: Any) -> Any:
        if "://" in str(models):
            raise TabtideError("`models` is a folder on a disk. Only the output can be a URI.")
        return models

    @field_validator("tasks", mode="before")
    @classmethod
    def _own_tables(cls, tasks: Any) -> Any:
        listed = tasks if isinstance(tasks, list) else [tasks]
        return [TableTask.model_validate(t) if isinstance(t, dict) else t for t in listed]

    @field_validator("tasks")
    @classmethod
    def _distinct_names(cls, tasks: list[str | TableTask]) -> list[str | TableTask]:
        name = _repeated([task_name(task) for task in tasks])
        if name:
            raise TabtideError(f"Two tasks are called {name!r}. Give each a `name`.")
        return tasks

    @field_validator("backbones", "methods", "imputers", mode="before")
    @classmethod
    def _resolve(cls, given: Any, info: Any) -> list[dict[str, Any]]:
        registry: Any = {"backbones": BACKBONES, "methods": METHODS, "imputers": IMPUTERS}
        entries = given if isinstance(given, list) else [given]
        entries = [resolve(registry[info.field_name], entry) for entry in entries]
        labels = [entry["label"] for entry in entries if "label" in entry]
        labels += {entry["name"] for entry in entries if "label" not in entry}
        label = _repeated(labels)
        if label:
            raise TabtideError(f"Two entries are called {label!r}. Give each its own `label`.")
        return entries


def resolve(registry: Registry[Any], given: Any) -> dict[str, Any]:
    """Check an entry of a spec, and spell out all of its settings."""
    entry = given if isinstance(given, dict) else {"name": str(given)}
    settings, options = split_entry(entry) if registry is METHODS else (without_label(entry), {})
    resolved = registry.describe(registry.create(settings))
    if entry.get("label") is not None:
        resolved["label"] = checked(f"{resolved['name']}: label", entry["label"], _Label)
    own = checked(resolved["name"], options, RunOptions)
    return resolved | own.model_dump(mode="json", include=set(options))


def without_label(entry: dict[str, Any]) -> dict[str, Any]:
    """A backbone's or an imputer's entry as its name and settings."""
    return {key: value for key, value in entry.items() if key != "label"}


def read_spec(folder: str, name: str, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """Read a file, or a spec shipped in `jobs` or `tuners`, and apply KEY=VALUE overrides."""
    path = find(folder, name)
    given = parse_yaml(path.read_bytes(), path)
    if not isinstance(given, dict):
        raise TabtideError(f"{path} is not a spec: it should map keys such as `tasks` to values.")
    # Not absolute, since `submit` takes an absolute path that is missing here for one on the head.
    given = anchored(given, os.path.relpath(path.parent.resolve()))
    overrides = list(overrides)
    if path != Path(name) and any(override.startswith("tasks=") for override in overrides):
        given.pop("description", None)  # a shipped one speaks of its own tasks
    for override in overrides:
        _apply(override, given)
    return given


def _apply(override: str, spec: dict[str, Any]) -> None:
    """Set one KEY=VALUE in a spec. Dots in the key lead into nested mappings."""
    key, equals, value = override.partition("=")
    if not equals:
        raise TabtideError(f"{override!r} is not of the form KEY=VALUE.")
    *parents, last = key.strip().split(".")
    node = spec
    for parent in parents:
        node = node.setdefault(parent, {})
        if not isinstance(node, dict):
            raise TabtideError(f"In {override!r}, {parent!r} has no keys: set it as a whole.")
    node[last] = value if key in ("title", "description") else parse_yaml(value, repr(override))


def _repeated(names: list[str]) -> str | None:
    return next((name for name in names if names.count(name) > 1), None)
