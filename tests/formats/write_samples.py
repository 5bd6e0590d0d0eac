"""Store samples of today's format, once, when that format is released.

PYTHONPATH=tests python tests/formats/write_samples.py tests/formats/2
"""

import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd

import tabtide
from tables import make_table
from tabtide.experiments.runner import run_spec
from tabtide.experiments.spec import Spec
from tabtide.methods import METHODS

SMALL = {"width": 8, "epochs": 3}


def write_models(folder, source, earlier, rows):
    """The default model and two adapters, with what each predicts next."""
    model = tabtide.train(source, "y", rounds=3, **SMALL)
    model.save(folder / "model")
    model.predict(rows).to_csv(folder / "model.csv", index=False)
    network = tabtide.train(source, "y", "mlp", **SMALL)
    for method in ("auto", "ot3a"):
        adapter = tabtide.adapt(network, method)
        adapter.step(earlier)
        adapter.save(folder / method)
        adapter.step(rows).to_csv(folder / f"{method}.csv", index=False)


def write_snapshots(folder, source, earlier, rows):
    """One model, and each method's state on it, with the probabilities of its next two batches."""
    model = tabtide.train(source, "y", "mlp", prepare=list(METHODS), **SMALL)
    model.save(folder / "model")
    expected = {}
    for method in METHODS:
        adapter = tabtide.adapt(model, method)
        adapter.step(earlier, batch_size=100)
        (folder / f"{method}.safetensors").write_bytes(adapter.snapshot())
        expected[method] = adapter.step(rows, batch_size=20)["p_yes"]
    pd.DataFrame(expected).round(6).to_csv(folder / "p_yes.csv", index=False)


def write_deployment(folder, rows):
    """A state folder with ids, keys, sets and labels, and what it predicts next."""
    table = make_table(300, (0.5, 0.5), seed=1).reset_index(names="id")
    model = tabtide.load(folder / "model")
    live = tabtide.deploy(model, folder / "state", id="id", by="member", coverage=0.9)
    live.step(table.drop(columns="y"))
    live.learn(table[["id", "y"]][:100])
    live.close()
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(folder / "state", copy, dirs_exist_ok=True)
        predicted = tabtide.deploy(model, copy).step(rows.assign(id=rows.index + 1000))
    predicted.to_csv(folder / "state.csv", index=False)


def write_run(folder):
    """An output folder, without its model and its report."""
    spec = {"tasks": "iris", "backbones": [{"name": "mlp", **SMALL}], "methods": "source"}
    run_spec(Spec.parse(spec), folder)
    shutil.rmtree(folder / "models")


if __name__ == "__main__":
    out = Path(sys.argv[1])
    tables = make_table(400), make_table(300, (0.5, 0.5), seed=1).drop(columns="y")
    out.mkdir()
    make_table(40, (0.5, 0.5), seed=2).drop(columns="y").to_csv(out / "rows.csv", index=False)
    next_rows = pd.read_csv(out / "rows.csv")
    write_models(out, *tables, next_rows)
    write_snapshots(out / "methods", *tables, next_rows)
    write_deployment(out, next_rows)
    write_run(out / "run")
