"""A run is reused exactly when its code, its files and its settings are the same."""

import shutil
import sys
from importlib import invalidate_caches

import pytest

from tables import make_table
from tabtide.experiments.fingerprints import _code_digest, fingerprint
from tabtide.experiments.runner import run_spec
from tabtide.experiments.spec import Spec, read_spec
from tabtide.methods import METHODS
from tabtide.models import BACKBONES
from tabtide.storage import write_yaml

PLUGIN = """
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import guess_helpers
from tabtide.methods.method import Method
from tabtide.models.output import Output


@dataclass(kw_only=True)
class Guess(Method):
    table: str = ""

    @classmethod
    def prepare(cls, model, source, seed):
        return {"share": guess_helpers.SHARE}

    def start(self, context):
        self.share = context.summary["share"]

    def step(self, rows):
        return Output(np.tile([1 - self.share, self.share], (len(rows), 1)))
"""
MODULES = ("guess_plugin", "guess_helpers")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder with a table, a job, and a plugin that reads a second module."""
    home = tmp_path / "project"
    home.mkdir()
    make_table(300).to_csv(home / "t.csv", index=False)
    (home / "guess_plugin.py").write_text(PLUGIN)
    (home / "guess_helpers.py").write_text("SHARE = 0.1\n")
    job = {
        "tasks": [{"table": "t.csv", "target": "y"}],
        "backbones": [{"name": "mlp", "width": 4, "epochs": 1}],
        "methods": ["source", "guess"],
    }
    write_yaml(home / "job.yaml", job)
    monkeypatch.setitem(METHODS._paths, "guess", "guess_plugin:Guess")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield home
    for name in MODULES:
        sys.modules.pop(name, None)


@pytest.fixture
def run(monkeypatch):
    """Runs a project's job as a new process would, with its plugin imported anew."""

    def run(home, *overrides, **options):
        for name in MODULES:
            sys.modules.pop(name, None)
        monkeypatch.syspath_prepend(home)
        invalidate_caches()
        spec = Spec.parse(read_spec("jobs", str(home / "job.yaml"), overrides))
        return run_spec(spec, home / "out", **options).set_index("method")

    return run


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("guess_plugin.py", "[1 - self.share, self.share]", "[self.share, 1 - self.share]"),
        ("guess_helpers.py", "0.1", "0.9"),
    ],
    ids=["its step", "a module that its summary rests on"],
)
def test_an_edited_plugin_reuses_no_result_of_its_own(project, run, file, old, new):
    before = run(project)
    (project / file).write_text((project / file).read_text().replace(old, new))
    after = run(project)
    assert after["accuracy"]["guess"] == pytest.approx(1 - before["accuracy"]["guess"])
    assert after["run"]["source"] == before["run"]["source"]
    assert len(list((project / "out/models").iterdir())) == 1


def test_a_moved_project_reuses_everything_until_a_file_changes(project, run):
    def methods(home):
        return f"methods=[{{name: guess, table: '{home / 'extra.txt'}'}}]"

    (project / "extra.txt").write_text("one")
    before = run(project, methods(project))
    moved = shutil.move(project, project.with_name("elsewhere"))
    assert run(moved, methods(moved), connect=None).equals(before)
    (moved / "extra.txt").write_text("three")
    assert run(moved, methods(moved))["run"]["guess"] != before["run"]["guess"]


def test_a_folder_of_weights_counts_by_its_contents(tmp_path):
    def key(name, content):
        (tmp_path / name).mkdir()
        (tmp_path / name / "weights").write_text(content)
        return fingerprint(BACKBONES, {"name": "mlp", "base": str(tmp_path / name)})

    assert key("a", "same") == key("b", "same") != key("c", "other")


def test_a_key_follows_the_modules_that_a_method_imports_and_no_others(monkeypatch):
    hashed = []
    monkeypatch.setattr("tabtide.storage.file_digest", lambda file: hashed.append(file.name))
    _code_digest.__wrapped__(METHODS["tent"])
    assert {"tent.py", "gradient.py", "method.py", "rows.py"} <= set(hashed)
    assert "ot3a.py" not in hashed
