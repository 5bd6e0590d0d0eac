"""The default model without 20 to 80% of its columns, against boosted trees that are retrained.

Each figure is a mean over the shares 20, 40, 60 and 80%, and over random subsets of the columns.
It is accuracy in percent or, for a regression, RMSE in percent of the target's range. Retraining
fits the `lightgbm` backbone on the columns that are left, which needs the source rows. The fills
are those of the `lightgbm` backbone with no masked training. The default model was tuned on the
nine decrement tables, `satimage` and `texture`, and not on the other KEEL tables. Of those, at
most 6,000 rows are used, and a quarter of them are test rows.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd
import typer

import keel
import streams
from tabtide.data.source import Source
from tabtide.data.splits import split_validation
from tabtide.data.tasks import load_task
from tabtide.data.tasks.decrement import TABLES
from tabtide.experiments.executor import limited_threads
from tabtide.models import DEFAULT_BACKBONE
from tabtide.models.distributed import DistributedContext
from tabtide.models.model import Model
from tabtide.registry import Choice
from tabtide.training import TrainingTask

SHARES = (0.2, 0.4, 0.6, 0.8)
NEW_TABLES = ["optdigits", "movement_libras", "penbased", "spambase", "splice"]
DECREMENT_TABLES = [table.name for table in TABLES]
PLAIN_TREES = {"name": "lightgbm", "masking": False}


class Table:
    """A table's training, validation and test rows."""

    def __init__(self, name: str) -> None:
        if name in DECREMENT_TABLES:
            task = load_task(name)
            self.target, self.options = task.target, task.options
            self.train, self.validation = task.splits["train"], task.splits["validation"]
            self.test = task.splits["ood_test"]
        else:
            rows = keel.read(name)[:6000]
            cut = len(rows) * 3 // 4
            self.target, self.options = "y", {"task": "classification"}
            self.train, self.validation = split_validation(rows[:cut], "y")
            self.test = rows[cut:]

    def fit(self, backbone: Choice, seed: int, gone: list[str]) -> Model:
        """The model that `train` gives, less the summaries, which scoring does not use."""
        options = self.options | {"drop": gone}
        source = Source.fit(self.train, self.validation, self.target, **options)
        return TrainingTask(source, backbone, seed, ()).run(DistributedContext())

    def score(self, model: Model, gone: list[str], imputer: str = "native") -> float:
        """Accuracy, or RMSE over the range of the training targets, in percent."""
        rows = model.imputer(imputer).fill(model.encode(self.test.drop(columns=gone)))
        predictions = model.target.decode(model.output(rows).predictions)
        labels = self.test[self.target].to_numpy()
        if model.classes:
            return 100 * (predictions == labels).mean()
        return 100 * np.sqrt(np.mean((predictions - labels) ** 2)) / np.ptp(self.train[self.target])


def measure(table: Table, seed: int, draws: int) -> Iterator[dict[str, float]]:
    """The score of each way to meet absent columns, for each subset."""
    default, plain = table.fit(DEFAULT_BACKBONE, seed, []), table.fit(PLAIN_TREES, seed, [])
    names, rng = default.schema.names, np.random.default_rng(seed)
    complete = table.score(default, [])
    for share, _ in itertools.product(SHARES, range(draws)):
        count = np.clip(round(share * len(names)), 1, len(names) - 1)
        gone = rng.permutation(names)[:count].tolist()
        yield {
            "columns": len(names),
            "classes": len(default.classes),
            "default, complete rows": complete,
            "zero fill": table.score(plain, gone, "zero"),
            "mean fill": table.score(plain, gone, "mean"),
            "default": table.score(default, gone),
            "retraining": table.score(table.fit(PLAIN_TREES, seed, gone), gone),
        }


def main(new: bool = True, seeds: int = 1, draws: int = 2) -> None:
    """Measure the new tables or, with --no-new, the decrement tables."""
    results = {}
    with limited_threads(1):
        for name in NEW_TABLES if new else DECREMENT_TABLES:
            table = Table(name)
            scores = [row for seed in range(seeds) for row in measure(table, seed, draws)]
            results[name] = pd.DataFrame(scores).mean()
    frame = pd.DataFrame(results).T.rename_axis("table")
    if new:
        frame.loc["mean"] = frame.drop(columns=["columns", "classes"]).mean()
        streams.record("absent_columns", frame)
    else:
        streams.record("absent_columns_decrement", frame)


if __name__ == "__main__":
    typer.run(main)
