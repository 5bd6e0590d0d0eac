"""No adaptation: the reference for every other method."""

from dataclasses import dataclass

from tabtide.data.rows import Rows
from tabtide.methods.method import Method
from tabtide.models.output import Output


@dataclass(kw_only=True)
class Unadapted(Method):
    """The source model as it is."""

    needs = ()

    def step(self, rows: Rows) -> Output:
        return self.model.output(rows)
