"""What each part of `auto` gains on eight tables that it was not designed on.

Six are the regression streams, whose target is cut into two classes at the source's upper quartile
or into three at its tertiles. The others are a health survey from 2015 to 2021, and recordings of
eye movements in their own order. The default model is played in batches of 512, and each row of
the results switches one part off. Figures are means over tables and seeds.

The target rows come in their own order, and in runs of one class or another. For the columns
"no drift", each table is split at random and played as each selection of tests/selections.py, and
the figure is that of the worst table and selection. Gains are in points of macro-F1, and ratios
are of log loss, against the unadapted model.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import auto_common
import streams
import tabtide
from tabtide.data.source import Labelled
from tabtide.data.stream_orders import stream_order

SWITCHES = ("calibrate", "mask", "blend", "temper", "follow", "reweight", "track", "guard")
VARIANTS: dict[str, dict[str, Any]] = {
    "auto": {},
    **{f"without {switch}": {switch: False} for switch in SWITCHES},
    "decisions alone": dict.fromkeys(SWITCHES, False),
    "tuned": {"method": "tuned"},
}
WITHOUT_DRIFT = ("auto", "without guard")


def tables() -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """Each table's name, source rows and target rows."""
    for position, name in enumerate(streams.REGRESSION):
        source, target = streams.read(name)
        cuts = source["y"].quantile([0.75] if position % 2 else [1 / 3, 2 / 3])
        source["y"], target["y"] = np.digitize(source["y"], cuts), np.digitize(target["y"], cuts)
        yield name, source, target
    data = Path(os.environ["TABTIDE_DATA"])
    yield "brfss_by_year", _survey(data, 2015, 6000), _survey(data, 2021, 12_000)
    eyes = pd.read_csv(data / "decrement/eyemovements.csv").drop(columns=["lineNo", "assgNo"])
    eyes = eyes.rename(columns={"label": "y"})
    yield "eyemovements", eyes[:3800], eyes[3800:]


def _survey(data: Path, year: int, rows: int) -> pd.DataFrame:
    table = pd.read_csv(data / f"brfss_by_year/brfss_{year}.zip").drop(columns="YEAR")
    table = table[table["DIABETES"].between(1, 4)].sample(rows, random_state=0).sort_index()
    return table.assign(y=table.pop("DIABETES") == 1).reset_index(drop=True)


def with_drift(name: str, source: pd.DataFrame, frame: pd.DataFrame, seed: int) -> list[dict]:
    """Each variant's scores on the target rows, in both orders."""
    model, _ = auto_common.classifier(f"{name}-classes", source, seed)
    rows, labels = auto_common.labelled(model, frame)
    results = []
    for order_name, stream in (("own order", "file"), ("runs", "runs")):
        order = stream_order(stream, labels, labels, seed)
        target = Labelled(rows[order], labels[order])
        batches = list(target.rows.batches(auto_common.BATCH_SIZE))
        for variant, options in VARIANTS.items():
            output = auto_common.play(tabtide.adapt(model, check=False, **options), batches)
            scores = auto_common.against_unadapted(model, target, output)
            results.append({"variant": variant, "order": order_name, "table": name, **scores})
    return results


def main() -> None:
    drifted, undrifted, seeds = [], [], auto_common.seeds(__doc__)
    for name, source, frame in tables():
        shuffled_source, shuffled_frame = auto_common.random_split(pd.concat([source, frame]))
        for seed in seeds:
            drifted += with_drift(name, source, frame, seed)
            model, _ = auto_common.classifier(f"{name}-classes-shuffled", shuffled_source, seed)
            target = auto_common.labelled(model, shuffled_frame)
            variants = {variant: {"check": False, **VARIANTS[variant]} for variant in WITHOUT_DRIFT}
            for result in auto_common.without_drift(model, target, seed, variants):
                undrifted.append({"table": name, **result})

    scores = {"macro_f1_gain": "gain", "log_loss_ratio": "ratio"}
    by_table = pd.DataFrame(drifted).groupby(["order", "variant", "table"], sort=False).mean()
    means = by_table.groupby(["order", "variant"], sort=False).mean()
    table = pd.DataFrame(index=pd.Index(VARIANTS, name="variant"))
    for order in ("own order", "runs"):
        for score, label in scores.items():
            table[f"{order}: {label}"] = means.loc[order, score]
    by_case = pd.DataFrame(undrifted).groupby(["variant", "table", "selection"]).mean()
    table["no drift: worst gain"] = by_case["macro_f1_gain"].groupby("variant").min()
    table["no drift: worst ratio"] = by_case["log_loss_ratio"].groupby("variant").max()
    streams.record("auto_ablation", table)
    print(by_table.xs("auto", level="variant").round(2).to_string())
    harmed = (by_case["macro_f1_gain"] < -2) | (by_case["log_loss_ratio"] > 1.1)
    print(by_case[harmed].query("variant == 'auto'").round(2).to_string())


if __name__ == "__main__":
    main()
