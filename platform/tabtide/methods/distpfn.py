"""DistPFN (ICML 2026): correct for label shift with the batch's own mean probability."""

from dataclasses import dataclass

from tabtide.data.rows import Rows
from tabtide.methods.method import Method
from tabtide.models.calibration import reweight
from tabtide.models.output import Output


@dataclass(kw_only=True)
class DistPFN(Method):
    """Multiply the probabilities by their mean over the batch, and divide by the source prior."""

    def step(self, rows: Rows) -> Output:
        p = self.model.scores(rows)
        mix = p.mean(axis=0)
        return Output(reweight(p, mix / self.model.prior), prior=mix)
