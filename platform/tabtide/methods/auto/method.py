"""The default method: its stages, in the order in which a batch meets them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.labels.feedback import Feedback
from tabtide.methods.auto import absent_columns, class_mix, discriminant, rare_levels
from tabtide.methods.auto.covariate_shift import CovariateShift
from tabtide.methods.auto.late_labels.ensemble import LateLabels
from tabtide.methods.auto.moving_sums import MovingSums
from tabtide.methods.auto.settings import AutoSettings
from tabtide.methods.label_shift import validation_probabilities
from tabtide.methods.method import Context, Method, Timing
from tabtide.models.calibration import TINY, Calibration, calibrate
from tabtide.models.model import Model
from tabtide.models.output import Output, softmax, widen


@dataclass(kw_only=True)
class Auto(AutoSettings, Method):
    """Calibrate, correct for covariate shift and for the class mix, and use any late labels."""

    needs = ()
    default_objective = "macro_f1"
    takes_any_size = True
    repairs = True

    @property
    def predicts(self) -> Timing:
        return "after"

    @property
    def calibrated(self) -> bool:  # type: ignore[override]
        """Whether the probabilities go through the model's calibration."""
        return self.calibrate

    @classmethod
    def prepare(cls, model: Model, source: Source, seed: int) -> dict[str, Any]:
        """One summary for each stage. A stage whose summary is None or lacking is skipped."""
        calibrate(model, source)
        summary: dict[str, Any] = {"absent_columns": absent_columns.summarise(model, source, seed)}
        if model.classes:
            validation, p = validation_probabilities(model, source)
            logits = Calibration.of(model).logits(np.log(p + TINY))
            summary["rare_levels"] = rare_levels.summarise(model, source)
            summary["discriminant"] = discriminant.summarise(model, source, validation, logits)
            summary["class_mix"] = class_mix.summarise(model, validation, softmax(logits))
        return summary

    def start(self, context: Context) -> None:
        super().start(context)
        model, summary = context.model, context.summary or {}
        self.outputs = absent_columns.CalibratedOutputs(
            model, summary.get("absent_columns", {}), self.calibrate, self.fill
        )
        self.rare_levels = self.covariate_shift = self.class_mix = None
        if self.mask and summary.get("rare_levels"):
            self.rare_levels = rare_levels.RareLevels(summary["rare_levels"], self)
        if (self.blend or self.temper) and summary.get("discriminant"):
            self.covariate_shift = CovariateShift(model, summary["discriminant"], self)
        if (self.reweight or self.track) and summary.get("class_mix"):
            self.class_mix = class_mix.ClassMix(model, summary["class_mix"], self)
        self.late_labels = LateLabels(model, context.seed)
        self.latest_scores = MovingSums.of(model.prior, 1.0)

    def step(self, rows: Rows) -> Output:
        output = self.late_labels.step(rows, *self._without_labels(rows, learn=True))
        if not self.model.classes or not np.isfinite(output.scores).all():
            return output
        self._record(output.scores)
        return output._replace(prior=self.latest_scores.mean)

    def infer(self, rows: Rows) -> Output:
        return self.late_labels.infer(rows, *self._without_labels(rows, learn=False))

    def learn(self, feedback: Feedback) -> None:
        self.late_labels.learn(feedback)

    def _without_labels(self, rows: Rows, learn: bool) -> tuple[np.ndarray, Output]:
        """The calibrated model's own scores, and the adapted output."""
        if self.rare_levels:
            rows = self.rare_levels.apply(rows, learn)
        outputs = self.outputs(rows)
        if not self.model.classes:
            return outputs, Output(outputs)
        calibrated = softmax(outputs)
        if not np.isfinite(calibrated).all():
            return calibrated, Output(calibrated)  # the adapter refuses it, and nothing is learnt
        adapted = np.empty_like(calibrated)
        for block in self._blocks(len(rows), learn):
            p = calibrated[block]
            if self.covariate_shift:
                before = np.log(p + TINY)
                after = self.covariate_shift.correct(rows, block, before, learn)
                p = p if after is before else softmax(after)
            if self.class_mix:
                p = self.class_mix.correct(p, rows.dense[block], learn)
            adapted[block] = p
        return calibrated, Output(adapted, prior=self.latest_scores.mean)

    def _blocks(self, rows: int, learn: bool) -> list[slice]:
        size = math.ceil(rows / math.ceil(rows / self.block_rows)) if learn else rows
        return [slice(start, start + size) for start in range(0, rows, size)]

    def _record(self, p: np.ndarray) -> None:
        earlier = self.latest_scores._replace(sums=widen(self.latest_scores.sums, p.shape[1]))
        self.latest_scores = earlier.add(MovingSums.of(p.sum(axis=0), len(p)), self.short_memory)

    def insights(self) -> dict[str, Any]:
        """`class_mix` is the mean probability of each of the model's classes in the latest rows."""
        insights = self.late_labels.insights()
        if not self.model.classes:
            return insights
        shares = self.latest_scores.mean.tolist()
        return {"class_mix": dict(zip(self.model.classes, shares, strict=False)), **insights}

    def state_dict(self) -> dict[str, Any]:
        stages = {name: stage.state_dict() for name, stage in self._stages().items()}
        return {"latest_scores": self.latest_scores._asdict(), **stages}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "latest_scores" in state:
            self.latest_scores = MovingSums(**state["latest_scores"])
        for name, stage in self._stages().items():
            if name in state:  # a state of format 1 has none of these stages
                stage.load_state_dict(state[name])

    def _stages(self) -> dict[str, Any]:
        stages = {
            "rare_levels": self.rare_levels,
            "covariate_shift": self.covariate_shift,
            "class_mix": self.class_mix,
            "late_labels": self.late_labels,
        }
        return {name: stage for name, stage in stages.items() if stage is not None}
