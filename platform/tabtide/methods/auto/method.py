"""The default method: its parts, in the order in which a batch meets them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.methods.auto import decisions
from tabtide.methods.auto.chunks import Chunks, of_values, sketch
from tabtide.methods.auto.columns import Columns
from tabtide.methods.auto.guard import Guard
from tabtide.methods.auto.level import Level, reweighted
from tabtide.methods.auto.runs import Runs
from tabtide.methods.auto.scores import Scores, knows_masks
from tabtide.methods.auto.state import CHUNK
from tabtide.methods.auto.summary import summarise
from tabtide.methods.method import Context, Method
from tabtide.models.model import Model
from tabtide.models.output import Output

GROWTH = 0.5
MAX_WAIT = 4096
"""Slow estimates are renewed when the stream has grown by that share, or by this many rows."""


@dataclass(kw_only=True)
class Auto(Method):
    """Repair the scores where columns moved, follow the class mix, and decide for the objective."""

    calibrate: bool = True
    """Calibrate on the source's validation rows, for the columns that are present."""
    fill: bool = True
    """Predict absent columns from the others, if that served the backbone better."""
    mask: bool = True
    """Treat a category as unknown once it is far commoner than the source can explain."""
    blend: bool = True
    """Lean on a linear model, and be less sure, as the numbers move away from the source."""
    reweight: bool = True
    """Correct for a lasting change of class mix, as far as the columns bear it out."""
    track: bool = True
    """Follow runs in which the class mix departs from its level."""
    guard: bool = True
    """Doubt a run when the columns swing in ways that the class mix cannot explain."""

    needs = ()
    state = ("scores", "chunks", "level", "runs", "sentry", "rng", "waiting", "lift", "rule", "due")

    @classmethod
    def prepare(cls, model: Model, source: Source, seed: int) -> Any:
        return summarise(model, source, seed)

    def start(self, context: Context) -> None:
        super().start(context)
        model, schema, summary = context.model, context.model.schema, context.summary or {}
        off = {"calibration": not self.calibrate, "fill": not self.fill}
        self.scores = Scores(model, {k: part for k, part in summary.items() if not off.get(k)})
        if not model.classes:
            return
        self.prior, self.objective, classes = model.prior, context.objective, len(model.classes)
        self.sketched = not summary and model.backbone.reads_frame
        features = schema.starts if self.sketched else schema.layout.origins
        self.chunks = Chunks(schema.owners[features])
        self.watched = True if self.sketched else of_values(schema)
        self.columns = Columns(schema, summary["columns"], self.chunks) if summary else None
        self.level, self.runs = Level(self.prior, summary.get("usual")), Runs(classes)
        self.sentry, self.rng = Guard(classes, len(features)), np.random.default_rng(context.seed)
        self.waiting = np.empty((classes, 0))
        """The probabilities of the chunk that is not yet full."""
        self.lift = np.ones(classes)
        """The class mix of the current run, over the long-run level."""
        self.rule, self.due = decisions.rule(self.objective, self.waiting, self.prior), 0

    def step(self, rows: Rows) -> Output:
        if not self.model.classes:
            return Output(self.scores.outputs(rows).T)
        if self.columns:
            rows = self.scores.tamed(rows)
        x, wild = sketch(rows) if self.sketched else (rows.dense, None)
        gaps = self.chunks.add(x, rows.absent, filled=self.waiting.shape[1])
        due = self.level.seen + CHUNK * len(gaps) > self.due
        if due and self.columns:
            self._repair(self.columns)

        p = self.scores.probabilities(rows)
        sound = p if wild is None else np.where(wild, self.prior[:, None], p)
        self.sentry.add(sound, x)
        self.waiting = np.concatenate([self.waiting, sound], axis=1)
        if not self.due and len(gaps) == 1 and self.waiting.shape[1] > len(rows):
            # The first chunk was partly scored before any repair, and would pass for a run.
            self.waiting, gaps, self.due = self.waiting[:, CHUNK:], gaps[1:], 1
        lifts = self._learn(gaps, due)[:, -len(rows) :] if len(gaps) else self.lift[:, None]

        p = reweighted(p, self.level.weights[:, None] * lifts)
        return Output(p.T, decisions.decide(p, self.rule), self._mix(lifts))

    def insights(self) -> dict[str, Any]:
        if not self.model.classes:
            return {}
        mix = self._mix(self.lift[:, None]).tolist()
        return {
            "class_mix": dict(zip(map(str, self.model.classes), mix, strict=True)),
            "moved": self.columns.moved(self.prior) if self.columns else [],
        }

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() if self.model.classes else {}

    def _repair(self, columns: Columns) -> None:
        if self.mask and knows_masks(self.model):
            self.scores.foreign = columns.foreign()
        if self.blend:
            self.scores.drift_to(columns.distance(self.prior))

    def _learn(self, gaps: np.ndarray, due: bool) -> np.ndarray:
        """Learn from the whole chunks that are waiting. The lift of each row, or one for all."""
        rows, whole = self.waiting.shape[1], CHUNK * len(gaps)
        p, self.waiting = self.waiting[:, :whole], self.waiting[:, whole:]
        self.level.add(p, self.rng)
        if due:
            self._settle()
        lifts = self._follow(p, gaps) if self.track else None
        if lifts is None:
            self.lift = np.ones_like(self.lift)
            return self.lift[:, None]
        self.lift = lifts[:, -1]
        return lifts.repeat(CHUNK, axis=1)[:, :rows]

    def _settle(self) -> None:
        sample = self.level.settle(self.columns if self.reweight else None)
        self.rule = decisions.rule(self.objective, sample, self.level.mix)
        self.sentry.settle()
        self.due = self.level.seen + min(int(GROWTH * self.level.seen), MAX_WAIT)

    def _follow(self, p: np.ndarray, gaps: np.ndarray) -> np.ndarray | None:
        """The lift in each chunk and in the one to come, as far as it is to be believed."""
        if self.guard:
            self.sentry.judge(p, gaps, self.chunks.present & self.watched)
        p = reweighted(p, self.level.weights[:, None])
        mixes = self.runs.follow(p, self.level.mix, self.sentry.worth)
        if mixes is None:
            return None
        return 1 + self.runs.credence * self.sentry.trust * (mixes / self.level.mix[:, None] - 1)

    def _mix(self, lifts: np.ndarray) -> np.ndarray:
        mix = self.level.mix * lifts.sum(axis=1)
        return mix / mix.sum()
