"""A control: take the source's class mix out of the predictions."""

from dataclasses import dataclass

from tabtide.data.rows import Rows
from tabtide.methods.method import Method
from tabtide.models.calibration import reweight
from tabtide.models.output import Output


@dataclass(kw_only=True)
class DivideByPrior(Method):
    """Divide the probabilities by the source prior, as if all classes were equally common."""

    predicts = "before"

    def step(self, rows: Rows) -> Output:
        return Output(reweight(self.model.scores(rows), 1 / self.model.prior))
