"""A trial: one choice of settings, the runs that it stands for, and their outcomes."""

import math
from dataclasses import replace
from statistics import fmean
from typing import Any, Literal, Self

from tabtide.errors import TabtideError
from tabtide.evaluation.metrics import LOWER_IS_BETTER
from tabtide.experiments.plan import Run
from tabtide.experiments.results import method_column
from tabtide.experiments.run_store import Outcome
from tabtide.experiments.spec import without_label
from tabtide.experiments.sweeps.space import Settings
from tabtide.experiments.sweeps.spec import SweepSpec


class Trial:
    """Settings that the method refuses make a failed trial, and the sweep goes on."""

    def __init__(self, spec: SweepSpec, number: int, entry: int, point: Settings) -> None:
        """The trial at a point of the space, for the method at position `entry` in the spec."""
        self.spec, self.number, self.entry = spec, number, entry
        self.outcomes: list[Outcome] = []
        """One for each stream."""
        self.stopped = False
        """Whether early stopping ended it, so that its outcomes cover a part of each stream."""
        self.refusal: str | None = None
        """Why the trial cannot compete, whatever its outcomes."""

        self.method = spec.methods[entry]
        self.backbone: dict[str, Any] | None = None
        """None for a trial that uses the spec's own models."""
        self.point = spec.searched(self.method).with_fixed(point)
        try:
            self.method, self.backbone = spec.entries(self.method, self.point)
            values = spec.defaults(self.method, self.backbone)
        except TabtideError as error:
            self.refusal = str(error)
            values = spec.defaults(self.method) | self.point
        self.settings: Settings = {}
        """The checked value of each setting of the space that matters to this trial."""
        for name, axis in spec.space.items():
            if name in self.point or axis.applies(values):
                self.settings[name] = values[name]

    def config(self) -> dict[str, Any]:
        """The trial as flat values, which is how Tune passes it around and shows it."""
        config = {"trial": self.number, "method": self.entry}
        return config | {method_column(name): value for name, value in self.settings.items()}

    @classmethod
    def from_config(cls, spec: SweepSpec, config: dict[str, Any]) -> Self:
        """The trial that `config` describes."""
        named = [name for name in spec.space if method_column(name) in config]
        point = {name: config[method_column(name)] for name in named}
        return cls(spec, config["trial"], config["method"], point)

    @property
    def is_baseline(self) -> bool:
        """Whether this is one of the methods at its defaults, which are the first trials."""
        return self.number < len(self.spec.baselines)

    def run(self, stream: Run) -> Run:
        """This trial on the stream of another run."""
        run = stream.with_method(self.method, self.spec)
        return replace(run, backbone=without_label(self.backbone)) if self.backbone else run

    @property
    def error(self) -> str | None:
        """Why the trial has no score, if it has none."""
        if self.refusal:
            return self.refusal
        for outcome in self.outcomes:
            if "error" in outcome or "diverged" in outcome:
                return outcome.get("error") or outcome["skipped"]
        if self.outcomes and all("skipped" in outcome for outcome in self.outcomes):
            return self.outcomes[0]["skipped"]
        return None

    @property
    def raised(self) -> bool:
        """Whether a run raised an exception, which it might not do another time."""
        return any("error" in outcome for outcome in self.outcomes)

    @property
    def status(self) -> Literal["finished", "stopped", "failed"]:
        """How the trial ended."""
        if self.error:
            return "failed"
        return "stopped" if self.stopped else "finished"

    def score(self, metric: str) -> float:
        """A metric's mean over the streams on which it is defined."""
        values = [outcome.get("scores", {}).get(metric, math.nan) for outcome in self.outcomes]
        defined = [value for value in values if not math.isnan(value)]
        return fmean(defined) if defined and not self.error else math.nan


def refuse_partial(trials: list[Trial]) -> None:
    """Fail each trial that was skipped on a stream where another was scored."""
    sound = [trial for trial in trials if not trial.error]
    for outcomes in zip(*(trial.outcomes for trial in sound), strict=True):
        if not any("scores" in outcome for outcome in outcomes):
            continue
        for trial, outcome in zip(sound, outcomes, strict=True):
            if "skipped" in outcome:
                trial.refusal = (
                    f"{outcome['skipped']} Other trials were scored there, so the means cannot be "
                    "compared. Sweep each backbone or task on its own."
                )


def best_trial(trials: list[Trial], metric: str) -> Trial | None:
    """The best of the trials that went to the end; of equals, the first."""
    scored = [t for t in trials if t.status == "finished" and not math.isnan(t.score(metric))]
    best = min if metric in LOWER_IS_BETTER else max
    return best(scored, key=lambda trial: trial.score(metric), default=None)
