"""No adaptation: the yardstick for every other method."""

from dataclasses import dataclass

from tabtide.data.rows import Rows
from tabtide.methods.method import Method
from tabtide.models.output import Output


@dataclass(kw_only=True)
class Unadapted(Method):
    """The source model as it is."""

    needs = ()
    predicts = "before"

    def step(self, rows: Rows) -> Output:
        return Output(self.model.scores(rows))
