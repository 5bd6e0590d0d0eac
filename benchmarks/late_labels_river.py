"""river's adaptive random forest with every label, under the delay of the late-label benchmark.

The forest has river's default settings. It first learns the source rows in their order, which is
not timed. A date is a number of days, a month, a weekday and an hour, and text is coded. For a
regression, whose leaves are linear models, the features and the label are standardised on the
source. Rows are given in two forms, and for a regression only in the second:

- "as is" declares the codes nominal and leaves empty cells out, as river's documentation does.
- "numeric" takes the codes for numbers and fills empty cells with the mean. river 0.28 has compiled
  trees for such rows, which are many times faster.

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

FORMS = ("as is", "numeric")


def as_numbers(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The features as numbers, and the names of those that are codes."""
    columns, nominal = {}, []
    for name, cells in table.drop(columns=streams.TARGET).items():
        if cells.dtype.kind == "M":
            columns[name] = (cells - cells.min()) / pd.Timedelta(days=1)
            for part in ("month", "day_of_week", "hour"):
                columns[f"{name} {part}"] = getattr(cells.dt, part)
        elif cells.dtype.kind in "fiu":
            columns[name] = cells
        else:
            columns[name] = pd.factorize(cells)[0]
            nominal.append(name)
    return pd.DataFrame(columns).astype(float), nominal


def run(name: str, form: str, seed: int) -> dict[str, Any]:
    """The forest's scores and speed on one stream."""
    source, target = streams.read(name)
    table = pd.concat([source, target], ignore_index=True)
    numbers, nominal = as_numbers(table)
    of_source = numbers[: len(source)]
    if form == "numeric":
        numbers, nominal = numbers.fillna(of_source.mean()), []
    if name in streams.REGRESSION:
        numbers = (numbers - of_source.mean()) / of_source.std().replace(0, 1)
    records = []
    for record in numbers.to_dict("records"):
        records.append({column: cell for column, cell in record.items() if pd.notna(cell)})
    if name in streams.REGRESSION:
        learner = forest.ARFRegressor(seed=seed)
        mean, scale = source[streams.TARGET].mean(), source[streams.TARGET].std()
        labels = ((table[streams.TARGET] - mean) / scale).tolist()
    else:
        learner = forest.ARFClassifier(nominal_attributes=nominal or None, seed=seed)
        labels = table[streams.TARGET].tolist()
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
    if name in streams.REGRESSION:
        predicted = [mean + scale * value for value in predicted]
    scores = delayed_labels.scores(name, target, pd.Series(predicted))
    return {
        "stream": name,
        "run": f"river, {form}",
        "seed": seed,
        **scores,
        "rows_per_second": speed,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    results = []
    for seed in range(parser.parse_args().seeds):
        for name in streams.STREAMS:
            for form in FORMS[1:] if name in streams.REGRESSION else FORMS:
                results.append(run(name, form, seed))
                print(results[-1], flush=True)
    streams.record("late_labels_river", pd.DataFrame(results))


if __name__ == "__main__":
    main()
