"""What training with masked columns gains over fills, and loses to retraining. See docs/models.md.

python benchmarks/masking.py
python benchmarks/masking.py --table heart --table concrete --seeds 1 --backbone lightgbm
"""

import dataclasses
import itertools
from collections.abc import Iterator

import pandas as pd
import typer

from tabtide.cli.console import show
from tabtide.data.decrement import Removal
from tabtide.data.tasks import Task, load_task
from tabtide.data.tasks.decrement import TABLES
from tabtide.experiments.executor import limited_threads
from tabtide.experiments.plan import task_source
from tabtide.models import DEFAULT_BACKBONE
from tabtide.models.distributed import DistributedContext
from tabtide.models.model import Model
from tabtide.training import TrainingTask

DEGREES = (0.2, 0.4, 0.6, 0.8)
NAMES = [table.name for table in TABLES]


def main(
    table: list[str] = NAMES, seeds: int = 3, draws: int = 3, backbone: str = DEFAULT_BACKBONE
) -> None:
    """Accuracy in percent, or nRMSE, as the mean over seeds, degrees and draws of the columns."""
    results: dict[str, dict[str, pd.Series]] = {"classification": {}, "regression": {}}
    for task in map(load_task, table):
        with limited_threads(1):
            scores = [p for seed in range(seeds) for p in measure(task, backbone, seed, draws)]
        means = pd.DataFrame(scores).groupby(0, sort=False)[1].mean()
        results[task.options["task"]][task.name] = means
        print(task.name, means.round(4).to_dict(), flush=True)
    for title, found, digits in zip(("Accuracy", "nRMSE"), results.values(), (2, 4), strict=True):
        if found:
            frame = pd.DataFrame(found).assign(mean=lambda each: each.mean(axis=1))
            rows = [[way, *(f"{x:.{digits}f}" for x in row)] for way, row in frame.iterrows()]
            show(title, ["", *frame.columns], rows)


def measure(task: Task, backbone: str, seed: int, draws: int) -> Iterator[tuple[str, float]]:
    """The score of each way to meet absent columns, at each degree."""
    masked, plain = (fit(task, backbone, seed, masking) for masking in (True, False))
    yield "complete, plain", score(plain, task, [])
    yield "complete, masked", score(masked, task, [])
    for degree, draw in itertools.product(DEGREES, range(draws)):
        gone = Removal(draw=draw).choose(plain.schema.names, degree, seed)
        yield "absent, plain, zero fill", score(plain, task, gone, "zero")
        yield "absent, plain, mean fill", score(plain, task, gone, "mean")
        yield "absent, masked", score(masked, task, gone)
        smaller = dataclasses.replace(task, options=task.options | {"drop": gone})
        yield "absent, retrained", score(fit(smaller, backbone, seed, False), task, gone)


def fit(task: Task, backbone: str, seed: int, masking: bool) -> Model:
    """The model that `train` gives, less the summaries, which `predict` does not use."""
    return TrainingTask(task_source(task), {"name": backbone, "masking": masking}, seed, ()).run(
        DistributedContext()
    )


def score(model: Model, task: Task, gone: list[str], imputer: str = "native") -> float:
    test = task.splits["ood_test"]
    rows = model.imputer(imputer).fill(model.encode(test.drop(columns=gone)))
    scores, labels = model.scores(rows), model.target.encode(test[task.target])
    if quantity := model.target.quantity:
        error = ((scores[:, 0] - labels) ** 2).mean() ** 0.5
        return error * quantity.scale / (quantity.high - quantity.low)
    return 100 * (scores.argmax(axis=1) == labels).mean()


if __name__ == "__main__":
    typer.run(main)
