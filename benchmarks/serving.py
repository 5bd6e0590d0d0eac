"""Requests a second, and latency, of `tabtide serve` beside a plain FastAPI endpoint.

Clients send single rows of the `hotel` stream to its default model, and each waits for its answer
before it sends the next. The plain endpoint calls `adapter.step` under a lock, runs under uvicorn,
and stores nothing. tabtide commits each row to its history before it answers. The servers take
turns on loopback, and share the machine with the clients. `cpu_ms` is the processor time that all
of a server's processes spend on a request.
"""

import argparse
import asyncio
import itertools
import json
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import urlopen

import aiohttp
import numpy as np
import pandas as pd
import psutil

import streams
import tabtide

CLIENTS = (1, 64)
MAX_REQUESTS = 10_000
START_SECONDS = 300


def run_plain_server(model_folder: str, port: int) -> None:
    """The baseline."""
    import uvicorn
    from fastapi import FastAPI

    adapter, lock, app = tabtide.adapt(tabtide.load(model_folder)), threading.Lock(), FastAPI()

    @app.post("/predict")
    def predict(records: list[dict[str, Any]]) -> Any:
        with lock:
            return adapter.step(pd.DataFrame(records)).to_dict("records")

    @app.get("/health")
    def health() -> str:
        return "ok"

    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")


@contextmanager
def started(command: list[str]) -> Iterator[tuple[str, psutil.Process]]:
    """Run a server on a free port within a block, and yield its URL and its process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    process = psutil.Popen(
        [sys.executable, *command, "--port", str(port)], stdout=subprocess.DEVNULL
    )
    try:
        for _ in range(START_SECONDS):
            with suppress(OSError), urlopen(f"{url}/health"):
                break
            time.sleep(1)
        yield url, process
    finally:
        process.terminate()
        process.wait()


def cpu_seconds(process: psutil.Process) -> float:
    """The processor time of a process and of all that it has started."""
    family = [process, *process.children(recursive=True)]
    return sum(each.cpu_times().user + each.cpu_times().system for each in family)


async def latencies(url: str, rows: Iterator[dict], clients: int, seconds: float) -> list[float]:
    """Have clients send rows for some seconds, and return how long each answer took."""
    taken: list[float] = []
    deadline = time.perf_counter() + seconds

    async def client(session: aiohttp.ClientSession) -> None:
        while time.perf_counter() < deadline and len(taken) < MAX_REQUESTS:
            start = time.perf_counter()
            async with session.post(f"{url}/predict", json=[next(rows)]) as response:
                await response.read()
            taken.append(time.perf_counter() - start)

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    return taken


def measure(command: list[str], records: list[dict], seconds: float) -> Iterator[dict[str, float]]:
    """One server's figures for each number of clients."""
    rows = (record | {"row": number} for number, record in enumerate(itertools.cycle(records)))
    with started(command) as (url, process):
        asyncio.run(latencies(url, rows, max(CLIENTS), 2))  # warms up
        for clients in CLIENTS:
            start, cpu_before = time.perf_counter(), cpu_seconds(process)
            taken = 1000 * np.array(asyncio.run(latencies(url, rows, clients, seconds)))
            yield {
                "clients": clients,
                "requests_per_second": len(taken) / (time.perf_counter() - start),
                "median_ms": np.median(taken),
                "p99_ms": np.quantile(taken, 0.99),
                "cpu_ms": 1000 * (cpu_seconds(process) - cpu_before) / len(taken),
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--plain-server", metavar="MODEL", help=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.plain_server:
        run_plain_server(arguments.plain_server, arguments.port)
        return

    target = streams.read("hotel")[1].drop(columns=streams.TARGET)
    records = json.loads(target.to_json(orient="records", date_format="iso"))
    results = []
    for seed in range(arguments.seeds):
        with TemporaryDirectory() as folder:
            model = str(Path(folder, "model"))
            streams.model("hotel", seed).save(model)
            serve = ["-m", "tabtide", "serve", model, "--state"]
            commands = {
                "plain FastAPI": [__file__, "--plain-server", model],
                "tabtide serve": [*serve, f"{folder}/without-ids"],
                "tabtide serve --id": [*serve, f"{folder}/with-ids", "--id", "row"],
            }
            for server, command in commands.items():
                for figures in measure(command, records, arguments.seconds):
                    results.append({"server": server, **figures})
    table = pd.DataFrame(results).groupby(["clients", "server"]).mean()
    streams.record("serving", table.round(1))


if __name__ == "__main__":
    main()
