"""`tabtide serve` as a user runs it: one server on loopback, which all these tests share."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from types import SimpleNamespace

import joblib
import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.datastructures import Headers

import tabtide
from bookings import linear_model, month
from grids import alive, family, free_port, hosts, kill, titled, until
from tabtide import TabtideError
from tabtide.cluster.serving.access import refusal
from tabtide.cluster.serving.server import ServerOptions

TOKEN = "a-token-for-this-test"
AUTHORISED = {"Authorization": f"Bearer {TOKEN}"}


def records(number, rows):
    return json.loads(month(number, rows).drop(columns="y").to_json(orient="records"))


def call(port, path, body=None, headers=AUTHORISED):
    """The status and the body of the response. The status is 0 if none came."""
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    content = body if isinstance(body, bytes | None) else json.dumps(body)
    with suppress(OSError, HTTPException):
        connection.request("GET" if body is None else "POST", path, content, headers)
        response = connection.getresponse()
        text = response.read().decode()
        is_json = response.getheader("content-type") == "application/json"
        return response.status, json.loads(text) if is_json else text
    return 0, None


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port, model = tmp_path_factory.mktemp("server"), free_port(), linear_model()
    model.save(folder / "model")
    joblib.dump(model.backbone.estimator, folder / "linear.joblib")
    options = f"--state state --port {port} --id id --by shop --estimator linear.joblib"
    command = [sys.executable, "-m", "tabtide", "serve", "model", *options.split()]
    process = subprocess.Popen(command, cwd=folder, env=os.environ | {"TABTIDE_TOKEN": TOKEN})
    try:
        until(lambda: process.poll() is not None or call(port, "/health", headers={})[0] == 200)
        assert process.poll() is None
        live = tabtide.deploy(model, folder / "state")
        yield SimpleNamespace(port=port, pid=process.pid, live=live)
        live.close()
    finally:
        processes = family(process.pid) if process.poll() is None else []
        process.terminate()
        status = process.wait(120)
    assert status == 0
    until(lambda: not alive(processes))
    assert not list((folder / "state").glob("*-wal"))


def rows_served(server):
    return server.live.history()["rows"].sum()


@pytest.mark.ray
def test_rows_and_labels_reach_the_history_the_metrics_and_the_report(server):
    rows = records(1, 50)
    status, answers = call(server.port, "/predict", rows)
    assert status == 200
    assert [list(answer) for answer in answers] == [["prediction", "p_no", "p_yes"]] * 50
    assert call(server.port, "/predict", rows[3]) == (200, answers[3])
    labels = month(1, 50)[["id", "y"]]
    assert call(server.port, "/learn", labels.to_dict("records"))[1]["learnt"] == 50

    right = labels["y"] == [answer["prediction"] for answer in answers]
    assert server.live.history()["accuracy"].dropna().tolist() == [pytest.approx(right.mean())]
    assert "Is tabtide helping?" in call(server.port, "/report")[1]
    families = text_string_to_metric_families(call(server.port, "/metrics")[1])
    samples = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert samples["tabtide_rows_total", "repeated"] == 1
    assert samples["tabtide_labels_total", "new"] == 50


@pytest.mark.ray
def test_the_api_page_has_the_models_columns(server):
    document = call(server.port, "/openapi.json")[1]
    body = document["paths"]["/predict"]["post"]["requestBody"]["content"]["application/json"]
    record = body["schema"]["oneOf"][1]
    assert list(record["properties"]) == ["id", "shop", "age", "noise"]
    assert "openapi.json" in call(server.port, "/docs")[1]


@pytest.mark.ray
def test_bad_requests_get_a_4xx_and_fail_no_other(server):
    before, rows = rows_served(server), records(2, 32)
    for row in rows[::4]:
        row["age"] = "old"
    with ThreadPoolExecutor(32) as pool:
        responses = list(pool.map(lambda row: call(server.port, "/predict", row), rows))
    assert [status for status, _ in responses] == [422, 200, 200, 200] * 8
    assert "column 'age'" in responses[0][1]["detail"]
    for body, status in {b"{": 400, b"[1]": 400, b" " * (2**20 + 1): 413}.items():
        assert call(server.port, "/predict", body)[0] == status
    assert call(server.port, "/learn", {"id": "x"})[0] == 422
    assert call(server.port, "/predict", rows[1], headers={})[0] == 401
    assert rows_served(server) == before + 24


@pytest.mark.ray
def test_with_the_owner_killed_under_load_every_acknowledged_row_is_there_once(server):
    before, rows, acknowledged = rows_served(server), records(3, 400), {}

    def send(row):
        for _ in range(600):
            status, answer = call(server.port, "/predict", row)
            if status == 200:
                acknowledged[row["id"]] = answer
                return
            time.sleep(0.2)

    with ThreadPoolExecutor(16) as pool:
        pool.map(send, rows)
        until(lambda: len(acknowledged) > 50)
        (owner,) = titled(family(server.pid), "ServeReplica")
        kill([owner])
        assert len(acknowledged) < 400

    assert len(acknowledged) == 400
    assert rows_served(server) == before + 400
    estimator = server.live.model.backbone.estimator
    assert tabtide.load(server.live.path, estimator=estimator).rows_seen == before + 400
    assert call(server.port, "/predict", rows)[1] == [acknowledged[row["id"]] for row in rows]


@pytest.mark.ray
def test_every_socket_is_on_loopback(server):
    assert {host for host in hosts(family(server.pid)) if not host.is_loopback} == set()


def test_another_interface_needs_a_token_and_a_taken_port_is_refused(tmp_path):
    with pytest.raises(TabtideError, match="TABTIDE_TOKEN"):
        ServerOptions(tmp_path, host="0.0.0.0").check()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(TabtideError, match=re.escape(f"Cannot listen on 127.0.0.1:{port}")):
            ServerOptions(tmp_path, port=port).check()


@pytest.mark.parametrize(
    ("headers", "token", "status"),
    [
        ({"host": "localhost:8000"}, None, None),
        ({"host": "[::1]:8000", "origin": "http://[::1]:8000"}, None, None),
        ({"host": "other.example"}, None, 403),
        ({"host": "localhost", "origin": "https://other.example"}, None, 403),
        ({"host": "other.example", "authorization": "Bearer secret"}, "secret", None),
        ({"authorization": "Basic OnNlY3JldA=="}, "secret", None),
        ({"host": "localhost", "authorization": "Bearer wrong"}, "secret", 401),
    ],
)
def test_who_has_access(headers, token, status):
    assert getattr(refusal(Headers(headers), token), "status_code", None) == status
