"""ATLLM with numbers written in digits, against the same model with numbers written as grades.

    python benchmarks/atllm_numbers.py [TABLE ...] [--seeds N]

For each table and seed, SmolLM2-135M is fine-tuned twice in bf16 on one thread, with the same steps
on the same rows, six a step. Both models are scored on the same test rows, at most 150: complete,
and with 60% of each row's columns removed. The loss is the log loss for classes, and the squared
error of the standardised target in regression. `difference` is the loss with digits less that with
grades, and `standard error` is that of the mean of the paired differences over the test rows.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

import streams
from tabtide.data.tasks import load_task
from tabtide.experiments.plan import task_source
from tabtide.models.distributed import DistributedContext
from tabtide.training import TrainingTask

SETTINGS = {
    "name": "atllm",
    "base": "HuggingFaceTB/SmolLM2-135M",
    "precision": "bf16",
    "batch_size": 6,
    "epochs": 1,
}
STEPS = {"iris": 80, "heart": 50, "concrete": 50}
DEGREES = (0, 0.6)
MAX_TEST_ROWS = 150


def train(source, numbers, steps, seed):
    """A fine-tuned model, and the CPU seconds that it took."""
    backbone = SETTINGS | {"numbers": numbers, "epoch_steps": steps}
    start = time.process_time()
    model = TrainingTask(source, backbone, seed, []).run(DistributedContext())
    return model, time.process_time() - start


def row_losses(model, test, degree):
    """Each test row's loss, after it has lost a random share `degree` of its columns."""
    rows = model.encode(test)
    labels = model.target.encode(test[model.target.name])
    columns = len(rows.schema.columns)
    removed = np.tile(np.arange(columns) < round(degree * columns), (len(rows), 1))
    scores = model.scores(rows.masked(np.random.default_rng(0).permuted(removed, axis=1)))
    if model.classes:
        return -np.log(scores[np.arange(len(labels)), labels])
    return (scores[:, 0] - labels) ** 2


def compare(table, seed):
    """One line of results for each degree."""
    task = load_task(table)
    source = task_source(task)
    source = replace(source, validation=source.validation.sample(16))  # there is only one epoch
    test = task.splits["ood_test"].sample(frac=1, random_state=0).head(MAX_TEST_ROWS)
    losses, seconds = {}, {}
    for numbers in ("digits", "grades"):
        model, seconds[numbers] = train(source, numbers, STEPS[table], seed)
        for degree in DEGREES:
            losses[numbers, degree] = row_losses(model, test, degree)
    for degree in DEGREES:
        differences = losses["digits", degree] - losses["grades", degree]
        yield {
            "table": table,
            "seed": seed,
            "steps": STEPS[table],
            "test rows": len(test),
            "degree": degree,
            "loss, digits": losses["digits", degree].mean(),
            "loss, grades": losses["grades", degree].mean(),
            "difference": differences.mean(),
            "standard error": differences.std(ddof=1) / np.sqrt(len(test)),
            "training time, digits / grades": seconds["digits"] / seconds["grades"],
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(STEPS))
    parser.add_argument("--seeds", type=int, default=1)
    given = parser.parse_args()
    torch.set_num_threads(1)
    results = []
    for table in given.tables:
        for seed in range(given.seeds):
            results.extend(compare(table, seed))
            print(pd.DataFrame(results).round(3).to_string(index=False), flush=True)
    streams.record("atllm_numbers", pd.DataFrame(results).round(3))


if __name__ == "__main__":
    main()
