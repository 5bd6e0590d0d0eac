"""A trial: one choice of settings, and what came of it."""

import dataclasses
import math
from statistics import fmean
from typing import Any, Literal

from tabtide.errors import TabtideError
from tabtide.experiments.plan import Run
from tabtide.experiments.spec import RunOptions, resolve
from tabtide.methods import METHODS
from tabtide.models import BACKBONES
from tabtide.sweeps.space import Settings
from tabtide.sweeps.stage import Outcome
from tabtide.sweeps.tuner import BACKBONE, Tuner


class Trial:
    """Settings that the method refuses make a failed trial, and the sweep goes on."""

    def __init__(self, number: int, tuner: Tuner, method: dict[str, Any], point: Settings) -> None:
        self.number, self.point = number, point
        self.label = method.get("label", method["name"])
        self.outcomes: list[Outcome] = []
        """One for each stage."""
        self.stopped = False
        self.refusal: str | None = None

        training = {k.removeprefix(BACKBONE): v for k, v in point.items() if k.startswith(BACKBONE)}
        self.method = method | {k: v for k, v in point.items() if not k.startswith(BACKBONE)}
        self.backbone = tuner.backbones[0] | training if training else None
        """None for a trial that uses the spec's own models."""
        try:
            self.method = resolve(METHODS, self.method)
            self.backbone = self.backbone and resolve(BACKBONES, self.backbone)
        except TabtideError as error:
            self.refusal = str(error)
        values = tuner.defaults(self.method, self.backbone)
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
