"""What each part of `auto` gains on nine tables that it was not designed on.

Six are the regression streams, whose target is cut into two classes at the source's upper quartile
or into three at its tertiles. The others are a health survey from 2015 to 2021, recordings of eye
movements, and scikit-learn's digits. The default model is played in batches of 512, and each row of
the results switches one part off. Figures are means over tables and seeds.

The target rows come in their own order, and in runs of one class or another. Three more conditions
start from a random split of each table. In "new mix", the rows are drawn so that the rarest class
is the commonest. In "sensor drift", each number gains an offset that grows along the stream to
about two standard deviations. In "no drift", the rows come as each selection of
tests/selections.py, and the figure is that of the worst table and selection. Gains are in points of
macro-F1, and ratios are of log loss, against the unadapted model. The checks are off, so that the
figures are those of `auto` alone. Two seeds are the default.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import auto_common
import streams
import tabtide
from tabtide.data.rows import Rows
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
    digits = load_digits(as_frame=True).frame.rename(columns={"target": "y"})
    yield "digits", digits[:900], digits[900:]


def _survey(data: Path, year: int, rows: int) -> pd.DataFrame:
    table = pd.read_csv(data / f"brfss_by_year/brfss_{year}.zip").drop(columns="YEAR")
    table = table[table["DIABETES"].between(1, 4)].sample(rows, random_state=0).sort_index()
    return table.assign(y=table.pop("DIABETES") == 1).reset_index(drop=True)


def reordered(target: Labelled, order: np.ndarray) -> Labelled:
    """The rows at these positions."""
    return Labelled(target.rows[order], target.labels[order])


def new_mix(model: tabtide.Model, target: Labelled, seed: int) -> Labelled:
    """Rows drawn without replacement, so that the source's rarest class is the commonest."""
    weights = model.prior**-2.0 * np.where(model.prior == model.prior.min(), 3, 1)
    chances = (weights / weights.max())[target.labels]
    return reordered(target, np.random.default_rng(seed).random(len(chances)) < chances)


def sensor_drift(target: Labelled, seed: int) -> Labelled:
    """The rows with an offset on each number, which grows along a stream of 6,000 rows."""
    target = reordered(target, np.resize(np.arange(len(target.labels)), 6000))
    schema, cells = target.rows.schema, target.rows.cells
    scales = np.array([0 if feature.levels else feature.scale for feature in schema.features])
    offsets = 2 * scales * np.random.default_rng(seed).normal(size=len(scales))
    drifted = cells + np.linspace(0, 1, len(cells))[:, None] * offsets
    return Labelled(Rows(schema, drifted), target.labels)


def compare(model: tabtide.Model, conditions: dict[str, Labelled]) -> Iterator[dict[str, Any]]:
    """Each variant's scores in each condition."""
    for condition, target in conditions.items():
        batches = list(target.rows.batches(auto_common.BATCH_SIZE))
        for variant, options in VARIANTS.items():
            output = auto_common.play(tabtide.adapt(model, check=False, **options), batches)
            scores = auto_common.against_unadapted(model, target, output)
            yield {"variant": variant, "condition": condition, **scores}


def main() -> None:
    drifted, undrifted, seeds = [], [], auto_common.seeds(__doc__, default=2)
    variants = {variant: {"check": False, **VARIANTS[variant]} for variant in WITHOUT_DRIFT}
    for name, source, frame in tables():
        shuffled_source, shuffled_frame = auto_common.random_split(pd.concat([source, frame]))
        for seed in seeds:
            model, _ = auto_common.classifier(f"{name}-classes", source, seed)
            target = auto_common.labelled(model, frame)
            runs = reordered(target, stream_order("runs", target.labels, target.labels, seed))
            results = list(compare(model, {"own order": target, "runs": runs}))

            model, _ = auto_common.classifier(f"{name}-classes-shuffled", shuffled_source, seed)
            target = auto_common.labelled(model, shuffled_frame)
            mixed, moved = new_mix(model, target, seed), sensor_drift(target, seed)
            results += compare(model, {"new mix": mixed, "sensor drift": moved})
            drifted += [{"table": name, **result} for result in results]
            for result in auto_common.without_drift(model, target, seed, variants):
                undrifted.append({"table": name, **result})

    scores = {"macro_f1_gain": "gain", "log_loss_ratio": "ratio"}
    by_table = pd.DataFrame(drifted).groupby(["condition", "variant", "table"], sort=False).mean()
    means = by_table.groupby(["condition", "variant"], sort=False).mean()
    table = pd.DataFrame(index=pd.Index(VARIANTS, name="variant"))
    for condition in means.index.unique("condition"):
        for score, label in scores.items():
            table[f"{condition}: {label}"] = means.loc[condition, score]
    by_case = pd.DataFrame(undrifted).groupby(["variant", "table", "selection"]).mean()
    table["no drift: worst gain"] = by_case["macro_f1_gain"].groupby("variant").min()
    table["no drift: worst ratio"] = by_case["log_loss_ratio"].groupby("variant").max()
    streams.record("auto_ablation", table)
    print(by_table["macro_f1_gain"].unstack().round(1).to_string())
    harmed = (by_case["macro_f1_gain"] < -2) | (by_case["log_loss_ratio"] > 1.1)
    print(by_case[harmed].query("variant == 'auto'").round(2).to_string())


if __name__ == "__main__":
    main()
