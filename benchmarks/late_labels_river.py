"""river's adaptive random forest under the delay of `delayed_labels.py`, with every label.

The forest has river's default settings. It first learns the source rows in their order, which is
not timed. Text columns are nominal; a date is a number of days, a month, a weekday and an hour.
Speed is target rows over the CPU time of predicting and learning them. This takes minutes, so
`late_labels.py` reads the recorded table. It needs `pip install river`.
"""

import argparse
import time
from typing import Any

import pandas as pd
from river import forest

import delayed_labels
import streams


def as_records(table: pd.DataFrame) -> tuple[list[dict[str, Any]], list[str]]:
    """Each row's cells that are not empty, and the names of the nominal columns."""
    columns, nominal = {}, []
    for name, cells in table.drop(columns=streams.TARGET).items():
        if cells.dtype.kind == "M":
            columns[name] = (cells - cells.min()) / pd.Timedelta(days=1)
            for part in ("month", "day_of_week", "hour"):
                columns[f"{name} {part}"] = getattr(cells.dt, part)
        else:
            columns[name] = cells
            if cells.dtype.kind not in "fiu":
                nominal.append(name)
    records = []
    for record in pd.DataFrame(columns).to_dict("records"):
        records.append({name: cell for name, cell in record.items() if pd.notna(cell)})
    return records, nominal


def run(name: str, seed: int) -> dict[str, Any]:
    """The forest's scores and speed on one stream."""
    source, target = streams.read(name)
    table = pd.concat([source, target], ignore_index=True)
    records, nominal = as_records(table)
    labels = table[streams.TARGET].tolist()
    kind = forest.ARFRegressor if name in streams.REGRESSION else forest.ARFClassifier
    learner = kind(nominal_attributes=nominal, seed=seed)
    for row in range(len(source)):
        learner.learn_one(records[row], labels[row])

    steps = [step.index + len(source) for step in delayed_labels.steps(target)]
    predicted = []
    start = time.process_time()
    for number, step in enumerate(steps):
        predicted += [learner.predict_one(records[row]) for row in step]
        if 0 < number < len(steps) - 1:
            for row in steps[number - 1]:
                learner.learn_one(records[row], labels[row])
    speed = len(target) / (time.process_time() - start)
    scores = delayed_labels.scores(name, target, pd.Series(predicted))
    return {"stream": name, "seed": seed, **scores, "rows_per_second": speed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    results = []
    for seed in range(parser.parse_args().seeds):
        for name in streams.STREAMS:
            results.append(run(name, seed))
            print(results[-1], flush=True)
    streams.record("late_labels_river", pd.DataFrame(results))


if __name__ == "__main__":
    main()
