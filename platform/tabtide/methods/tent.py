"""TENT: fully test-time adaptation by entropy minimisation (Wang et al., 2021)."""

from dataclasses import dataclass

from tabtide.data.rows import Rows
from tabtide.methods.gradient import Descent, entropy


@dataclass(kw_only=True)
class Tent(Descent):
    """Minimise the mean entropy of each batch."""

    def _learn(self, rows: Rows) -> None:
        self.learner.descend(entropy(self.learner.logits(rows)).mean())
