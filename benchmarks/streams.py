"""The fourteen real streams that the benchmarks share, their models, and the recording of results.

Each stream is a table in its own order, in the folder `streams` of TABTIDE_DATA. The label is `y`,
and the column `part` says whether a row is of the source or of the target. A model is the default
one, with a random fifth of the source as its validation rows.
"""

import os
import tempfile
from pathlib import Path

import pandas as pd

import tabtide
from tabtide.data.source import Labelled, Source

CLASSIFICATION = (
    "flights", "occupancy", "room", "activity", "rodents", "electricity", "hotel", "bank",
)  # fmt: skip
REGRESSION = ("beijing", "turbine", "seoul_bike", "steel", "bike", "houses")
STREAMS = (*CLASSIFICATION, *REGRESSION)
TARGET = "y"
RESULTS = Path(__file__).parent / "results"


def read(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A stream's source rows and target rows, both with the label."""
    table = pd.read_parquet(Path(os.environ["TABTIDE_DATA"], "streams", f"{name}.parquet"))
    part = table.pop("part")
    source = table[part == "source"].reset_index(drop=True)
    return source, table[part == "target"].reset_index(drop=True)


def split(source: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The training rows and the validation rows."""
    validation = source.sample(frac=0.2, random_state=seed).sort_index()
    return source.drop(validation.index), validation


def task(name: str) -> str:
    """Whether a stream is a classification or a regression."""
    return "classification" if name in CLASSIFICATION else "regression"


def model(name: str, seed: int) -> tabtide.Model:
    """The default model of a stream. It is trained once, and kept in the folder TABTIDE_MODELS."""
    cache = os.environ.get("TABTIDE_MODELS") or Path(tempfile.gettempdir(), "tabtide-models")
    folder = Path(cache, f"{name}-{seed}")
    if not (folder / "tabtide.json").exists():
        train, validation = split(read(name)[0], seed)
        tabtide.train(train, TARGET, seed=seed, validation=validation, task=task(name)).save(folder)
    return tabtide.load(folder)


def labelled_source(name: str, seed: int, fitted: tabtide.Model) -> Source:
    """A stream's source rows under a model's schema, from which to prepare a summary."""
    parts = []
    for frame in split(read(name)[0], seed):
        if fitted.classes:
            frame = frame[frame[TARGET].isin(fitted.classes)]
        parts.append(Labelled(fitted.encode(frame), fitted.target.encode(frame[TARGET])))
    return Source(fitted.schema, fitted.target, *parts)


def record(name: str, table: pd.DataFrame) -> None:
    """Print a benchmark's table, and write it to `results`, from which docs/results.md is made."""
    if any(table.index.names):
        table = table.reset_index()
    print(table.round(3).to_string(index=False))
    RESULTS.mkdir(exist_ok=True)
    table.round(4).to_csv(RESULTS / f"{name}.csv", index=False)
