"""`auto` on real rows that have not drifted, in orders and selections that might mislead it.

Each of nine tables is split at random, and the default model is trained on one part. The other is
played in batches of 512 as each selection of tests/selections.py. A table's figure is the mean
over seeds, against the unadapted model on the same rows. For each selection, the results give the
mean over the tables and the worst table.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import auto_common
import streams


def tables() -> Iterator[tuple[str, pd.DataFrame]]:
    """Seven of the streams, without regard to their order, and two more tables."""
    for name in streams.CLASSIFICATION[:-1]:
        yield name, pd.concat(streams.read(name))
    data = Path(os.environ["TABTIDE_DATA"])
    shoppers = pd.read_csv(data / "online_shoppers/online_shoppers_intention.csv")
    yield "shoppers", shoppers.rename(columns={"Revenue": streams.TARGET})
    survey = pd.read_csv(data / "brfss_2020_heart/heart_2020_cleaned.csv.zip")
    yield "brfss", survey.rename(columns={"HeartDisease": streams.TARGET})


def main() -> None:
    results, seeds = [], auto_common.seeds(__doc__)
    for name, table in tables():
        source, frame = auto_common.random_split(table)
        for seed in seeds:
            model, _ = auto_common.classifier(f"{name}-shuffled", source, seed)
            target = auto_common.labelled(model, frame)
            for result in auto_common.without_drift(model, target, seed, {"auto": {}}):
                results.append({"table": name, **result})

    means = (
        pd.DataFrame(results).groupby(["selection", "table"], sort=False).mean(numeric_only=True)
    )
    gains = means["macro_f1_gain"].unstack(sort=False)
    ratios = means["log_loss_ratio"].unstack(sort=False)
    summary = {
        "mean_macro_f1_gain": gains.mean(axis=1),
        "worst_macro_f1_gain": gains.min(axis=1),
        "worst_macro_f1_table": gains.idxmin(axis=1),
        "mean_log_loss_ratio": ratios.mean(axis=1),
        "worst_log_loss_ratio": ratios.max(axis=1),
        "worst_log_loss_table": ratios.idxmax(axis=1),
    }
    streams.record("auto_no_drift", pd.DataFrame(summary))


if __name__ == "__main__":
    main()
