"""The evaluator: the one owner of the target's labels and of the order of the stream."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from tabtide.data.decrement import Removal
from tabtide.data.source import Labelled, with_labels
from tabtide.data.stream_orders import stream_order
from tabtide.data.tasks import Task
from tabtide.evaluation import metrics
from tabtide.experiments.plan import Run
from tabtide.experiments.stream_worker import Checkpoint, Shard
from tabtide.models.model import Model
from tabtide.models.output import Output


def encode_split(task: Task, split: str, model: Model) -> Labelled:
    """The labelled rows of one of a task's splits, under the model's schema."""
    frame = with_labels(task.splits[split], task.target)
    rows = model.encode(frame.drop(columns=task.target))
    return Labelled(rows, model.target.encode(frame[task.target]))


class Evaluator:
    """Deals a run's rows out as shards, and scores the predictions that come back."""

    def __init__(self, run: Run, task: Task, model: Model, encoded: Labelled) -> None:
        self.run, self.target, self.rows = run, model.target, encoded.rows
        self.order = stream_order(run.stream, encoded.labels, _domains(task, run.split), run.seed)
        self.labels = encoded.labels[self.order]
        removal = Removal(**run.removal)
        self.removed = removal.choose(model.schema.names, run.decrement, run.seed)
        self.whole = int(removal.after * len(self.order))
        """How many rows arrive before the columns go."""

    def shards(self, start: Checkpoint, size: int) -> Iterator[Shard]:
        """The rest of the stream. A shard is whole batches, so its size changes no result."""
        size = math.ceil(size / self.run.batch_size) * self.run.batch_size
        for number, first in enumerate(range(start.position, len(self.order), size), start.number):
            rows = self.rows[self.order[first : first + size]]
            if self.removed:
                late = first + np.arange(len(rows)) >= self.whole
                rows = rows.masked(late[:, None] & np.isin(rows.schema.names, self.removed))
            yield Shard(number, rows, first + size >= len(self.order))

    def scores(self, output: Output) -> dict[str, float]:
        """The metrics, pooled over the whole stream."""
        return {"rows": len(self.labels), **metrics.score(self.target, self.labels, output)}

    def predictions(self, output: Output) -> pd.DataFrame:
        """Each row in the stream's order: its place in the split, its label, its prediction."""
        table = {"row": self.order, "label": self.labels, "prediction": output.predictions}
        if self.target.quantity:
            table |= {key: self.target.decode(table[key]) for key in ("label", "prediction")}
        table |= {f"p_{i}": output.scores[:, i] for i in range(len(self.target.classes))}
        return pd.DataFrame(table, copy=False)

    def trace(self, output: Output, priors: np.ndarray) -> pd.DataFrame:
        """Each batch's metrics, those of the stream so far, and the error of its class mix."""
        classes, predictions, size = self.target.outputs, output.predictions, self.run.batch_size
        total = np.zeros((classes + 1, classes + 1), dtype=int)
        trace = []
        for batch, prior in enumerate(priors):
            part = slice(batch * size, (batch + 1) * size)
            labels = self.labels[part]
            row: dict[str, float] = {"batch": batch, "rows": batch * size + len(labels)}
            if self.target.quantity:
                row |= metrics.error_scores(self.target, labels, predictions[part])
            else:
                counts = metrics.confusion(labels, predictions[part], classes)
                total += counts
                row |= metrics.decision_scores(counts)
                row |= {f"running_{k}": v for k, v in metrics.decision_scores(total).items()}
                row["kl"] = metrics.divergence(counts.sum(axis=1)[:classes] / len(labels), prior)
            trace.append(row)
        return pd.DataFrame(trace)


def _domains(task: Task, split: str) -> np.ndarray:
    frame = task.splits[split]
    domains = pd.Series(task.domains.get(split, 0), index=frame.index)
    return domains[frame[task.target].notna()].to_numpy()
