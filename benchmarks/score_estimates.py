"""How close a deployment's estimated score comes to the real one, before the labels arrive.

Each stream is deployed with ids and played in 16 steps, and a step's labels arrive after the next
step has been predicted. After each step, the history estimates the two steps that lack labels.
The error is the mean absolute difference from their real score: in points for classes, and in
percent of the real MAE for a regression. `in_range` is how often the range held the real score.

The baseline for classes is CBPE: the model's probabilities, calibrated on the validation rows, are
summed into an expected confusion matrix. `cbpe` estimates the unadapted model's score with it, as
a user without tabtide would. `cbpe_of_served` applies the same rule to the probabilities that
tabtide served. The baseline for a regression, in both columns, is the validation error.
"""

import argparse
import logging
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import streams
import tabtide
from delayed_labels import steps
from tabtide.deployment.estimates import expected_scores
from tabtide.deployment.summaries import prediction_totals
from tabtide.evaluation.metrics import score
from tabtide.models.calibration import Calibration
from tabtide.models.output import Output


def implied(model: tabtide.Model, output: Output) -> dict[str, float]:
    """The scores that an output's own probabilities imply."""
    return expected_scores(prediction_totals(model.target, output))


def baseline_errors(model: tabtide.Model, step: pd.DataFrame) -> dict[str, float]:
    """The error of CBPE for the unadapted model on one step."""
    logits = model.backbone.outputs(model.encode(step)).astype(float)
    output = Output(Calibration.of(model).probabilities(logits))
    real = score(model.target, model.target.encode(step[streams.TARGET]), output)
    return {name: abs(value - real[name]) for name, value in implied(model, output).items()}


def served_output(served: pd.DataFrame) -> Output:
    """A table of predictions as an output."""
    probabilities = served.drop(columns="prediction")
    decisions = probabilities.columns.get_indexer("p_" + served["prediction"].astype(str))
    return Output(probabilities.to_numpy(), decisions)


def measure(name: str, seed: int) -> list[dict[str, object]]:
    """One record for each estimate that was made on a stream."""
    model = streams.model(name, seed)
    parts = steps(streams.read(name)[1].rename_axis("row"))
    estimates, served = [], []
    with TemporaryDirectory() as state:
        live = tabtide.deploy(model, state, id="row")
        for number, step in enumerate(parts):
            served.append(live.step(step.drop(columns=streams.TARGET)))
            history = live.history()
            estimates += history[history["labelled"] == 0].to_dict("records")
            if number:
                live.learn(parts[number - 1][[streams.TARGET]])
        live.learn(parts[-1][[streams.TARGET]])
        final = live.history()

    unadapted = [baseline_errors(model, step) for step in parts] if model.classes else []
    records = []
    for estimate in estimates:
        number = estimate["period"] - 1
        for metric in ("accuracy", "macro_f1") if model.classes else ("mae",):
            real = final[metric][number]
            if model.classes:
                unit, cbpe = 0.01, unadapted[number][metric]
                of_served = abs(implied(model, served_output(served[number]))[metric] - real)
            else:
                unit = 0.01 * real
                cbpe = of_served = abs(model.validation_scores[metric] - real)
            low, high = (estimate[f"estimated_{metric}_{end}"] for end in ("low", "high"))
            record = {
                "metric": metric,
                "stream": name,
                "error": abs(estimate[f"estimated_{metric}"] - real) / unit,
                "cbpe": cbpe / unit,
                "cbpe_of_served": of_served / unit,
                "in_range": 100 * float(low <= real <= high),
                "range_width": (high - low) / unit,
            }
            records.append(record)
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    logging.disable(logging.WARNING)
    records = []
    for name in streams.STREAMS:
        for seed in seeds:
            records += measure(name, seed)
    by_stream = pd.DataFrame(records).groupby(["metric", "stream"], sort=False).mean()
    means = by_stream.groupby("metric").mean().assign(stream="mean")
    table = pd.concat([by_stream.reset_index(), means.reset_index()])
    order = np.argsort(table["metric"].to_numpy(), kind="stable")
    streams.record("score_estimates", table.iloc[order].round(1))


if __name__ == "__main__":
    main()
