"""SAR: sharpness-aware and reliable entropy minimisation (Niu et al., 2023)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from tabtide.data.rows import Rows
from tabtide.methods.gradient import Filtered, entropy
from tabtide.methods.method import Context, Optimiser
from tabtide.models.output import Output
from tabtide.registry import NonNegative, Positive

DECAY = 0.9


@dataclass(kw_only=True)
class SAR(Filtered):
    """Seek a flat minimum of the reliable rows' entropy, and start again after a collapse."""

    state = ("learner", "average")

    lr: Positive = 2.5e-4
    optimiser: Optimiser = "sgd"
    rho: NonNegative = 0.05
    """How far uphill the gradient is taken."""
    collapse: NonNegative = 0.2
    """An average loss below this is a collapse, at 1,000 classes. It is scaled by ln K."""

    def start(self, context: Context) -> None:
        super().start(context)
        self.floor = self.collapse * math.log(len(self.model.classes), 1000)
        self.average: float | None = None

    def step(self, rows: Rows) -> Output:
        if self._collapsed():
            self._reset()
        return super().step(rows)

    def infer(self, rows: Rows) -> Output:
        return Output(self.model.scores(rows)) if self._collapsed() else super().infer(rows)

    def _collapsed(self) -> bool:
        return self.average is not None and self.average < self.floor

    def _reset(self) -> None:
        super()._reset()
        self.average = None

    def _learn(self, rows: Rows) -> None:
        entropies = entropy(self.learner.logits(rows))
        limit = self._limit(entropies)
        reliable = entropies < limit
        if not reliable.any():
            return
        weights = [weight.detach().clone() for weight in self.learner.weights]
        self._climb(entropies[reliable].mean())
        uphill = entropy(self.learner.logits(rows))[reliable]
        loss = uphill[uphill < limit].mean()  # NaN if no row is left
        norm = self.learner.backward(loss)
        self.learner.assign(weights)
        if loss.isfinite() and self.learner.update(norm):
            previous = loss.item() if self.average is None else self.average
            self.average = DECAY * previous + (1 - DECAY) * loss.item()

    def _climb(self, loss: Tensor) -> None:
        """Move the weights a distance ρ up the gradient."""
        scale = self.rho / (self.learner.backward(loss) + 1e-12)
        with torch.no_grad():
            for weight in self.learner.weights:
                if weight.grad is not None:
                    weight += scale * weight.grad
