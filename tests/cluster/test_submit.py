"""`tabtide submit`, on a head without CPUs and one worker node, with a token and a bucket."""

import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import pandas as pd
import pytest
import requests
from ray._private.authentication_test_utils import reset_auth_token_state
from ray.cluster_utils import Cluster

from grids import assert_same_predictions, family, free_port, kill, titled, until
from tabtide import storage
from tabtide.cluster.connection import _session
from tabtide.cluster.environment import environment, private_ray
from tabtide.cluster.jobs import reach

pytestmark = pytest.mark.ray


def add_worker(cluster):
    """A node with a folder of its own, as on another machine."""
    cluster.add_node(num_cpus=1, temp_dir=mkdtemp(prefix="", dir=cluster.home))


@pytest.fixture(scope="module")
def cluster(s3):
    with (
        TemporaryDirectory(prefix="ray") as home,  # short, since it holds Unix sockets
        environment(private_ray(Path(home)) | {"RAY_TMPDIR": home}),
        _session(),
    ):
        cluster, port = Cluster(), free_port()
        cluster.url, cluster.home = f"http://127.0.0.1:{port}", Path(home)
        ports = {"dashboard_port": port, "dashboard_agent_listen_port": free_port()}
        try:
            cluster.add_node(num_cpus=0, include_dashboard=True, **ports)
            add_worker(cluster)
            yield cluster
        finally:
            cluster.shutdown()


@pytest.fixture
def on_cluster(cli, cluster):
    return lambda *arguments, **options: cli(*arguments, "--address", cluster.url, **options)


@pytest.fixture
def spec(job, tmp_path):
    """Writes the job beside its tables, which it names as only this machine would know them."""

    def write(name, **changes):
        [task] = job["tasks"]
        for table in (task["table"], task["split"]["file"]):
            (tmp_path / Path(table).name).write_bytes(Path(table).read_bytes())
        tasks = [task | {"table": "source.csv", "split": {"file": "deployed.csv"}}]
        storage.write_yaml(tmp_path / name, job | {"tasks": tasks} | changes)
        return name

    return write


def started(printed):
    return re.search(r"Submitted (\S+)", printed)[1]


def test_a_detached_job_on_s3_outlives_its_worker_node(on_cluster, cluster, spec, s3, local):
    uri = f"s3://{s3.name}/job"
    job = started(on_cluster("submit", spec("job.yaml"), "--storage", uri, "--detach"))
    assert job in on_cluster("status")

    [node] = cluster.worker_nodes
    raylet = node.all_processes["raylet"][0].process.pid
    with reach(cluster.url) as jobs:
        until(lambda: titled(family(raylet), "AdapterActor.consume") or jobs.find(job).end_time)
    kill(family(raylet))
    cluster.remove_node(node, allow_graceful=False)
    add_worker(cluster)

    printed = on_cluster("logs", job)
    assert "A worker was lost" in printed and f"results are in {uri}" in printed
    assert f"{job}: succeeded\nResults: {uri}" in on_cluster("status", job)
    on_cluster("fetch", job, "--out", "out")
    assert_same_predictions(Path("out"), local)
    assert s3.Object("job/report.html").content_length == Path("out/report.html").stat().st_size
    until(lambda: not list(cluster.home.glob("ray/session_latest/logs/*.zip")))


def test_the_wheel_submits_a_sweep_and_brings_its_results(cli, cluster, spec, local, site):
    changes = {"space": {"alpha": [0.2, 0.8]}, "select": "none", "batch_size": 512}
    tuner = spec("my tuner.yaml", models=str(local / "models"), **changes)
    command = ["-m", "tabtide", "submit", tuner, "--address", cluster.url, "--out", "out"]
    settings = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run([sys.executable, *command], env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"results are in {cluster.home}/tabtide-results/my-tuner-" in done.stdout
    assert sorted(pd.read_csv("out/results.csv")["alpha"]) == [0.2, 0.8]


def test_a_job_is_stopped(on_cluster, spec):
    job = started(on_cluster("submit", spec("long.yaml", seeds=list(range(100))), "--detach"))
    assert f"{job}: stopped" in on_cluster("stop", job)
    assert "stopped" in on_cluster("logs", job, fails=True)
    assert f"Did you mean {job!r}" in on_cluster("stop", job[:-1], fails=True)


def test_more_gpus_than_the_cluster_can_have_fail_the_job(on_cluster, spec):
    printed = on_cluster("submit", spec("job.yaml"), "gpus=64", fails=True)
    assert "gpus=64 can never be placed" in printed and "Traceback" not in printed


def test_a_wrong_token_is_refused(on_cluster, cluster):
    assert requests.get(f"{cluster.url}/api/jobs/").status_code == 401
    try:
        with environment({"RAY_AUTH_TOKEN": "wrong"}):
            reset_auth_token_state()
            printed = on_cluster("submit", "quickstart", fails=True)
    finally:
        reset_auth_token_state()
    assert "did not accept the token" in printed


def test_a_bad_spec_is_refused_before_it_is_sent(on_cluster, spec):
    assert "Did you mean 'ot3a'" in on_cluster("submit", "quickstart", "methods=ot3", fails=True)
    missing = "tasks=[{table: gone.csv, target: y}]"
    assert "gone.csv does not exist" in on_cluster("submit", "quickstart", missing, fails=True)


@pytest.mark.parametrize("command, scheme", [("submit", "http://"), ("run", "")])
def test_a_closed_port_is_refused(cli, job, command, scheme):
    storage.write_yaml(Path("job.yaml"), job)
    address = f"{scheme}127.0.0.1:{free_port()}"
    printed = cli(command, "job.yaml", "--out", "out", "--address", address, fails=True)
    assert f"No Ray cluster answers at {address}" in printed


def test_another_kind_of_server_is_refused(cli, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "any")
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        printed = cli("status", "--address", address, fails=True)
        server.shutdown()
    assert "not Ray's Jobs API" in printed
