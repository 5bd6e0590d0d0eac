"""Sums over the served rows that have labels, from which their real scores are computed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tabtide.data.schema import Schema
from tabtide.data.target import Target
from tabtide.deployment.answers import AnswerLayout
from tabtide.deployment.database import Database, Entry
from tabtide.deployment.residuals import residual_totals
from tabtide.deployment.served_rows import rows_from_blobs
from tabtide.deployment.streams import positions_by_value
from tabtide.deployment.summaries import add_totals, prediction_totals
from tabtide.deployment.table_predictor import PIECE_ROWS
from tabtide.evaluation.metrics import confusion, decision_scores
from tabtide.models.output import Output


@dataclass
class LabelledTotals:
    """How the served predictions and the unadapted model's did on some rows. Totals add up."""

    rows: int
    predictions: np.ndarray
    """As `prediction_totals` gives them, for these rows alone."""
    served: np.ndarray
    """A confusion matrix, or the sum of the absolute errors."""
    unadapted: np.ndarray
    coverage: np.ndarray
    """How many intervals or sets held their label, and how many there were."""
    residuals: np.ndarray
    """As `residual_totals` gives them, or zero for rows whose features are no longer kept."""

    def __add__(self, other: "LabelledTotals") -> "LabelledTotals":
        return LabelledTotals(
            self.rows + other.rows,
            add_totals(self.predictions, other.predictions),
            self.served + other.served,
            self.unadapted + other.unadapted,
            self.coverage + other.coverage,
            self.residuals + other.residuals,
        )

    def scores(self) -> dict[str, float]:
        """Each metric, the same for the unadapted model, and the coverage if there is any."""
        scores: dict[str, float] = {}
        for prefix, errors in (("", self.served), ("unadapted_", self.unadapted)):
            metrics = decision_scores(errors) if errors.ndim else {"mae": errors / self.rows}
            scores |= {prefix + name: float(value) for name, value in metrics.items()}
        if self.coverage[1]:
            scores["coverage"] = self.coverage[0] / self.coverage[1]
        return scores


def read_labelled(
    database: Database,
    schema: Schema,
    target: Target,
    entry: Entry,
    group: Literal["day", "key"],
    key: str | None = None,
) -> Iterator[tuple[str, LabelledTotals]]:
    """Totals by day or by key for an entry's labelled rows. `target` has every class so far."""
    if entry.layout is None:
        return
    layout = AnswerLayout(**entry.layout)
    joined = database.execute(
        f"SELECT {group}, answer, cells, unadapted, value FROM served "
        "JOIN latest_labels USING (id) LEFT JOIN features USING (serial) "
        "WHERE served.entry = ?1 AND (?2 IS NULL OR key = ?2) ORDER BY serial",
        (entry.number, key),
    )
    while records := joined.fetchmany(PIECE_ROWS):
        names, answers, features, *numbers = zip(*records, strict=True)
        output = layout.from_blobs(list(answers))
        unadapted, labels = np.array(numbers, dtype=float)
        for name, chosen in positions_by_value(np.array(names, dtype=object)).items():
            totals = _totals(target, output.take(chosen), unadapted[chosen], labels[chosen])
            kept = np.array([at for at in chosen if features[at] is not None], dtype=int)
            if group == "day" and len(kept):
                rows = rows_from_blobs(schema, [features[at] for at in kept])
                totals.residuals = residual_totals(target, rows, output.take(kept), labels[kept])
            yield name, totals


def _totals(
    target: Target, output: Output, unadapted: np.ndarray, labels: np.ndarray
) -> LabelledTotals:
    errors = []
    for predictions in (output.predictions, unadapted):
        if target.classes:
            errors.append(confusion(labels.astype(int), predictions.astype(int), target.outputs))
        else:
            errors.append(np.abs(target.decode(predictions) - labels).sum())
    covered = _covered(target, output, labels)
    coverage = np.array([covered.sum(), len(covered)])
    served, unadapted_errors = errors
    totals = prediction_totals(target, output)
    return LabelledTotals(len(labels), totals, served, unadapted_errors, coverage, np.array(0.0))


def _covered(target: Target, output: Output, labels: np.ndarray) -> np.ndarray:
    """Whether each row's interval or set holds its label. Empty if there are none."""
    columns = output.columns
    if "lower" in columns:
        return (columns["lower"] <= labels) & (labels <= columns["upper"])
    if not target.classes or f"in_{target.classes[0]}" not in columns:
        return np.zeros(0, dtype=bool)
    outside = np.zeros(len(labels), dtype=bool)
    sets = np.column_stack([columns.get(f"in_{name}", outside) for name in target.classes])
    return sets[np.arange(len(labels)), labels.astype(int)]
