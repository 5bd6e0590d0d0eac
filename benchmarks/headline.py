"""The default settings on nine tables that `auto` was not designed on.

The tables are those of the ablation, in their own order, and the score is macro-F1 in points for
one seed. Six of them are the regression streams with their target cut into classes; as regressions,
those served to tune the checks and the use of late labels. The target rows are cut into 16 steps,
and a step's labels, if any, arrive after the next step has been predicted. `tuned` is a decision
threshold that is chosen once on the validation rows. Retraining fits LightGBM anew before each
step, on the source rows and all labels so far.
"""

import pandas as pd

import auto_common
import delayed_labels
import streams
import tabtide
from auto_ablation import tables

RUNS = {
    "unadapted": ("source", 0.0),
    "tuned threshold": ("tuned", 0.0),
    "auto, no labels": ("auto", 0.0),
    "retraining, 5% of labels": ("retrain", 0.05),
    "auto, 5% of labels": ("auto", 0.05),
    "retraining, all labels": ("retrain", 1.0),
    "auto, all labels": ("auto", 1.0),
}
"""Each run's method, and the share of the labels that arrive."""


def measure(source: pd.DataFrame, target: pd.DataFrame, seed: int) -> dict[str, float]:
    """The macro-F1 of each run on one table."""
    model = tabtide.train(source, "y", seed=seed, task="classification", prepare=["retrain"])
    target = target.reset_index(drop=True)
    scores = {}
    for run, (method, share) in RUNS.items():
        select = delayed_labels.at_random(share, len(target), seed)
        out = delayed_labels.play(tabtide.adapt(model, method, seed=seed), target, select)
        scores[run] = delayed_labels.scores("classes", target, out["prediction"])["macro_f1"]
    return scores


def main() -> None:
    seeds = auto_common.seeds(__doc__, default=1)
    results = {}
    for name, source, target in tables():
        results[name] = pd.DataFrame([measure(source, target, seed) for seed in seeds]).mean()
    table = pd.DataFrame(results).T.rename_axis("table")
    table.loc["mean"] = table.mean()
    streams.record("headline", table)


if __name__ == "__main__":
    main()
