"""`auto` without labels on the eight real streams that have classes.

Each stream is played in its own order, in batches of 512, through an adapter with its defaults
around the default model. Figures are means over seeds. Gains are in points against the unadapted
model, and the log loss leaves out rows of a class that the source never had.

The second table is for the binary streams. Missing the rarer class costs five false alarms, and
`auto` is compared with the threshold that cost least on the validation rows. The budget is 5%.
"""

import numpy as np
import pandas as pd

import auto_common
import streams
import tabtide
from tabtide.data.source import Labelled
from tabtide.decisions.objectives import objective_scores, positive_class

METHODS = {
    "unadapted": {"method": "source"},
    "tuned": {"method": "tuned"},
    "em, for macro-F1": {"method": "em", "objective": "macro_f1"},
    "distpfn, for macro-F1": {"method": "distpfn", "objective": "macro_f1"},
    "auto": {"method": "auto"},
}
THRESHOLDS = np.linspace(0.005, 0.995, 199)


def objectives(model: tabtide.Model, validation: Labelled, target: Labelled) -> dict[str, float]:
    """The mean cost of a tuned threshold and of `auto`, and the share flagged under a budget."""
    rare = positive_class("f1", model.target)
    cost, budget = {"cost": {model.classes[rare]: 5}}, {"budget": 0.05}

    def cost_at(threshold: float, p: np.ndarray, labels: np.ndarray) -> float:
        predictions = np.where(p[:, rare] >= threshold, rare, 1 - rare)
        return objective_scores(cost, model.target, labels, predictions)["cost"]

    def auto(objective: dict) -> dict[str, float]:
        output = auto_common.play(tabtide.adapt(model, objective=objective), target.rows)
        return objective_scores(objective, model.target, target.labels, output.predictions)

    p = model.scores(validation.rows)
    tuned = min(THRESHOLDS, key=lambda threshold: cost_at(threshold, p, validation.labels))
    return {
        "cost_tuned": cost_at(tuned, model.scores(target.rows), target.labels),
        "cost_auto": auto(cost)["cost"],
        "flagged_percent": 100 * auto(budget)["flagged"],
    }


def main() -> None:
    scores, costs = [], []
    for seed in auto_common.seeds(__doc__):
        for name in streams.CLASSIFICATION:
            source, frame = streams.read(name)
            model, validation = auto_common.classifier(name, source, seed)
            target = auto_common.labelled(model, frame)
            for label, options in METHODS.items():
                output = auto_common.play(tabtide.adapt(model, **options), target.rows)
                result = auto_common.against_unadapted(model, target, output)
                scores.append({"method": label, "stream": name, **result})
            if len(model.classes) == 2:
                costs.append({"stream": name, **objectives(model, validation, target)})

    means = pd.DataFrame(scores).groupby(["method", "stream"], sort=False).mean()
    table = means["macro_f1"].unstack(sort=False)
    for column in ("accuracy_gain", "log_loss_ratio"):
        table.loc[f"auto, {column}"] = means.loc["auto", column]
    streams.record("auto_streams", table.assign(mean=table.mean(axis=1)))
    table = pd.DataFrame(costs).groupby("stream", sort=False).mean()
    table.loc["mean"] = table.mean()
    streams.record("auto_objectives", table)


if __name__ == "__main__":
    main()
