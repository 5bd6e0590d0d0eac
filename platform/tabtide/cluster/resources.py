"""The resources of a worker, and how many such workers a cluster can ever hold."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import ray

from tabtide import storage
from tabtide.cluster.ray_internals import autoscaler_arguments
from tabtide.errors import TabtideError

log = logging.getLogger(__name__)

Node = Mapping[str, float]


class WorkerResources(NamedTuple):
    """The CPU cores and GPUs of one worker or actor."""

    threads: int = 1
    gpus: float = 0

    def count_on(self, node: Node) -> int:
        """How many such workers a node holds."""
        by_cpus = int(node.get("CPU", 0) // self.threads)
        if not self.gpus:
            return by_cpus
        # A worker's share of a GPU cannot span two of them.
        return min(by_cpus, int(node.get("GPU", 0)) * math.floor(1 / self.gpus))


def capacity(resources: WorkerResources, workers: int = 1) -> int:
    """How many groups of `workers` the cluster holds at its largest. If none, that is an error."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    autoscaler = autoscaler_arguments()
    if autoscaler and "--autoscaling-config" in autoscaler:
        nodes = _largest_cluster(nodes, Path(autoscaler["--autoscaling-config"]).expanduser())
    groups = sum(map(resources.count_on, nodes)) // workers
    if groups:
        return groups
    request = f"workers={workers}, threads={resources.threads} and gpus={resources.gpus:g}"
    if autoscaler is None:  # as under Kubernetes, where we cannot tell how the cluster may grow
        log.warning("The cluster has no room for %s now. Waiting for more nodes.", request)
        return 1
    cpus = sum(node.get("CPU", 0) for node in nodes)
    gpus = sum(node.get("GPU", 0) for node in nodes)
    raise TabtideError(
        f"{request} can never be placed: the cluster has at most {cpus:g} CPUs and {gpus:g} GPUs, "
        "and a worker runs on one node."
    )


def _largest_cluster(present: list[Node], config_file: Path) -> list[Node]:
    """The head, and every node that the autoscaler's configuration allows."""
    config = storage.parse_yaml(config_file.read_bytes(), config_file)
    nodes = [node for node in present if "node:__internal_head__" in node]
    for name, node_type in config["available_node_types"].items():
        if name != config["head_node_type"]:
            count = node_type.get("max_workers", config.get("max_workers", 2))  # as Ray does
            nodes += [node_type.get("resources", {})] * count
    return nodes
