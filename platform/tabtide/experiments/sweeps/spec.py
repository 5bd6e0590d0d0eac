"""A sweep's spec, which the manual calls a tuner: a job's spec with a space to search."""

import itertools
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from tabtide.errors import TabtideError, unknown
from tabtide.evaluation.metrics import ALL_METRICS
from tabtide.experiments.plan import MAX_RUNS
from tabtide.experiments.spec import Spec, resolve
from tabtide.experiments.sweeps.space import Axis, Settings, Space
from tabtide.methods import METHODS
from tabtide.models import BACKBONES
from tabtide.registry import Count, Seed

BACKBONE = "backbone_"
"""In a space, the settings of source training carry this prefix."""
USUAL_TRIALS = 100

Select = Literal["target_validation", "label_free", "simulated", "source_validation", "none"]


class SweepSpec(Spec):
    """Each trial is scored by its mean over the spec's tasks, backbones, streams and seeds."""

    methods: list[dict[str, Any]] = Field([{"name": "ot3a"}], min_length=1, validate_default=True)
    space: Annotated[dict[str, Axis], Field(min_length=1)]
    search: Literal["grid", "one_at_a_time", "random", "optuna"] = "grid"
    trials: Count | None = None
    """By default 100, or all of a grid. A larger grid is sampled."""
    early_stopping: bool = False
    """Let ASHA stop trials that do badly on the first ninth or third of the stream."""
    select: Select = "target_validation"
    """What picks the winner. With `none` there is no winner, and trials are scored on `split`."""
    metric: str | None = None
    """By default the methods' objective, or `nrmse` for regression."""
    unlabelled: Path | None = None
    """A table of deployed rows for `label_free`, in place of the target's validation rows."""
    search_seed: Seed = 0
    parallel: Count | None = None
    """Actors at work at once; by default, as many as the cluster has room for."""
    mlflow: str | None = None
    """An MLflow tracking URI or folder, to which Tune logs the trials."""

    @field_validator("space", mode="before")
    @classmethod
    def _spell_out(cls, given: Any) -> Any:
        """A bare list or value stands for `values`, and null takes a setting out."""
        if not isinstance(given, dict):
            return given
        axes = {}
        for name, axis in given.items():
            if isinstance(axis, dict | Axis):
                axes[name] = axis
            elif axis is not None:
                axes[name] = {"values": axis if isinstance(axis, list) else [axis]}
        return axes

    @field_validator("metric")
    @classmethod
    def _known_metric(cls, metric: str | None) -> str | None:
        if metric is not None and metric not in ALL_METRICS:
            raise unknown("metric", metric, ALL_METRICS)
        return metric

    @model_validator(mode="after")
    def _sound_space(self) -> Self:
        named = list(self.space)
        for axis in self.space.values():
            named += axis.when
        for entry, name in itertools.product(self.methods, named):
            known = self.defaults(entry)
            if name not in known:
                raise unknown(f"setting of {entry['name']}:", name, known)
        for place, (name, axis) in enumerate(self.space.items()):
            if self.enumerated and not axis.listed:
                raise TabtideError(f"A grid needs `steps` for the range of {name}, or a list.")
            late = set(axis.when) & set(list(self.space)[place:])
            if late:
                raise TabtideError(f"{name} depends on {late.pop()}, which must come before it.")
        if any(name.startswith(BACKBONE) for name in named) and len(self.backbones) > 1:
            raise TabtideError("A space with settings of the backbone needs a single backbone.")
        if self.trains and self.workers > 1:
            raise TabtideError("Trials train side by side, on one worker each. Set `workers: 1`.")
        return self

    @model_validator(mode="after")
    def _sound_conditions(self) -> Self:
        for name, axis in self.space.items():
            for other, value in axis.when.items():
                self._check_condition(name, other, value)
        if not any(self.searched(entry).axes for entry in self.methods):
            raise TabtideError("No `when` of the space is ever met. Add the settings they name.")
        return self

    def _check_condition(self, name: str, other: str, value: Any) -> None:
        """A `when` may go unmet because its choice is fixed, but not because of a typing error."""
        method = self.methods[0]
        where = f"{name} counts when {other} is {value!r}"
        try:
            self.entries(method, {other: value})
        except TabtideError as error:
            raise TabtideError(f"{where}, which cannot be. {error}") from None
        axis = self.space.get(other)
        if axis and not axis.fixed and not axis.offers(value, self.defaults(method)[other]):
            raise TabtideError(
                f"{where}, which is not among the choices of {other}. List it there, or take "
                f"{name} out with space.{name}=null."
            )

    @model_validator(mode="after")
    def _honest_selection(self) -> Self:
        if self.select == "none" and (self.search == "optuna" or self.early_stopping):
            raise TabtideError(
                "Optuna and early stopping choose by scores, and with `select: none` those come "
                "from the test stream. Set `select`, or use a grid or random search to its end."
            )
        if self.select in ("target_validation", "label_free") and self.split == "ood_validation":
            raise TabtideError("The winner would be tested on the rows that chose it. Set `split`.")
        if self.unlabelled and (self.select != "label_free" or len(self.tasks) > 1):
            raise TabtideError("`unlabelled` needs `select: label_free` and a single task.")
        if self.select == "label_free" and self._gives_labels():
            raise TabtideError("`label_free` has no labels for `label_delay` or `label_share`.")
        if self.trains and (self.early_stopping or self.select == "label_free"):
            raise TabtideError(
                "Early stopping and `label_free` work on one trained model, and this space has "
                "settings of the backbone."
            )
        return self

    def _gives_labels(self) -> bool:
        if {"label_delay", "label_share"} & set(self.space):
            return True
        return any(self.for_entry(entry).schedule(0).delay is not None for entry in self.methods)

    @property
    def has_coverage(self) -> bool:
        return super().has_coverage or "coverage" in self.space

    @property
    def enumerated(self) -> bool:
        """Whether the trials are known before any is drawn."""
        return self.search in ("grid", "one_at_a_time")

    @property
    def trains(self) -> bool:
        """Whether the trials train source models of their own."""
        return any(name.startswith(BACKBONE) for name in self.space)

    def defaults(self, method: dict[str, Any], backbone: dict[str, Any] | None = None) -> Settings:
        """Every setting that a space could name, as a method's and a backbone's entry have it."""
        options = self.for_entry(method).model_dump()
        training = {BACKBONE + k: v for k, v in (backbone or self.backbones[0]).items()}
        names = {"name", "label", f"{BACKBONE}name", f"{BACKBONE}label"}
        return {k: v for k, v in (options | method | training).items() if k not in names}

    def entries(self, method: Settings, point: Settings) -> tuple[Settings, Settings | None]:
        """The checked method at a point, and the backbone if the point has settings of it."""
        training = {k.removeprefix(BACKBONE): v for k, v in point.items() if k.startswith(BACKBONE)}
        adapting = {k: v for k, v in point.items() if not k.startswith(BACKBONE)}
        backbone = resolve(BACKBONES, self.backbones[0] | training) if training else None
        return resolve(METHODS, method | adapting), backbone

    def searched(self, method: dict[str, Any]) -> Space:
        """The space, as it is for one of the methods."""
        return Space(self.space, self.defaults(method))

    @cached_property
    def listed(self) -> list[tuple[dict[str, Any], Settings]]:
        """The trials that no sampler draws, each as a method's entry and a point of the space."""
        # The defaults compete too, so that a search cannot choose what it saw to be worse.
        listed: list[tuple[dict[str, Any], Settings]] = [(entry, {}) for entry in self.baselines]
        if not self.enumerated:
            return listed
        walk = Space.grid if self.search == "grid" else Space.one_at_a_time
        points: list[tuple[dict[str, Any], Settings]] = []
        for method in self.methods:
            grid = itertools.islice(walk(self.searched(method)), MAX_RUNS + 1)
            points += [(method, point) for point in grid]
        if len(points) > MAX_RUNS:
            raise TabtideError(f"The grid has over {MAX_RUNS:,} points. Set `search: random`.")
        room = max(self.trials - len(listed), 0) if self.trials else None
        chosen = np.random.default_rng(self.search_seed).permutation(len(points))[:room]
        return listed + [points[i] for i in sorted(chosen)]

    @property
    def baselines(self) -> list[dict[str, Any]]:
        """The methods as they stand, which a winner is compared with. A study has none."""
        return [] if self.select == "none" else self.methods

    def count(self) -> int:
        """How many trials the sweep has."""
        if self.enumerated:
            return len(self.listed)
        return max(len(self.listed), self.trials or USUAL_TRIALS)
