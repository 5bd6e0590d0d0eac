"""Pseudo-labelling (Lee, 2013)."""

from dataclasses import dataclass

from torch.nn import functional as F

from tabtide.data.rows import Rows
from tabtide.methods.gradient import Descent
from tabtide.registry import Share


@dataclass(kw_only=True)
class PseudoLabel(Descent):
    """Learn from the model's own predictions as if they were labels."""

    confidence: Share = 0.0
    """Only rows whose top probability is above this are learnt from."""

    def _learn(self, rows: Rows) -> None:
        logits = self.learner.logits(rows)
        top, labels = logits.detach().softmax(dim=1).max(dim=1)
        kept = top > self.confidence
        if kept.any():
            self.learner.descend(F.cross_entropy(logits[kept], labels[kept]))
