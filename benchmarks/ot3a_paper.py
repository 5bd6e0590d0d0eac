"""OT3A and its baselines on the MLP, beside the paper's Table 1.

This is the job `ot3a` on the two tasks whose files are open, with three seeds, in percent. The
paper has one OT3A, which stands beside both of [our readings](ot3a.md).
"""

import tempfile
from pathlib import Path

import pandas as pd

import streams
from tabtide.experiments.runner import run_spec
from tabtide.experiments.spec import Spec, read_spec

TASKS = ("readmission", "lead")
METRICS = {"balanced_accuracy": "balanced accuracy", "macro_f1": "macro-F1"}
PAPER = {
    "source": (60.59, 59.12, 50.00, 47.90),
    "pl": (60.65, 59.16, 50.00, 47.90),
    "ttt": (60.46, 59.62, 50.00, 47.90),
    "tent": (60.15, 53.75, 50.00, 47.90),
    "eata": (60.16, 53.68, 50.00, 47.90),
    "lame": (54.90, 46.69, 50.00, 47.90),
    "ods": (54.90, 46.69, 50.00, 47.90),
    "sar": (57.19, 51.98, 50.00, 47.90),
    "ot3a_printed": (61.03, 59.92, 61.29, 66.79),
    "ot3a": (61.03, 59.92, 61.29, 66.79),
}
"""The paper's scores, by task and then by metric."""


def main() -> None:
    spec = Spec.parse(read_spec("jobs", "ot3a") | {"tasks": list(TASKS)})
    with tempfile.TemporaryDirectory() as out:
        runs = run_spec(spec, Path(out))
    means = 100 * runs.groupby(["task", "method"])[list(METRICS)].mean()
    paper = pd.DataFrame(PAPER, index=pd.MultiIndex.from_product([TASKS, METRICS])).T
    table = pd.DataFrame(index=paper.index.rename("method"))
    for task, metric in paper.columns:
        table[f"{task}: {METRICS[metric]}"] = means.loc[task, metric]
        table[f"{task}: the paper's {METRICS[metric]}"] = paper[task, metric]
    streams.record("ot3a_paper", table)


if __name__ == "__main__":
    main()
