"""A small job for the tests on Ray, and ways to watch the processes that run it."""

import socket
import time
from contextlib import suppress
from ipaddress import ip_address

import pandas as pd
import psutil

from tables import make_table

PATIENCE = 400


def small_job(folder, **changes):
    """A spec whose streams take many shards, so that there is time to break one."""
    source, deployed = folder / "source.csv", folder / "deployed.csv"
    make_table(1000).to_csv(source, index=False)
    make_table(12_000, prior=(0.4, 0.6), shift=0.5, seed=1).to_csv(deployed, index=False)
    return {
        "tasks": [{"table": str(source), "target": "y", "split": {"file": str(deployed)}}],
        "backbones": [{"name": "mlp", "width": 16, "epochs": 3}],
        "methods": ["ot3a"],
        "batch_size": 16,
        "shard_size": 256,
    } | changes


def assert_same_predictions(out, expected):
    """Every run of `out` has the very predictions that it has in `expected`."""
    runs = pd.read_csv(out / "results.csv", dtype={"run": str})["run"]
    assert len(runs)
    for run in runs:
        ours, theirs = (
            pd.read_parquet(folder / "runs" / run / "predictions.parquet")
            for folder in (out, expected)
        )
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


def until(condition):
    """Wait for a condition, and return its value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def family(pid=None):
    """A process that the test started, and all that it started."""
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def titled(processes, title):
    """The processes that Ray has named after an actor or its call."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * " ".join(process.cmdline()).startswith(f"ray::{title}")
    return found


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * (process.status() != psutil.STATUS_ZOMBIE)
    return found


def hosts(processes):
    """The addresses that processes listen on, or are connected to."""
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for each in process.net_connections():
                found |= {ip_address(end.ip) for end in (each.laddr, each.raddr) if end}
    return {getattr(host, "ipv4_mapped", None) or host for host in found}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
