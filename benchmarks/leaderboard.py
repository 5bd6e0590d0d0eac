"""Every method on the seven shift tasks, with no labels.

This is the job `leaderboard` with one seed: the MLP, in batches of 512, as the mean over the tasks
in percent. `shuffled` plays the target rows in random order, `file` in the table's own order, and
`runs` in ten blocks whose class mixes differ. Each baseline has a row with its likeliest class, and
one with the decision stage that `auto` has for balanced accuracy. `auto` was tuned on these tasks.
"""

import tempfile
from pathlib import Path

import auto_common
import streams
from tabtide.experiments.runner import run_spec
from tabtide.experiments.spec import Spec, read_spec

METRICS = {"balanced_accuracy": "balanced accuracy", "macro_f1": "macro-F1"}


def main() -> None:
    seeds = list(auto_common.seeds(__doc__, default=1))
    spec = Spec.parse(read_spec("jobs", "leaderboard") | {"seeds": seeds})
    with tempfile.TemporaryDirectory() as out:
        runs = run_spec(spec, Path(out))
    table = 100 * runs.pivot_table(list(METRICS), "label", "stream", sort=False)
    table.columns = [f"{METRICS[metric]}: {stream}" for metric, stream in table.columns]
    streams.record("leaderboard", table.rename_axis("method"))


if __name__ == "__main__":
    main()
