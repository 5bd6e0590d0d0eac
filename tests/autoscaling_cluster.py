"""A cluster on loopback under Ray's real autoscaler, whose nodes are processes of this machine."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from ray.autoscaler._private.fake_multi_node.node_provider import (
    FAKE_HEAD_NODE_ID,
    FAKE_HEAD_NODE_TYPE,
)

from grids import alive, family, free_port, kill, until
from tabtide.cluster.environment import environment, private_ray
from tabtide.cluster.ray_internals import reread_environment

_AUTOSCALER_SETTINGS = {
    "RAY_enable_autoscaler_v2": "1",  # as `ray up` sets it
    "RAY_FAKE_CLUSTER": "1",
    "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}


@dataclass
class AutoscalingCluster:
    url: str
    home: Path
    head: subprocess.Popen

    def worker_nodes(self):
        """The raylet process of each node that the autoscaler has started."""
        nodes = []
        for process in alive(family(self.head.pid)):
            with suppress(psutil.NoSuchProcess):
                if process.name() == "raylet" and process.ppid() != self.head.pid:
                    nodes.append(process)
        return nodes


def _config(gcs_port):
    """A head without CPUs, and from zero to two nodes with one CPU each."""
    worker = {"CPU": 1, "object_store_memory": 200 * 2**20}
    return {
        "cluster_name": "test",
        "max_workers": 2,
        "idle_timeout_minutes": 0.1,
        "provider": {
            "type": "external",
            "module": "node_provider.SeparateNodes",
            "gcs_address": f"127.0.0.1:{gcs_port}",
            "launch_multiple": True,
            "disable_node_updaters": True,  # no SSH
        },
        "head_node_type": FAKE_HEAD_NODE_TYPE,
        "available_node_types": {
            FAKE_HEAD_NODE_TYPE: {"resources": {"CPU": 0}, "node_config": {}},
            "worker": {"resources": worker, "node_config": {}, "min_workers": 0},
        },
        "file_mounts": {},
        "cluster_synced_files": [],
        "setup_commands": [],
        "head_setup_commands": [],
        "worker_setup_commands": [],
    }


@contextmanager
def start():
    """Start the head, with a token. Ray's own helper for this would stop every Ray on the host."""
    with (
        TemporaryDirectory(prefix="ray") as home,  # short, since it holds Unix sockets
        environment(private_ray(Path(home)) | {"RAY_TMPDIR": home}),
        reread_environment(),
    ):
        gcs_port, dashboard_port = free_port(), free_port()
        config = Path(home, "autoscaler.json")
        config.write_text(json.dumps(_config(gcs_port)))
        command = [
            Path(sys.executable).with_name("ray"),
            *("start", "--head", "--block", "--num-cpus=0", "--node-ip-address=127.0.0.1"),
            *("--min-worker-port=0", "--max-worker-port=0"),
            f"--port={gcs_port}",
            f"--dashboard-port={dashboard_port}",
            f"--dashboard-agent-listen-port={free_port()}",
            f"--ray-client-server-port={free_port()}",
            f"--autoscaling-config={config}",
        ]
        settings = os.environ | _AUTOSCALER_SETTINGS | {"AUTOSCALER_METRIC_PORT": str(free_port())}
        paths = [os.environ.get("PYTHONPATH"), str(Path(__file__).parent)]
        settings["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        with subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL) as head:
            try:
                started = Path(home, "ray", "ray_current_cluster")
                until(lambda: started.exists() or head.poll() is not None)
                assert head.poll() is None
                yield AutoscalingCluster(f"http://127.0.0.1:{dashboard_port}", Path(home), head)
            finally:
                if head.poll() is None:
                    kill(family(head.pid))
