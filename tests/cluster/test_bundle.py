"""What a job takes along, and the cluster that it is meant for."""

import os
import re
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
from ray.autoscaler._private.util import prepare_config, validate_config

from tabtide import TabtideError, storage
from tabtide.cluster import bundle, resources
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


@pytest.fixture(scope="module")
def config():
    """`cluster.yaml`, after Ray has merged its defaults in."""
    return prepare_config(storage.parse_yaml(CLUSTER.read_bytes(), CLUSTER))


def test_cluster_yaml_is_valid_closed_and_scales_from_zero(config):
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert "security_group" not in config["provider"]
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert all((CLUSTER.parent / path).is_file() for path in config["file_mounts"].values())
    workers = dict(config["available_node_types"])
    assert "GPU" not in workers.pop(config["head_node_type"])["resources"]
    assert workers
    assert all(each["min_workers"] == 0 and each["resources"]["GPU"] for each in workers.values())


def test_the_head_needs_no_permission_to_find_the_workers_image(config):
    images = {each["node_config"]["ImageId"] for each in config["available_node_types"].values()}
    assert images == {"AMI"}


def test_all_nodes_install_the_versions_that_the_head_resolved_and_none_uses_the_systems_pip(
    config,
):
    head, worker = config["head_setup_commands"], config["worker_setup_commands"]
    [requirements] = config["cluster_synced_files"]
    assert f"--output-file {requirements}" in head[-2] and "--extra backbones" in head[-2]
    assert head[-1] == worker[-1] and head[-1].endswith(f"-r {requirements}")
    for command in head + worker:
        assert command.count("pip ") == len(re.findall("~/venv/bin/(?:uv )?pip ", command))


@pytest.mark.parametrize(
    "threads, gpus, workers, expected", [(1, 0, 1, 128), (1, 0.25, 1, 48), (10, 1, 4, 2)]
)
def test_jobs_fit_on_cluster_yamls_cluster_before_it_has_a_worker(
    monkeypatch, threads, gpus, workers, expected
):
    head = {"Alive": True, "Resources": {"node:__internal_head__": 1}}
    monkeypatch.setattr("ray.nodes", lambda: [head])
    monkeypatch.setattr(
        resources, "autoscaler_arguments", lambda: {"--autoscaling-config": CLUSTER}
    )
    assert resources.capacity(resources.WorkerResources(threads, gpus), workers) == expected
