"""`tabtide submit`, on a cluster that scales from zero, with a token and a bucket."""

import os
import re
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandas as pd
import pytest
import requests

import autoscaling_cluster
from grids import assert_same_predictions, family, free_port, hosts, kill, titled, until
from tabtide import storage
from tabtide.cluster.environment import environment
from tabtide.cluster.jobs import open_jobs
from tabtide.cluster.ray_internals import reread_environment

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def cluster(s3):
    with autoscaling_cluster.start() as started:
        yield started


@pytest.fixture
def no_workers(cluster):
    until(lambda: not cluster.worker_nodes())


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


def wait_for_nodes(cluster, job, title, count):
    """Wait until `count` nodes each have a process with this title, and return those nodes."""

    def found():
        assert not jobs.find(job).end_time, jobs.get_job_logs(job)
        nodes = [node for node in cluster.worker_nodes() if titled(family(node.pid), title)]
        time.sleep(0.2)
        return nodes if len(nodes) == count else None

    with open_jobs(cluster.url) as jobs:
        return until(found)


@pytest.mark.usefixtures("no_workers")
def test_a_detached_job_on_s3_outlives_its_worker_node(on_cluster, cluster, spec, s3, local):
    uri = f"s3://{s3.name}/job"
    job = started(on_cluster("submit", spec("job.yaml"), "--storage", uri, "--detach"))
    assert job in on_cluster("status")

    [node] = wait_for_nodes(cluster, job, "AdapterActor.consume", 1)
    addresses = hosts(family(cluster.head.pid))
    kill(family(node.pid))
    assert {host.is_loopback for host in addresses} == {True}

    printed = on_cluster("logs", job)
    assert f"results are in {uri}" in printed
    assert f"{job}: succeeded\nResults: {uri}" in on_cluster("status", job)
    on_cluster("fetch", job, "--out", "out")
    assert_same_predictions(Path("out"), local)
    assert s3.Object("job/report.html").content_length == Path("out/report.html").stat().st_size
    assert "fetch" not in on_cluster("status")


def test_a_gpu_that_no_node_type_has_fails_the_job(on_cluster, spec):
    printed = on_cluster("submit", spec("job.yaml"), "gpus=1", fails=True)
    assert "gpus=1 can never be placed: the cluster has at most 2 CPUs and 0 GPUs" in printed
    assert "Traceback" not in printed


@pytest.mark.usefixtures("no_workers")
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


@pytest.mark.usefixtures("no_workers")
def test_two_workers_on_two_nodes_train_a_model(on_cluster, cluster, spec, local):
    changes = {"workers": 2, "methods": ["source"], "batch_size": 256}
    job = started(on_cluster("submit", spec("job.yaml", **changes), "--detach"))

    wait_for_nodes(cluster, job, "RayTrainWorker", 2)
    on_cluster("logs", job)
    [location] = re.findall("Results: (.+)", on_cluster("status", job))
    [accuracy] = pd.read_csv(Path(location, "results.csv"))["accuracy"]
    alone = pd.read_csv(local / "results.csv").query("method == 'source' and seed == 0")
    assert accuracy == pytest.approx(alone["accuracy"].item(), rel=0.002)


def test_a_wrong_token_is_refused(on_cluster, cluster):
    assert requests.get(f"{cluster.url}/api/jobs/").status_code == 401
    with environment({"RAY_AUTH_TOKEN": "wrong"}), reread_environment():
        assert "did not accept the token" in on_cluster("submit", "quickstart", fails=True)
    with reread_environment():
        on_cluster("status")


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
