"""ATLLM against the same model without augmentation, at equal steps, as columns are removed.

    python benchmarks/atllm_accuracy.py OUT [TABLE ...] [--steps N] [--seed N]

The tables come from TABTIDE_DATA. Models and scores are kept in OUT, so a second run goes on where
the first stopped.
"""

import argparse
import logging
import math
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import tabtide
from tabtide import storage
from tabtide.data.tasks import load_task
from tabtide.evaluation.metrics import score
from tabtide.experiments.plan import task_source
from tabtide.models import BACKBONES
from tabtide.models.devices import choose_device
from tabtide.models.distributed import DistributedContext
from tabtide.models.output import Output
from tabtide.training import TrainingTask

ATLLM = {
    "name": "atllm",
    "base": "HuggingFaceTB/SmolLM2-135M",
    "numbers": "grades",
    "lr": 5e-4,
    "batch_size": 6,
}
STEPS = {"iris": 120, "heart": 70, "concrete": 100}
DEGREES = (0, 0.4, 0.6, 0.8)
MIN_TEST_ROWS = 180


def decremented(rows, labels, degree):
    """Each test row loses columns of its own, and a few rows are repeated, to even out luck."""
    chosen = np.tile(np.arange(len(rows)), math.ceil(MIN_TEST_ROWS / len(rows)))
    columns = len(rows.schema.columns)
    removed = np.tile(np.arange(columns) < round(degree * columns), (len(chosen), 1))
    return rows[chosen].masked(np.random.default_rng(0).permuted(removed, axis=1)), labels[chosen]


def evaluate(model, test):
    """The score of a constant prediction, and the model's at each degree."""
    rows, labels = model.encode(test), model.target.encode(test[model.target.name])
    metric = "accuracy" if model.classes else "nrmse"
    constant = Output(np.tile(model.target.prior or [0.0], (len(rows), 1)))
    scores = {"metric": metric, "constant": score(model.target, labels, constant)[metric]}
    for degree in DEGREES:
        left, truth = decremented(rows, labels, degree)
        scores[str(degree)] = score(model.target, truth, Output(model.scores(left)))[metric]
        logging.info("Degree %s: %s %.4f", degree, metric, scores[str(degree)])
    return scores


def measure(table, backbone, seed, out):
    """Train and score one model, unless that was done before."""
    place, task = out / f"{table}-{storage.digest(backbone, seed)}", load_task(table)
    if not (place / "training.json").exists():
        start = time.process_time()
        context = DistributedContext(device=choose_device(BACKBONES.create(backbone)))
        TrainingTask(task_source(task), backbone, seed, []).run(context).save(place)
        storage.write_json(place / "training.json", {"cpu_s": round(time.process_time() - start)})
    if not (place / "scores.json").exists():
        scores = evaluate(tabtide.load(place), task.splits["ood_test"])
        storage.write_json(place / "scores.json", scores)
    kept = storage.read_json(place / "training.json") | storage.read_json(place / "scores.json")
    return {"table": table, "backbone": backbone["name"], "masking": backbone["masking"], **kept}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("tables", nargs="*", default=list(STEPS))
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    torch.set_num_threads(1)
    results = []
    for table in given.tables:
        # One epoch, so that neither model can stop earlier than the other.
        atllm = ATLLM | {"epochs": 1, "epoch_steps": given.steps or STEPS[table]}
        for backbone in (atllm, {"name": "mlp"}):
            for masking in (True, False):
                entry = backbone | {"masking": masking}
                results.append(measure(table, entry, given.seed, given.out))
    frame = pd.DataFrame(results)
    frame["from 0.4 up"] = frame[[str(d) for d in DEGREES if d >= 0.4]].mean(axis=1)
    print(frame.round(4).to_string(index=False))


if __name__ == "__main__":
    main()
