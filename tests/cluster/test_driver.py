"""The command, installed from its wheel, with the Ray that it starts, killed and started again."""

import os
import subprocess
import sys

import pytest

from grids import alive, assert_same_predictions, family, hosts, kill, until
from tabtide import storage

pytestmark = pytest.mark.ray


def test_a_killed_run_leaves_nothing_behind_and_resumes(job, local, site, tmp_path, request):
    out, home = tmp_path / "out", tmp_path / "home"
    home.mkdir()
    storage.write_yaml(tmp_path / "job.yaml", job | {"models": str(local / "models")})
    command = [sys.executable, "-m", "tabtide", "run", tmp_path / "job.yaml", "--out", out]
    settings = os.environ | {"HOME": str(home), "PYTHONPATH": str(site)}

    with subprocess.Popen(command, env=settings) as driver:
        try:
            until(lambda: driver.poll() is not None or any(out.glob("runs/*/journal/2.*")))
            processes = family(driver.pid)
            processes[0].suspend()
            addresses = hosts(processes)
            [gcs] = [each for each in processes if each.name() == "gcs_server"]
            assert gcs.environ()["RAY_AUTH_MODE"] == "token"
        finally:
            driver.kill()
    request.addfinalizer(lambda: kill(processes))
    assert {host.is_loopback for host in addresses} == {True}
    assert not list(out.glob("runs/*/result.json"))

    # Shards are done in order, so the first would be written again before any new one is.
    [journal] = out.glob("runs/*/journal")
    first = journal / "0.safetensors"
    written = first.stat().st_mtime_ns
    new_shard = journal / f"{len(list(journal.glob('[0-9]*.safetensors')))}.safetensors"
    with subprocess.Popen(command, env=settings) as driver:
        until(lambda: driver.poll() is not None or new_shard.exists())
        assert first.stat().st_mtime_ns == written
    assert driver.returncode == 0
    assert_same_predictions(out, local)
    assert not list(home.iterdir())
    until(lambda: not alive(processes))  # last, since two of Ray's agents take a minute to give up
