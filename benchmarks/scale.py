"""Memory and time on a long stream: an MLP adapted with `auto` to 1.75 million rows of BRFSS.

    python benchmarks/scale.py memory
    python benchmarks/scale.py time
    python benchmarks/scale.py cores

The rows are a folder of Parquet shards. `memory` is the peak resident memory of `tabtide predict`,
on a tenth of the rows and on all. `time` is the CPU time that each tenth of the stream takes, in
batches of 512. `cores` is the wall time of eight streams in Ray actors, on one core and on two.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import pandas as pd
import psutil
import typer

import streams
import tabtide
from tabtide.cluster import adapting
from tabtide.cluster.connection import connect
from tabtide.cluster.resources import WorkerResources
from tabtide.cluster.shards import stream
from tabtide.data.tasks import Task
from tabtide.experiments.executor import limited_threads
from tabtide.experiments.plan import plan
from tabtide.experiments.recorder import RunRecorder
from tabtide.experiments.spec import Spec
from tabtide.experiments.streams import encode_split, stream_evaluator

TARGET = "DIABETES"
SHARD_ROWS = 50_000
Data = Annotated[Path, typer.Option(envvar="TABTIDE_DATA", help="Holds brfss_by_year.")]
app = typer.Typer(add_completion=False)


@app.command()
def memory(data: Data, method: str = "auto") -> None:
    """Peak memory of the whole command."""
    frame, model = survey(data)
    rows = []
    for part in (frame[: len(frame) // 10], frame):
        with shards(part) as folder:
            model.save(saved := folder.with_name("model"))
            out = ["--out", str(folder.with_name("out.parquet")), "--method", method]
            command = [sys.executable, "-m", "tabtide", "predict", str(saved), str(folder), *out]
            rows.append({"rows": len(part), "peak memory, MB": peak_megabytes(command)})
    streams.record("scale_memory", pd.DataFrame(rows))


@app.command("time")
def linearity(data: Data, method: str = "auto") -> None:
    """CPU time along one stream, from its first piece on."""
    frame, model = survey(data)
    adapter, rows, clock = tabtide.adapt(model, method), [], []
    with shards(frame) as folder, limited_threads(1):
        for piece in stream(folder):
            adapter.step(piece, 512)
            rows.append(adapter.rows_seen)
            clock.append(time.process_time())
    tenths = np.diff(np.interp(np.linspace(rows[0], rows[-1], 11), rows, clock))
    table = {"tenth of the stream": range(1, 11), "CPU seconds": tenths}
    streams.record("scale_time", pd.DataFrame(table))


@app.command()
def cores(data: Data, method: str = "auto", stream_count: int = 8) -> None:
    """Wall time of the actors' work, with their start, their checkpoints and the scoring."""
    frame, model = survey(data)
    task = Task("brfss", TARGET, {"ood_test": frame})
    spec = Spec.parse({"tasks": "randhie", "methods": method, "seeds": list(range(stream_count))})
    runs, encoded, seconds = plan(spec, task), encode_split(task, "ood_test", model), []
    everywhere = psutil.Process().cpu_affinity()
    for count in (1, 2):
        psutil.Process().cpu_affinity(everywhere[:count])  # Ray's processes inherit it
        with connect(num_cpus=count), TemporaryDirectory() as out:
            recorders = (
                RunRecorder(
                    run=run,
                    model=model,
                    imputer=run.imputer,
                    evaluator=run.own_evaluator(stream_evaluator(run, task, model, encoded), model),
                    lacking=[],
                    out=Path(out),
                    shard_size=spec.shard_size,
                    on_finished=lambda: None,
                )
                for run in runs
            )
            start = time.perf_counter()
            adapting.adapt(recorders, WorkerResources())
            seconds.append(time.perf_counter() - start)
    streams.record("scale_cores", pd.DataFrame({"cores": [1, 2], "seconds": seconds}))


def survey(data: Path) -> tuple[pd.DataFrame, tabtide.Model]:
    """The four years in order, and an MLP trained on a sample of the first."""
    years = [pd.read_csv(path) for path in sorted(data.glob("brfss_by_year/*.zip"))]
    frame = pd.concat(years, ignore_index=True).drop(columns="YEAR")
    frame = frame[frame[TARGET].between(1, 4)].assign(**{TARGET: lambda rows: rows[TARGET] == 1})
    source = frame[: len(years[0])].sample(30_000, random_state=0)
    with limited_threads(1):
        return frame, tabtide.train(source, TARGET, "mlp")


@contextmanager
def shards(frame: pd.DataFrame) -> Iterator[Path]:
    """A folder of the rows, without their labels."""
    with TemporaryDirectory() as scratch:
        (folder := Path(scratch, "rows")).mkdir()
        for start in range(0, len(frame), SHARD_ROWS):
            part = frame[start : start + SHARD_ROWS].drop(columns=TARGET)
            part.to_parquet(folder / f"{start}.parquet", index=False)
        yield folder


def peak_megabytes(command: list[str]) -> int:
    """The most resident memory that a command's process takes."""
    most = 0
    with subprocess.Popen(command) as started:
        process = psutil.Process(started.pid)
        while started.poll() is None:
            with suppress(psutil.NoSuchProcess):
                most = max(most, process.memory_info().rss)
            time.sleep(0.2)
    if started.returncode:
        raise typer.Exit(started.returncode)
    return most >> 20


if __name__ == "__main__":
    app()
