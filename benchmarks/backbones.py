"""Every backbone's cost and score with its defaults, on one thread. See docs/models.md.

python benchmarks/backbones.py
python benchmarks/backbones.py --table electricity --backbone ensemble --backbone mlp
"""

import time

import typer

from masking import fit, score
from tabtide.cli.console import show
from tabtide.data.decrement import Removal
from tabtide.data.tasks import Task, load_task
from tabtide.experiments.executor import limited_threads
from tabtide.models import BACKBONES
from tabtide.models.model import Model
from timing import race

TABLES = ["heart", "concrete"]
SELF_CONTAINED = [name for name in BACKBONES if name not in ("tabpfn", "tabpfn_v2", "atllm")]
BATCH, SINGLES = 512, 20
HEADER = ["Backbone", "Complete", "40% absent", "Training, s", "Rows a second", "One row, ms"]


def main(table: list[str] = TABLES, backbone: list[str] = SELF_CONTAINED) -> None:
    """Accuracy in percent, or nRMSE, for one seed; and CPU time, from encoded rows."""
    with limited_threads(1):
        fit(load_task("iris"), "ensemble", 0, False)  # so that no backbone pays for the imports
        for task in map(load_task, table):
            show(task.name, HEADER, [[name, *measure(task, name)] for name in backbone])


def measure(task: Task, backbone: str) -> list[str]:
    start = time.process_time()
    model = fit(task, backbone, 0, True)
    training = time.process_time() - start
    subsets = [Removal(draw=draw).choose(model.schema.names, 0.4, 0) for draw in range(5)]
    scores = score(model, task, []), sum(score(model, task, gone) for gone in subsets) / 5
    batch, singles = prediction_times(model, task)
    return [
        *(f"{each:.1f}" if model.classes else f"{each:.3f}" for each in scores),
        f"{training:.1f}",
        f"{round(BATCH / batch, -3):,.0f}",
        f"{1000 * singles / SINGLES:.2f}",
    ]


def prediction_times(model: Model, task: Task) -> tuple[float, float]:
    rows = model.encode(task.splits["ood_test"].sample(BATCH, replace=True, random_state=0))
    contenders = {
        "batch": (model.scores, lambda: [rows[:]]),
        "singles": (model.scores, lambda: rows[:SINGLES].batches(1)),
    }
    seconds = race(contenders, rounds=3)
    return seconds["batch"], seconds["singles"]


if __name__ == "__main__":
    typer.run(main)
