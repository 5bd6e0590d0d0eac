"""Speed of the default path, against plain LightGBM.

The peer is `LGBMClassifier` at a learning rate of 0.05, stopped after 20 rounds with no gain on a
fifth of the rows. `train` is timed against its `fit`, and `step` on a DataFrame of 512 rows, with
the checks and `auto` on, against its `predict_proba`. The command `tabtide predict` takes a
million rows from CSV to CSV, against a script of pyarrow and that classifier, and its peak memory
is also given for a fifth of the rows. Times are CPU time on one thread, as ratios within one run.
The recipe was tuned on the streams, and not on `magic` or `letter`.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lightgbm
import pandas as pd
import typer

import keel
import streams
import tabtide
from tabtide.experiments.executor import limited_threads
from timing import race

PLAIN_SCRIPT = """
import sys, lightgbm, pyarrow, pyarrow.csv
pyarrow.set_cpu_count(1)
model, table, out = sys.argv[1:]
p = lightgbm.Booster(model_file=model).predict(pyarrow.csv.read_csv(table).to_pandas())
pyarrow.csv.write_csv(pyarrow.table({"prediction": p > 0.5, "p_0": 1 - p, "p_1": p}), out)
"""

app = typer.Typer(add_completion=False)


def tables() -> dict[str, pd.DataFrame]:
    """Tables of 6,000 rows and two classes, and one of 2,000 rows and twenty."""
    found = {}
    for name in ("hotel", "flights", "electricity"):
        found[name] = streams.read(name)[0].sample(frac=1, random_state=0)
    found["magic"] = keel.read("magic")[:6000]
    letters = keel.read("letter")
    found["letter"] = letters[letters["y"] <= "T"][:2000]
    return found


def peer_columns(table: pd.DataFrame) -> pd.DataFrame:
    """The features as LightGBM takes them."""
    features = table.drop(columns="y")
    for name, cells in features.items():
        if cells.dtype.kind == "M":
            features[name] = cells.astype("int64")
        elif cells.dtype.kind not in "fiub":
            features[name] = cells.astype("category")
    return features


def fit_peer(features: pd.DataFrame, labels: pd.Series) -> lightgbm.LGBMClassifier:
    """Plain LightGBM with early stopping."""
    cut = len(labels) * 4 // 5
    peer = lightgbm.LGBMClassifier(learning_rate=0.05, n_estimators=2000, n_jobs=1, verbose=-1)
    return peer.fit(
        features[:cut],
        labels[:cut],
        eval_set=[(features[cut:], labels[cut:])],
        callbacks=[lightgbm.early_stopping(20, verbose=False)],
    )


def compare(table: pd.DataFrame) -> dict[str, float]:
    """The seconds of both sides on one table, and their ratios."""
    features = peer_columns(table)
    start = time.process_time()
    peer = fit_peer(features, table["y"])
    middle = time.process_time()
    model = tabtide.train(table, "y")
    fit, train = middle - start, time.process_time() - middle

    def batches(frame: pd.DataFrame) -> list[pd.DataFrame]:
        return [frame[first : first + 512] for first in range(0, 1536, 512)]

    seconds = race(
        {
            "peer": (peer.predict_proba, lambda: batches(features)),
            "step": (tabtide.adapt(model).step, lambda: batches(table.drop(columns="y"))),
        }
    )
    return {
        "rows": len(table),
        "classes": len(model.classes),
        "train, s": train,
        "train over fit": train / fit,
        "step, ms": 1000 * seconds["step"] / 3,
        "step over predict_proba": seconds["step"] / seconds["peer"],
    }


@app.command()
def calls() -> None:
    """`train` and `step`."""
    found = tables()
    with limited_threads(1):
        compare(found["magic"][:1536])  # imports are not timed
        results = {name: compare(table) for name, table in found.items()}
    streams.record("default_speed", pd.DataFrame(results).T.rename_axis("table"))


def run_process(*arguments: object) -> tuple[float, float]:
    """The CPU seconds and the peak memory, in MB, of one Python process."""
    command = [sys.executable, *map(str, arguments)]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    process = subprocess.Popen(command, env=one_thread, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


@app.command()
def command(rows: int = 1_000_000) -> None:
    """`tabtide predict`."""
    table = keel.read("magic")
    source, target = table[:6000], table[6000:].drop(columns="y")
    results = []
    with tempfile.TemporaryDirectory() as name:
        model, peer, new = (Path(name, file) for file in ("model", "peer.txt", "new.csv"))
        tabtide.train(source, "y").save(model)
        fit_peer(peer_columns(source), source["y"]).booster_.save_model(peer)
        for count in (rows // 5, rows):
            target.sample(count, replace=True, random_state=0).to_csv(new, index=False)
            out = Path(name, f"out-{count}.csv")
            seconds, memory = run_process("-m", "tabtide", "predict", model, new, "--out", out)
            plain, _ = run_process("-c", PLAIN_SCRIPT, peer, new, out)
            results.append(
                {"rows": count, "seconds": seconds, "over the script": seconds / plain}
                | {"peak memory, MB": memory}
            )
    streams.record("predict_speed", pd.DataFrame(results))


if __name__ == "__main__":
    app()
