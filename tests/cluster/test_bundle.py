"""What a job takes along, and the cluster that it is meant for."""

import os
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
from ray.autoscaler._private.util import prepare_config, validate_config

from tabtide import TabtideError, storage
from tabtide.cluster import bundle
from tabtide.data.tasks import task_files

CLUSTER = Path(__file__).parents[2] / "cluster.yaml"


def test_only_the_named_files_are_taken_along(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("rows/0.parquet", "rows/.secret", "next/rows", "about.yaml", "y", "unnamed.csv"):
        storage.write_bytes(Path(name), name.encode())
    taken = bundle.Bundle()
    spec = taken.relocate(
        {
            "description": "y",
            "tasks": [
                {"table": "rows", "target": "y", "split": {"file": "next/rows"}},
                {"table": "/on/the/head.csv", "target": "y"},
            ],
            "imputers": [{"name": "llm", "description": "about.yaml", "reply": "shipped"}],
        }
    )
    assert spec == {
        "description": "y",
        "tasks": [
            {"table": "files/0/rows", "target": "y", "split": {"file": "files/1/rows"}},
            {"table": "/on/the/head.csv", "target": "y"},
        ],
        "imputers": [{"name": "llm", "description": "files/2/about.yaml", "reply": "shipped"}],
    }
    assert [name for name in taken.files if not name.startswith("tabtide/")] == [
        "files/0/rows/0.parquet",
        "files/1/rows",
        "files/2/about.yaml",
    ]


def test_only_the_data_of_the_named_tasks_is_taken_along(data):
    assert task_files(["randhie", "heart"], data) == {
        "decrement/heart.csv": data / "decrement/heart.csv"
    }


def test_the_code_works_where_tabtide_is_not_installed(tmp_path):
    bundle.Bundle().write(tmp_path / "job.zip")
    with ZipFile(tmp_path / "job.zip") as archive:
        archive.extractall(tmp_path)
    script = (
        "from importlib.metadata import version; from tabtide.package_files import find\n"
        "print(version('tabtide'), find('jobs', 'quickstart'), find('tuners', 'ot3a'))"
    )
    printed = subprocess.check_output([sys.executable, "-S", "-c", script], cwd=tmp_path, text=True)
    assert printed.count(str(tmp_path)) == 2


def test_a_job_over_rays_limit_names_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "MAX_BYTES", 3 * 2**20)
    (tmp_path / "large.parquet").write_bytes(os.urandom(3 * 2**20))
    taken = bundle.Bundle()
    with pytest.raises(TabtideError, match=r"large\.parquet, the job is over"):
        taken.write(
            tmp_path / "job.zip", taken.relocate({"table": str(tmp_path / "large.parquet")})
        )


def test_cluster_yaml_is_valid_closed_and_scales_from_zero():
    config = prepare_config(storage.parse_yaml(CLUSTER.read_bytes(), CLUSTER))
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert "security_group" not in config["provider"]
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert all((CLUSTER.parent / path).is_file() for path in config["file_mounts"].values())
    workers = config["available_node_types"]
    assert "GPU" not in workers.pop(config["head_node_type"])["resources"]
    assert workers
    assert all(each["min_workers"] == 0 and each["resources"]["GPU"] for each in workers.values())
