"""A trial: one choice of settings, and what came of it."""

import dataclasses
import math
from statistics import fmean
from typing import Any, Literal

from tabtide.errors import TabtideError
from tabtide.experiments.plan import Run
from tabtide.experiments.spec import RunOptions
from tabtide.experiments.sweeps.space import Settings
from tabtide.experiments.sweeps.stage import Outcome
from tabtide.experiments.sweeps.tuner import Tuner


class Trial:
    """Settings that the method refuses make a failed trial, and the sweep goes on."""

    def __init__(self, number: int, tuner: Tuner, method: dict[str, Any], point: Settings) -> None:
        self.number, self.entry, self.point = number, method, point
        self.outcomes: list[Outcome] = []
        """One for each stage."""
        self.stopped = False
        self.refusal: str | None = None
        """Why the trial cannot compete, whatever its outcomes."""

        self.method = method
        self.backbone: dict[str, Any] | None = None
        """None for a trial that uses the spec's own models."""
        point = tuner.searched(method).with_fixed(point)
        try:
            self.method, self.backbone = tuner.entries(method, point)
            values = tuner.defaults(self.method, self.backbone)
        except TabtideError as error:
            self.refusal, values = str(error), tuner.defaults(method) | point
        self.settings = {n: values[n] for n, axis in tuner.space.items() if axis.applies(values)}
        """The checked value of each setting of the space that matters to this trial."""
        self._options = {key: values[key] for key in ("batch_size", "objective")}

    def run(self, base: Run) -> Run:
        """This trial on the stream of another run."""
        method = {k: v for k, v in self.method.items() if k not in RunOptions.model_fields}
        backbone = {k: v for k, v in (self.backbone or base.backbone).items() if k != "label"}
        return dataclasses.replace(base, method=method, backbone=backbone, **self._options)

    @property
    def error(self) -> str | None:
        """Why the trial has no score, if it has none."""
        errors = [outcome["error"] for outcome in self.outcomes if "error" in outcome]
        if self.outcomes and all("skipped" in outcome for outcome in self.outcomes):
            errors.append(self.outcomes[0]["skipped"])
        return self.refusal or next(iter(errors), None)

    @property
    def status(self) -> Literal["finished", "stopped", "failed"]:
        """How the trial ended."""
        return "failed" if self.error else "stopped" if self.stopped else "finished"

    def score(self, metric: str) -> float:
        """A metric's mean over the stages on which it is defined."""
        values = [v for o in self.outcomes if not math.isnan(v := o.get(metric, math.nan))]
        return fmean(values) if values and not self.error else math.nan


def refuse_partial(trials: list[Trial]) -> None:
    """Fail each trial that was skipped on a stage where another was scored."""
    sound = [trial for trial in trials if not trial.error]
    scored = {i for trial in sound for i, o in enumerate(trial.outcomes) if "skipped" not in o}
    for trial in sound:
        if gaps := [o for i, o in enumerate(trial.outcomes) if "skipped" in o and i in scored]:
            trial.refusal = (
                f"{gaps[0]['skipped']} Other trials were scored there, so the means cannot be "
                "compared. Sweep each backbone or task on its own."
            )
