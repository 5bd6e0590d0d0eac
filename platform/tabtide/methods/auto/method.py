"""The default method: its parts, in the order in which a batch meets them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tabtide.data.rows import Rows
from tabtide.data.source import Source
from tabtide.methods.auto import decisions
from tabtide.methods.auto.columns import Columns
from tabtide.methods.auto.mix import Runs, likeliest_mix, mean_mix
from tabtide.methods.auto.running import CHUNK, Sample, Swing
from tabtide.methods.auto.summary import evidence, filler, knows_masks, summarise
from tabtide.methods.method import Context, Method
from tabtide.models.model import Model
from tabtide.models.output import Output

MAX_BLEND = 0.5
FAR = 1.0
SKILL = 1
GUARD = 1.0
CHANCE = 0.0
GROWTH = 0.25
MAX_WAIT = 4096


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
    """Lean on a linear model as the columns move away from the source."""
    reweight: bool = True
    """Correct for a lasting change of class mix, as far as the columns bear it out."""
    track: bool = True
    """Follow runs of one class."""
    guard: bool = True
    """Doubt a run when some column swings more than the scores do."""

    needs = ()

    @classmethod
    def prepare(cls, model: Model, source: Source, seed: int) -> Any:
        return summarise(model, source, seed)

    def start(self, context: Context) -> None:
        super().start(context)
        model, self.objective, self.summary = (
            context.model,
            context.objective,
            context.summary or {},
        )
        fill = self.summary.get("fill") if self.fill else None
        self.filler = filler(model, fill) if fill else None
        if not model.classes:
            return
        self.prior, classes = model.prior, len(model.classes)
        self.columns = Columns(model.schema, self.summary.get("columns"))
        self.sample, self.swing, self.runs = Sample(classes), Swing(classes, 0), Runs(classes)
        self.likeliest = self.level = self.mix = self.prior
        self.weights, self.rule = np.ones(classes), np.ones((2, classes))
        self.lean, self.due, self.trust = 0.0, 0, 1.0
        self.state = (
            "columns sample swing runs likeliest level mix weights rule lean due trust".split()
        )

    def step(self, rows: Rows) -> Output:
        if not self.model.classes:
            return Output(self._outputs(rows).T)
        if self.columns.add(rows) and self.blend and self.summary:
            move = self.columns.unexplained(self.level)[0]
            self.lean = MAX_BLEND * self.summary["linear"]["skill"] ** SKILL * move / (move + FAR)
        p = self._probabilities(rows)
        self.sample.add(p)
        if self.sample.seen >= self.due:
            self._settle()
        p = self._follow(p) if self.track else _reweighted(p, self.weights[:, None])
        return Output(
            p.T, decisions.decide(p, self.rule), p.mean(axis=1) if len(rows) >= CHUNK else self.mix
        )

    def insights(self) -> dict[str, Any]:
        if not self.model.classes:
            return {}
        mix = dict(zip(map(str, self.model.classes), self.mix.tolist(), strict=True))
        return {"class_mix": mix, "moved": self.columns.moved(self.prior)}

    def _outputs(self, rows: Rows) -> np.ndarray:
        absent = rows.absent
        if absent is not None and not np.isnan(rows.cells[:, rows.schema.starts][absent]).all():
            absent = None
        if absent is not None and self.filler:
            rows = self.filler.fill(rows)
        outputs = evidence(self.model, rows)
        if not (self.calibrate and self.summary):
            return outputs + np.log(self.prior)[:, None] if self.model.classes else outputs
        sharpness = self.summary["sharpness"]
        if absent is not None:
            sharpness = sharpness * np.exp(absent @ self.summary["absent"])
        return sharpness * outputs + self.summary["offset"]

    def _probabilities(self, rows: Rows) -> np.ndarray:
        if self.mask and knows_masks(self.model):
            rows = self.columns.without_foreign(rows)
        logits = self._outputs(rows)
        if self.lean:
            linear = self.summary["linear"]
            logits += self.lean * (linear["weights"] @ rows.dense.T + linear["offset"] - logits)
        p = np.exp(logits - logits.max(axis=0)) + 1e-12
        return p / p.sum(axis=0)

    def _settle(self) -> None:
        p, seen = self.sample.p, self.sample.seen
        if self.reweight and self.summary:
            self.likeliest = likeliest_mix(p, self.prior, self.likeliest)
            support = self.columns.support(self.prior, self.likeliest)
            self.weights = 1 + support * (self.likeliest / self.prior - 1)
            p = _reweighted(p, self.weights[:, None].astype(p.dtype))
        self.level = self.mix = mean_mix(p, self.prior)
        self.rule = decisions.rule(self.objective, p, self.level)
        self.due = seen + min(int(GROWTH * seen), MAX_WAIT)

    def _follow(self, p: np.ndarray) -> np.ndarray:
        first = self.runs.chunks.filled
        if self.swing.add(p.T) and self.guard:
            scores = max(self.swing.strongest(), 0) + 1e-6
            columns = max(self.columns.swing.strongest() - CHANCE / self.swing.recent**0.5, 0)
            self.trust = scores**2 / (scores**2 + (GUARD * columns) ** 2)
        p = _reweighted(p, self.weights[:, None])
        mixes = self.runs.follow(p, self.level)
        lifts = (mixes / self.level[:, None]) ** self.trust
        self.mix = self.level * lifts[:, -1] / (self.level @ lifts[:, -1])
        return _reweighted(p, lifts.repeat(CHUNK, axis=1)[:, first : first + p.shape[1]])


def _reweighted(p: np.ndarray, weights: np.ndarray) -> np.ndarray:
    p = p * weights
    return p / p.sum(axis=0)
