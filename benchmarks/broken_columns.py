"""What broken columns cost under `auto`, how soon they are noticed, and how often by mistake.

`faults`: on each of the fourteen streams, a column breaks halfway along the target, and the second
half is scored in batches of 512 against the same rows unbroken. The column is the number, or the
category, whose shuffling changes the model's validation scores most; `--rank 1` takes the next
ones. A fault is costly if, unrepaired, it loses over 2 points of macro-F1 or adds 10% to the MAE.
The wrapped model is a scikit-learn pipeline with LightGBM, summarised from its validation rows.

`unbroken`: the streams and the seven shift tasks as they are, with and without repairs. The usual
test compares each column of a batch with the training rows (Kolmogorov-Smirnov, or chi-squared for
a category) at 5%, with Bonferroni's correction, and its repair is to drop the columns that fail.

`speed`: the CPU time of `step` with the checks over that without, on the unbroken streams.

    TABTIDE_DATA=DATA python benchmarks/broken_columns.py faults unbroken speed --seeds 3
"""

import argparse
import logging
import time
from collections.abc import Iterator
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import scipy.stats
from sklearn.compose import make_column_transformer
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import streams
import tabtide
from tabtide.data.faults import Fault
from tabtide.data.tasks import load_task

BATCH = 512
SHIFT_TASKS = ("readmission", "lead", "diabetes_2020", "bank", "shoppers", "hotel", "wine")
UNITS = {"points": "F1 points lost", "percent": "MAE % added"}
OF_NUMBERS: dict[str, dict[str, Any]] = {
    "x100": {"kind": "unit", "factor": 100},
    "/1000": {"kind": "unit", "factor": 0.001},
    "swap": {"kind": "swap"},
    "all zero": {"kind": "stuck"},
    "-999 in a third": {"kind": "code"},
    "x60": {"kind": "unit", "factor": 60},
    "Fahrenheit": {"kind": "unit", "factor": 1.8, "offset": 32},
    "pounds": {"kind": "unit", "factor": 2.20462},
    "sign": {"kind": "unit", "factor": -1},
    "x37, unlisted": {"kind": "unit", "factor": 37},
    "shuffled": {"kind": "noise"},
}
OF_CATEGORIES: dict[str, dict[str, Any]] = {
    "categories swapped": {"kind": "swap"},
    "category renamed": {"kind": "rename"},
    "category stuck": {"kind": "stuck"},
    "category shuffled": {"kind": "noise"},
}


def wrapped_model(name: str, seed: int) -> tabtide.Model:
    """LightGBM behind an encoder of the categories. Dates and their like are left out."""
    train, validation = streams.split(streams.read(name)[0], seed)
    features = train.drop(columns=streams.TARGET)
    numbers = features.select_dtypes("number").columns.tolist()
    categories = [c for c in features if c not in numbers and features[c].nunique() <= 100]
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    is_classifier = name in streams.CLASSIFICATION
    booster = lightgbm.LGBMClassifier if is_classifier else lightgbm.LGBMRegressor
    pipeline = make_pipeline(
        make_column_transformer((encoder, categories), remainder="passthrough"),
        booster(learning_rate=0.05, random_state=seed, n_jobs=1, verbose=-1),
    )
    columns = numbers + categories
    pipeline.fit(train[columns], train[streams.TARGET])
    return tabtide.wrap(pipeline, (validation[columns], validation[streams.TARGET]))


def ranked_columns(model: tabtide.Model, validation: pd.DataFrame) -> dict[str, list[str]]:
    """The numbers and the categories, each from the most used down."""
    rng = np.random.default_rng(0)
    validation = validation.iloc[:: len(validation) // 600 + 1]
    scores = model.scores(model.encode(validation))
    change = {}
    for name in model.schema.names:
        shuffled = validation.assign(**{name: rng.permutation(validation[name].to_numpy())})
        change[name] = np.abs(model.scores(model.encode(shuffled)) - scores).mean()
    columns = sorted(model.schema.columns, key=lambda column: -change[column.name])
    return {kind: [c.name for c in columns if c.kind == kind] for kind in ("number", "category")}


def play(adapter: tabtide.Adapter, table: pd.DataFrame) -> list[pd.DataFrame]:
    """The adapter's answer to each batch."""
    return [adapter.step(table.iloc[at : at + BATCH]) for at in range(0, len(table), BATCH)]


def loss(model: tabtide.Model, labels: pd.Series, answers: list[pd.DataFrame]) -> float:
    """Minus the macro-F1 in points, or the MAE."""
    predictions = pd.concat(answers)["prediction"]
    if model.classes:
        truth, predicted = labels.astype(str), predictions.astype(str)
        return -100 * f1_score(truth, predicted, average="macro", labels=truth.unique())
    return float(np.abs(labels.to_numpy() - predictions.to_numpy()).mean())


def cost(model: tabtide.Model, of_run: float, of_reference: float) -> float:
    """Points of macro-F1 lost, or percent more MAE."""
    return of_run - of_reference if model.classes else 100 * (of_run / of_reference - 1)


def fault_runs(name: str, model: tabtide.Model, seed: int, rank: int) -> Iterator[dict[str, Any]]:
    """Each fault's cost when repaired, when not, and when its columns are dropped."""
    source, target = streams.read(name)
    ranked = ranked_columns(model, streams.split(source, seed)[1])
    labels = target.pop(streams.TARGET)
    half = len(target) // 2
    adapter = tabtide.adapt(model)
    play(adapter, target.iloc[:half])
    halfway = adapter.snapshot()
    rest, labels = target.iloc[half:], labels.iloc[half:]

    def finish(table: pd.DataFrame, checks: bool = True) -> tuple[float, list[pd.DataFrame]]:
        continued = tabtide.adapt(model, check=checks)
        continued.restore(halfway)
        continued.declare(absent=sorted(set(rest.columns) - set(table.columns)))
        answers = play(continued, table)
        return loss(model, labels, answers), answers

    unbroken = finish(rest)[0]
    for kind, faults in (("number", OF_NUMBERS), ("category", OF_CATEGORIES)):
        candidates = ranked[kind][rank:]
        if not candidates:
            continue
        dropped = finish(rest.drop(columns=candidates[0]), checks=False)[0]
        for label, settings in faults.items():
            columns = candidates[: 2 if settings["kind"] == "swap" else 1]
            if settings["kind"] == "swap" and len(columns) < 2:
                continue
            if label == "category stuck":
                settings = settings | {"value": source[columns[0]].mode()[0]}
            broken = Fault(after=0, **settings).break_table(rest, columns, seed)
            repaired, answers = finish(broken)
            yield {
                "stream": name,
                "measure": "points" if model.classes else "percent",
                "fault": label,
                "column": columns[0],
                "unrepaired": cost(model, finish(broken, checks=False)[0], unbroken),
                "dropped": cost(model, dropped, unbroken),
                "repaired": cost(model, repaired, unbroken),
                "named": columns[0] in [alert["column"] for alert in answers[0].attrs["alerts"]],
            }


def summarise_faults(runs: pd.DataFrame) -> pd.DataFrame:
    """For each model and fault: mean costs by measure, and the costly faults named at once."""
    keys = ["model", "fault"]
    costs = ["unrepaired", "dropped", "repaired"]
    means = runs.pivot_table(costs, index=keys, columns="measure", sort=False)
    means.columns = [f"{UNITS[measure]}, {what}" for what, measure in means.columns]
    is_costly = runs["unrepaired"] > runs["measure"].map({"points": 2, "percent": 10})
    named = runs[is_costly].groupby(keys)["named"].agg(costly="size", named_at_once="sum")
    named.columns = ["costly runs", "named in the first batch"]
    return means[sorted(means.columns)].join(named.reindex(means.index, fill_value=0))


def failing_columns(model: tabtide.Model, train: np.ndarray, batch: pd.DataFrame) -> list[str]:
    """The columns of a batch that the usual two-sample tests reject."""
    schema, cells = model.schema, model.encode(batch).cells
    failing = []
    for column, start in zip(schema.columns, schema.starts, strict=True):
        samples = [train[:, start], cells[:, start]]
        if column.kind == "category":
            size = len(column.levels) + 1
            codes = [np.nan_to_num(sample, nan=size - 1).astype(int) for sample in samples]
            counts = np.array([np.bincount(sample, minlength=size) for sample in codes])
            p_value = scipy.stats.chi2_contingency(counts[:, counts.any(axis=0)]).pvalue
        else:
            known = [sample[~np.isnan(sample)] for sample in samples]
            is_testable = column.kind == "number" and all(map(len, known))
            p_value = scipy.stats.ks_2samp(*known, method="asymp").pvalue if is_testable else 1
        if p_value < 0.05 / len(schema.columns):
            failing.append(column.name)
    return failing


def unbroken_run(
    model: tabtide.Model, train: pd.DataFrame, target: pd.DataFrame, label: str
) -> dict[str, Any]:
    """The share of batches with an alert, and the cost of repairs, for both kinds of check."""
    labels, target = target[label], target.drop(columns=label)
    unchecked = loss(model, labels, play(tabtide.adapt(model, check=False), target))
    checked = play(tabtide.adapt(model), target)
    train_cells = model.encode(train.iloc[:: len(train) // 5000 + 1]).cells
    adapter, tested, rejections = tabtide.adapt(model, check=False), [], []
    for start in range(0, len(target), BATCH):
        batch = target.iloc[start : start + BATCH]
        failing = failing_columns(model, train_cells, batch)
        rows = adapter.encode(batch)[0].without(failing)
        tested.append(adapter.table(adapter.advance(rows), batch.index, {}))
        rejections.append(bool(failing))
    return {
        "cost in": "F1 points" if model.classes else "MAE %",
        "batches": len(checked),
        "alerts %": 100 * np.mean([bool(answer.attrs["alerts"]) for answer in checked]),
        "cost": cost(model, loss(model, labels, checked), unchecked),
        "usual test alerts %": 100 * np.mean(rejections),
        "usual test cost": cost(model, loss(model, labels, tested), unchecked),
    }


def unbroken_runs(seed: int) -> Iterator[dict[str, Any]]:
    """`unbroken_run` for both models on each stream, and for an MLP on each shift task."""
    for name, kind, model in stream_models(seed):
        source, target = streams.read(name)
        yield {"model": kind, "data": name} | unbroken_run(model, source, target, streams.TARGET)
    for name in SHIFT_TASKS:
        task = load_task(name)
        train, validation = task.splits["train"], task.splits["validation"]
        train = train.iloc[:: len(train) // 20_000 + 1]
        model = tabtide.train(
            train, task.target, "mlp", validation=validation, seed=seed, epochs=8, **task.options
        )
        run = unbroken_run(model, train, task.splits["ood_test"], task.target)
        yield {"model": "mlp", "data": f"{name} task"} | run


def speed_run(name: str, model: tabtide.Model) -> dict[str, Any]:
    """Milliseconds a batch with the checks and without, taking turns, at best of three passes."""
    target = streams.read(name)[1].drop(columns=streams.TARGET)
    batches = [target.iloc[at : at + BATCH] for at in range(0, len(target) - BATCH + 1, BATCH)]
    seconds = np.zeros((3, len(batches), 2))
    for repeat in range(3):
        adapters = [tabtide.adapt(model, check=False), tabtide.adapt(model)]
        for number, batch in enumerate(batches):
            for which, adapter in enumerate(adapters):
                start = time.process_time()
                adapter.step(batch)
                seconds[repeat, number, which] = time.process_time() - start
    without, checked = 1000 * seconds.min(axis=0).mean(axis=0)
    return {"stream": name, "ms without": without, "ms with": checked, "ratio": checked / without}


def stream_models(seed: int) -> Iterator[tuple[str, str, tabtide.Model]]:
    """Each stream's default model and wrapped pipeline."""
    for name in streams.STREAMS:
        yield name, "default", streams.model(name, seed)
        yield name, "wrapped", wrapped_model(name, seed)


def main() -> None:
    """Run the parts that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["faults", "unbroken", "speed"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rank", type=int, default=0)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    seeds = range(arguments.seeds)
    if "faults" in arguments.parts:
        runs = []
        for seed in seeds:
            for name, kind, model in stream_models(seed):
                runs += [
                    {"model": kind} | run for run in fault_runs(name, model, seed, arguments.rank)
                ]
        table = summarise_faults(pd.DataFrame(runs))
        if arguments.rank == 0:
            streams.record("broken_columns", table)
        elif arguments.rank == 1:
            streams.record("broken_columns_rank_1", table)
        else:
            print(table.to_string())
    if "unbroken" in arguments.parts:
        runs = [run for seed in seeds for run in unbroken_runs(seed)]
        means = pd.DataFrame(runs).groupby(["model", "data", "cost in"], sort=False).mean()
        streams.record("broken_columns_false_alerts", means)
    if "speed" in arguments.parts:
        runs = [speed_run(name, streams.model(name, 0)) for name in streams.STREAMS]
        streams.record("broken_columns_speed", pd.DataFrame(runs))


if __name__ == "__main__":
    main()
