"""A method, a backbone and a task, as another package adds them. See docs/extending.md."""

from dataclasses import dataclass
from pathlib import Path

from sklearn.datasets import load_breast_cancer
from torch import nn

from tabtide.data.dense import DenseLayout
from tabtide.data.rows import Rows
from tabtide.data.tasks import Task, shift_task
from tabtide.methods.method import Context, Method
from tabtide.models.neural import Network, Neural, input_layer
from tabtide.models.output import Output, normalise
from tabtide.registry import Share


@dataclass(kw_only=True)
class RunningMean(Method):
    """Divide the probabilities by their running mean."""

    state = ("mean",)

    rate: Share = 0.2

    def start(self, context: Context) -> None:
        super().start(context)
        self.mean = self.model.prior

    def step(self, rows: Rows) -> Output:
        p = self.model.scores(rows)
        self.mean = (1 - self.rate) * self.mean + self.rate * p.mean(axis=0)
        return Output(normalise(p / self.mean))


@dataclass(kw_only=True)
class Linear(Neural):
    """Logistic or linear regression."""

    def build(self, layout: DenseLayout, outputs: int) -> Network:
        return Network(nn.Identity(), input_layer(layout, outputs))


def tumours(data: Path | None) -> Task:
    """Wisconsin's breast tumours: train on the smoother half, and deploy on the rougher."""
    frame = load_breast_cancer(as_frame=True).frame
    rough = frame["mean texture"] > frame["mean texture"].median()
    return shift_task("tumours", frame, "target", deployed=rough)
