"""A search space: the values that each setting may take."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

import numpy as np
import optuna
from pydantic import Field, FiniteFloat, model_validator

from tabtide.arguments import Strict
from tabtide.errors import TabtideError
from tabtide.experiments.results import method_column

Settings = dict[str, Any]
DIGITS = 3
"""Numbers from a range are rounded to this many significant digits, to be read and retyped."""


class Axis(Strict):
    """One setting's values: a list, or a range. `when` names the choices under which it counts."""

    values: Annotated[list[Any], Field(min_length=1)] | None = None
    low: FiniteFloat | None = None
    high: FiniteFloat | None = None
    log: bool = False
    steps: Annotated[int, Field(ge=2, le=1000)] | None = None
    """Turns a range into this many evenly spaced values."""
    when: Settings = Field(default_factory=dict)

    @model_validator(mode="after")
    def _list_or_range(self) -> Self:
        if self.values:
            if (self.low, self.high, self.steps) != (None, None, None):
                raise TabtideError("give either `values` or a range, not both.")
        elif self.low is None or self.high is None or self.low >= self.high:
            raise TabtideError("give a list of values, or a `low` that is below a `high`.")
        elif self.log and self.low <= 0:
            raise TabtideError(f"a range with `log` must lie above zero, and `low` is {self.low}.")
        return self

    @property
    def listed(self) -> bool:
        """Whether the values can be counted."""
        return bool(self.values or self.steps)

    @property
    def fixed(self) -> bool:
        """Whether there is one value, which then holds in every trial."""
        return len(self.values or ()) == 1

    def offers(self, value: Any, default: Any) -> bool:
        """Whether trials can be expected to take this very value."""
        whole = _is_whole(default)
        if self.listed:
            return value in self.choices(whole)
        assert self.low is not None and self.high is not None
        return whole and isinstance(value, int) and self.low <= value <= self.high

    def applies(self, settings: Settings) -> bool:
        """Whether this setting matters, given the choices before it."""
        return all(settings.get(name) == value for name, value in self.when.items())

    def choices(self, whole: bool) -> list[Any]:
        """Every value of a listed axis."""
        if self.values:
            return self.values
        spaced: Any = np.geomspace if self.log else np.linspace
        points = spaced(self.low, self.high, self.steps)
        return list(dict.fromkeys(self._rounded(point, whole) for point in points))

    def draw(self, name: str, whole: bool, trial: optuna.Trial) -> Any:
        """The value that a trial's sampler suggests."""
        if self.listed:
            choices = self.choices(whole)
            return choices[trial.suggest_categorical(name, range(len(choices)))]
        assert self.low is not None and self.high is not None
        if whole:
            return trial.suggest_int(name, round(self.low), round(self.high), log=self.log)
        return self._rounded(trial.suggest_float(name, self.low, self.high, log=self.log), whole)

    def _rounded(self, value: float, whole: bool) -> float:
        if whole:
            return round(value)
        return float(np.clip(float(f"{value:.{DIGITS}g}"), self.low, self.high))


class Space:
    """Those of a sweep's axes whose conditions can be met by a method with these defaults."""

    def __init__(self, axes: Mapping[str, Axis], defaults: Settings) -> None:
        self._defaults = defaults
        self._whole = {name: _is_whole(defaults[name]) for name in axes}
        self.axes: dict[str, Axis] = {}
        for name, axis in axes.items():
            if all(self.offers(*condition) for condition in axis.when.items()):
                # A condition on a setting that has no axis is met for good.
                when = {other: value for other, value in axis.when.items() if other in axes}
                self.axes[name] = axis.model_copy(update={"when": when})
        self._choices = {
            name: axis.choices(self._whole[name]) for name, axis in axes.items() if axis.listed
        }

    def offers(self, name: str, value: Any) -> bool:
        """Whether a setting takes a value in some trial. One without an axis keeps its own."""
        if name not in self._whole:
            return bool(self._defaults[name] == value)
        return name in self.axes and self.axes[name].offers(value, self._defaults[name])

    def with_fixed(self, point: Settings) -> Settings:
        """A point, and each fixed setting that counts there."""
        for name, axis in self.axes.items():
            if axis.fixed and axis.applies(self._defaults | point):
                point = point | {name: self._choices[name][0]}
        return point

    def grid(self) -> Iterator[Settings]:
        """Every combination, lazily."""
        points: Iterator[Settings] = iter([{}])
        for name in self.axes:
            points = self._extended(points, name)
        return points

    def _extended(self, points: Iterator[Settings], name: str) -> Iterator[Settings]:
        for point in points:
            if self.axes[name].applies(point):
                yield from (point | {name: value} for value in self._choices[name])
            else:
                yield point

    def one_at_a_time(self) -> Iterator[Settings]:
        """Each value of each setting, named last, with the others left as they are."""
        for name, axis in self.axes.items():
            yield from (axis.when | {name: value} for value in self._choices[name])

    def draw(self, trial: optuna.Trial) -> Settings:
        """The settings that a trial's sampler suggests."""
        settings: Settings = {}
        for name, axis in self.axes.items():
            if axis.applies(settings):
                settings[name] = axis.draw(method_column(name), self._whole[name], trial)
        return settings


def _is_whole(default: Any) -> bool:
    """A setting whose default is an integer gets whole numbers."""
    return type(default) is int
