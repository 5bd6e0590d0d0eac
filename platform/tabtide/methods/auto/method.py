"""The default method."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tabtide.data.rows import Rows
from tabtide.methods.method import Context, Method
from tabtide.models.output import Output

MEMORY = 4096


@dataclass(kw_only=True)
class Auto(Method):
    """Track the class mix, and make the decisions that serve the objective."""

    needs = ()
    state = ("mix", "seen")

    def start(self, context: Context) -> None:
        super().start(context)
        self.power = {"accuracy": 0, "macro_f1": 0.5, "balanced_accuracy": 1}[context.objective]
        self.mix, self.seen = self.model.prior, 16

    def step(self, rows: Rows) -> Output:
        p = self.model.scores(rows)
        if not self.model.classes:
            return Output(p)
        self.mix = (self.mix * self.seen + p.sum(axis=0)) / (self.seen + len(p))
        self.seen = min(self.seen + len(p), MEMORY)
        return Output(p, np.argmax(p / self.mix**self.power, axis=1), self.mix)

    def insights(self) -> dict[str, Any]:
        mix = dict(zip(map(str, self.model.classes), self.mix.tolist(), strict=True))
        return {"class_mix": mix, "moved": []}
