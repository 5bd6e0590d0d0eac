"""Progressive validation: each batch is predicted first, and its labels can only arrive later.

`evaluate`, `run` and `sweep` all play their streams through this module.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from tabtide.adapter import Adapter
from tabtide.data.rows import Rows
from tabtide.data.stream_orders import Stream, stream_order
from tabtide.data.target import Target
from tabtide.decisions.objectives import Objective, objective_scores
from tabtide.evaluation import metrics
from tabtide.models.output import Output

UNSEEN_CLASS = "(not in the source)"
"""The label that an adapter is given for a row whose class the model does not have."""


@dataclass(frozen=True)
class LabelSchedule:
    """When the labels of a stream reach the adapter, and how many. By default none do."""

    delay: int | None = None
    """The number of further rows that are predicted before a row's label arrives."""
    share: float = 1.0
    """The probability that a row's label arrives at all."""
    seed: int = 0


class LabelledRows(NamedTuple):
    """Earlier rows of a stream with their labels, as `Adapter.learn_rows` takes them."""

    rows: Rows
    labels: pd.Series
    ids: np.ndarray


class Batch(NamedTuple):
    """Rows to predict, and the labels that arrive once they have been predicted."""

    rows: Rows
    ids: np.ndarray | None = None
    """The rows' positions in the stream, by which their labels will name them."""
    labelled: LabelledRows | None = None


def play(adapter: Adapter, batches: Iterable[Batch]) -> list[Output]:
    """Take an adapter through batches, and return its output for each."""
    outputs = []
    for batch in batches:
        outputs.append(adapter.advance(batch.rows, batch.ids))
        if batch.labelled is not None:
            adapter.learn_rows(*batch.labelled)
    return outputs


@dataclass(frozen=True, eq=False)
class Evaluator:
    """Holds a stream and its labels, hands out its batches, and scores the predictions."""

    target: Target
    rows: Rows
    labels: np.ndarray
    """One for each row, as `Target.encode` gives them."""
    schedule: LabelSchedule = field(default_factory=LabelSchedule)
    has_label: np.ndarray | None = None
    """False for the rows that are predicted but have no label. None if all have one."""
    table_rows: np.ndarray | None = None
    """Each row's position in its table. None if the stream has the table's order."""

    def __len__(self) -> int:
        return len(self.labels)

    def in_order(self, stream: Stream, domains: np.ndarray, seed: int) -> Self:
        """The same table in one of the orders of `stream_order`."""
        order = stream_order(stream, self.labels, domains, seed)
        return replace(
            self,
            rows=self.rows[order],
            labels=self.labels[order],
            has_label=None if self.has_label is None else self.has_label[order],
            table_rows=order,
        )

    def batches(self, size: int, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
        """The batches that cover the rows from `start` to `stop`, by default the whole stream."""
        stop = len(self) if stop is None else min(stop, len(self))
        for first in range(start, stop, size):
            end = min(first + size, stop)
            rows = self.rows[first:end]
            if self.schedule.delay is None:
                yield Batch(rows)
            else:
                positions = np.arange(first, end)
                yield Batch(rows, positions, self._labelled(positions - self.schedule.delay))

    def _labelled(self, positions: np.ndarray) -> LabelledRows | None:
        """Those of the rows at these positions whose labels arrive."""
        positions = positions[positions >= 0]
        positions = positions[self._label_arrives[positions]]
        if not len(positions):
            return None
        labels = self.labels[positions]
        if self.target.quantity:
            spelt = metrics.label_values(self.target, labels)
        else:
            spelt = np.array([*self.target.classes, UNSEEN_CLASS], dtype=object)[labels]
        return LabelledRows(self.rows[positions], pd.Series(spelt), positions)

    @cached_property
    def _label_arrives(self) -> np.ndarray:
        # The second number keeps this draw independent of the stream's order, which has the seed.
        rng = np.random.default_rng([self.schedule.seed, 1])
        arrives = rng.random(len(self)) < self.schedule.share
        return arrives if self.has_label is None else arrives & self.has_label

    def scores(
        self, output: Output, objective: Objective | None = None, coverage: float | None = None
    ) -> dict[str, float]:
        """The metrics of an output for the whole stream, or for its first rows.

        An `objective` and a `coverage` each add the metrics that belong to them.
        """
        count = len(output.scores)
        labels = self.labels[:count]
        if self.has_label is not None:
            labels = labels[self.has_label[:count]]
            output = output.take(self.has_label[:count])
        scores = {"rows": len(labels), **metrics.score(self.target, labels, output)}
        scores |= objective_scores(objective, self.target, labels, output.predictions)
        if coverage is not None:
            scores |= metrics.coverage_scores(self.target, labels, output, coverage)
        return scores

    def predictions(self, output: Output) -> pd.DataFrame:
        """Each row in the stream's order: its position in the table, label and prediction."""
        labels, predictions = self.labels, output.predictions
        if self.target.quantity:
            labels = metrics.label_values(self.target, labels)
            predictions = self.target.decode(predictions)
        positions = np.arange(len(self)) if self.table_rows is None else self.table_rows
        table = {"row": positions, "label": labels, "prediction": predictions}
        for code in range(len(self.target.classes)):
            table[f"p_{code}"] = output.scores[:, code]
        return pd.DataFrame({**table, **output.columns}, copy=False)

    def trace(self, output: Output, priors: np.ndarray, size: int) -> pd.DataFrame:
        """Each batch's metrics, those of the stream so far, and the error of its class mix.

        Args:
            output: For the whole stream, all of whose rows have labels.
            priors: The estimated class mix of each batch, batches by classes.
            size: The batch size.
        """
        classes, predictions = self.target.outputs, output.predictions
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
                for name, value in metrics.decision_scores(total).items():
                    row[f"running_{name}"] = value
                true_prior = counts.sum(axis=1)[:classes] / len(labels)
                row["kl"] = metrics.divergence(true_prior, prior)
            trace.append(row)
        return pd.DataFrame(trace)
