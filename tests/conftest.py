import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tables import make_table
from tiny_llm import quick_settings


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    folder = os.environ.get("TABTIDE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("TABTIDE_DATA does not name the folder of real data sets")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def model():
    """A small MLP on the made-up table. Tests must leave it unchanged."""
    import tabtide

    return tabtide.train(make_table(2000), "y", "mlp", width=32, epochs=10)


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs a command in this process and in an empty folder, and returns what it printed."""
    from tabtide.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        monkeypatch.setattr("sys.argv", ["tabtide", *map(str, arguments)])
        monkeypatch.setattr(logging.getLogger("tabtide"), "handlers", [])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = "".join(capsys.readouterr())
        assert bool(stop.value.code) == fails, printed
        return printed

    return run


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A folder in which the built wheel and the example plugin are installed."""
    folder, root = tmp_path_factory.mktemp("site"), Path(__file__).parents[1]
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
    packages = [root, root / "examples/plugin"]
    subprocess.run([*pip, "--no-index", "--target", folder, *packages], check=True)
    return folder


@pytest.fixture(scope="module")
def private_ray():
    """One embedded Ray with two CPUs, which every `connect` in the module's tests then reuses."""
    from tabtide.cluster.connection import connect

    with connect(num_cpus=2):
        yield


@pytest.fixture(scope="session")
def tiny_llm(tmp_path_factory):
    """The settings of a quick ATLLM, on a tiny language model with random weights."""
    return quick_settings(tmp_path_factory.mktemp("base"))
