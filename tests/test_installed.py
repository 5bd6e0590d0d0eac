"""The built wheel and the example plugin, installed outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[1]


def python(site, folder, *arguments):
    environment = os.environ | {"PYTHONPATH": str(site)}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_wheel_has_the_specs_and_the_types(site, tmp_path):
    code = "from tabtide.package_files import find; print(find('jobs', 'quickstart'))"
    assert python(site, tmp_path, "-c", code).strip() == str(site / "tabtide/jobs/quickstart.yaml")
    for folder in ("jobs", "tuners"):
        installed = {path.name for path in (site / "tabtide" / folder).iterdir()}
        assert installed >= {path.name for path in (ROOT / folder).glob("*.yaml")}
    assert (site / "tabtide/py.typed").exists()


def test_a_plugins_method_backbone_and_task_run(site, tmp_path):
    names = ["tasks=tumours", "backbones=linear", "methods=[{name: running_mean, rate: 0.5}, tent]"]
    python(site, tmp_path, "-m", "tabtide", "run", *names, "seeds=0", "--out", "out", "--local")
    results = pd.read_csv(tmp_path / "out/results.csv")
    assert results["method"].tolist() == ["running_mean", "tent"]
    assert (results["balanced_accuracy"] > 0.85).all()
    assert (tmp_path / "out/report.html").exists()
