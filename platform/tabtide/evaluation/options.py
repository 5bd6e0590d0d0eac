"""The options of an evaluation that are not settings of a method, and the names of methods."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from tabtide.adapter import Coverage
from tabtide.arguments import Strict
from tabtide.decisions.objectives import Objective, describe_objective
from tabtide.evaluation.evaluator import LabelSchedule
from tabtide.methods import METHODS
from tabtide.registry import Count, Share


class RunOptions(Strict):
    """A spec or `evaluate` sets these for all methods, and a method's entry for that one alone."""

    batch_size: Count = 512
    objective: Objective | None = None
    """Given for all methods, it leaves out those that predict the likeliest class by default."""
    repair: bool | None = None
    """Whether broken columns are repaired. By default each method has its own answer."""
    coverage: Coverage | None = None
    """The share of the labels that intervals or sets are to hold."""
    label_delay: Annotated[int, Field(ge=0)] | None = None
    """The further rows that are predicted before a row's label arrives."""
    label_share: Share | None = None
    """The share of the labels that arrive. With neither this nor a delay, none do."""

    def for_entry(self, entry: Mapping[str, Any]) -> "RunOptions":
        """The options that hold for one method's entry."""
        shared = self.model_dump(include=set(RunOptions.model_fields))
        if METHODS[entry["name"]].default_objective is None:
            shared["objective"] = None
        _, own = split_entry(entry)
        return RunOptions.parse(shared | own, entry["name"])

    def schedule(self, seed: int) -> LabelSchedule:
        """When labels arrive. A delay alone means all of them, and a share alone means no delay."""
        if self.label_share == 0 or (self.label_delay is None and self.label_share is None):
            return LabelSchedule()
        return LabelSchedule(self.label_delay or 0, self.label_share or 1.0, seed)

    def adapter_arguments(self) -> dict[str, Any]:
        """The options that `Adapter` takes."""
        return {"objective": self.objective, "repair": self.repair, "coverage": self.coverage}


def split_entry(entry: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A method's entry as its name with its settings, and its options. The `label` is dropped.

    A plugin's own setting may have an option's name, and then stays a setting.
    """
    names = set(RunOptions.model_fields)
    if "name" in entry:
        component: Any = METHODS[entry["name"]]
        names -= {field.name for field in dataclasses.fields(component)}
    options = {key: value for key, value in entry.items() if key in names}
    method = {key: value for key, value in entry.items() if key not in (*options, "label")}
    return method, options


def display_name(name: str, component: Any, settings: Mapping[str, Any]) -> str:
    """A name with those of the settings that are not the defaults, as in "ot3a (alpha=0.2)".

    Args:
        name: Of a method, backbone or imputer.
        component: Its dataclass.
        settings: The settings and options to consider.
    """
    defaults = {field.name: field.default for field in dataclasses.fields(component)}
    changed = []
    for key, value in settings.items():
        if value != defaults.get(key):
            changed.append(f"{key}={as_cell(key, value)}")
    return f"{name} ({', '.join(changed)})" if changed else name


def as_cell(key: str, value: Any) -> Any:
    """A setting's or an option's value as one cell of a table."""
    return describe_objective(value) if key == "objective" and value is not None else value
