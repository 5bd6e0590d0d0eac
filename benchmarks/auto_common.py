"""What the benchmarks of `auto` share: their option, their models, and playing rows in batches."""

import argparse
import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import streams
import tabtide
from tabtide.data.rows import Rows
from tabtide.data.source import Labelled, Source
from tabtide.evaluation.metrics import score
from tabtide.models.output import Output
from tabtide.training import prepare

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from selections import selections

BATCH_SIZE = 512


def seeds(description: str | None, default: int = 3) -> range:
    """The seeds that the command line asks for."""
    logging.disable(logging.WARNING)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, default=default)
    return range(parser.parse_args().seeds)


def labelled(model: tabtide.Model, frame: pd.DataFrame) -> Labelled:
    """A table's encoded rows and labels."""
    return Labelled(model.encode(frame), model.target.encode(frame[streams.TARGET]))


def classifier(name: str, source: pd.DataFrame, seed: int) -> tuple[tabtide.Model, Labelled]:
    """The default model, kept as `streams.model` keeps it, and its validation rows.

    The summaries of the methods are prepared anew, so that they follow the code.
    """
    train, validation = streams.split(source, seed)
    cache = os.environ.get("TABTIDE_MODELS") or Path(tempfile.gettempdir(), "tabtide-models")
    folder = Path(cache, f"{name}-{seed}")
    if not (folder / "tabtide.json").exists():
        options: dict[str, Any] = {"validation": validation, "task": "classification"}
        tabtide.train(train, streams.TARGET, seed=seed, **options).save(folder)
    model = tabtide.load(folder)
    known = validation[validation[streams.TARGET].isin(model.classes)]
    rows = Source(model.schema, model.target, labelled(model, train), labelled(model, known))
    keys = ["method/auto", "method/tuned", "method/em"]
    for key in [*keys, "model/calibration"]:
        model.summaries.pop(key, None)
    prepare(model, rows, keys, seed)
    return model, rows.validation


def play(adapter: tabtide.Adapter, rows: Rows | list[Rows]) -> Output:
    """The adapter's output for batches, or for rows that are cut into batches."""
    batches = rows.batches(BATCH_SIZE) if isinstance(rows, Rows) else rows
    return Output.join([adapter.advance(batch) for batch in batches])


def against_unadapted(model: tabtide.Model, target: Labelled, output: Output) -> dict[str, float]:
    """An output's macro-F1, its gains in points, and its log loss as a ratio."""
    unadapted = target.rows.memo(model, lambda: model.output(target.rows))
    ours, plain = (score(model.target, target.labels, each) for each in (output, unadapted))
    # A class that the source never had costs both the same arbitrary amount.
    known = np.flatnonzero(target.labels < len(model.classes))
    losses = [
        score(model.target, target.labels[known], each.take(known))["log_loss"]
        for each in (output, unadapted)
    ]
    return {
        "macro_f1": 100 * ours["macro_f1"],
        "macro_f1_gain": 100 * (ours["macro_f1"] - plain["macro_f1"]),
        "accuracy_gain": 100 * (ours["accuracy"] - plain["accuracy"]),
        "log_loss_ratio": losses[0] / losses[1],
    }


def without_drift(
    model: tabtide.Model, target: Labelled, seed: int, variants: dict[str, dict[str, Any]]
) -> list[dict[str, Any]]:
    """Variants of `auto` against the unadapted model, on each selection of undrifted rows."""
    rows, labels = target
    results = []
    for name, (scored, history) in selections(model.scores(rows), rows.dense, seed).items():
        selected = Labelled(rows[scored], labels[scored])
        batches = list(selected.rows.batches(BATCH_SIZE))
        for variant, options in variants.items():
            adapter = tabtide.adapt(model, **options)
            if len(history):
                play(adapter, rows[history])
            scores = against_unadapted(model, selected, play(adapter, batches))
            results.append({"variant": variant, "selection": name, **scores})
    return results


def random_split(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Up to 4,000 source rows and 8,000 target rows from one distribution."""
    table = table.sample(frac=1, random_state=0).reset_index(drop=True)
    size = min(4000, len(table) // 2)
    return table[:size], table[size : size + 8000]
