"""What a worker needs, and how many such workers a cluster can ever hold."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import ray
from ray._private.state import state

from tabtide.errors import TabtideError

MAX_NODES = 1000
"""Stands in for a group of nodes that has no limit."""


class Needs(NamedTuple):
    """The CPU cores and GPUs of one worker or actor."""

    threads: int = 1
    gpus: float = 0

    def places(self, node: Mapping[str, float]) -> int:
        """How many such workers a node holds."""
        places = int(node.get("CPU", 0) // self.threads)
        gpus = int(node.get("GPU", 0))
        if self.gpus >= 1:
            return min(places, gpus // int(self.gpus))
        # A share of a GPU cannot span two of them.
        return min(places, gpus * math.floor(1 / self.gpus)) if self.gpus else places


def capacity(needs: Needs, team: int = 1) -> int:
    """How many teams of workers fit in the cluster at its largest. None fitting is an error."""
    if needs.gpus > 1 and needs.gpus % 1:
        raise TabtideError(f"gpus={needs.gpus:g} must be a share of one GPU, or a whole number.")
    present = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    nodes = max(present, _autoscaled(), key=lambda nodes: sum(map(needs.places, nodes)))
    if teams := sum(map(needs.places, nodes)) // team:
        return teams
    cpus, gpus = (
        max(sum(node.get(kind, 0) for node in group) for group in (present, _autoscaled()))
        for kind in ("CPU", "GPU")
    )
    raise TabtideError(
        f"workers={team}, threads={needs.threads} and gpus={needs.gpus:g} can never be placed: "
        f"the cluster has at most {cpus:g} CPUs and {gpus:g} GPUs, and a worker runs on one node."
    )


def vacancies(needs: Needs, team: int = 1) -> int:
    """`capacity`, less the places that other work holds now, and at least one."""
    total, free = ray.cluster_resources(), ray.available_resources()
    asked = {"CPU": needs.threads, "GPU": needs.gpus}
    held = ((total.get(k, 0) - free.get(k, 0)) / each for k, each in asked.items() if each)
    return max(1, capacity(needs, team) - math.ceil(max(held) / team))


def _autoscaled() -> list[Mapping[str, float]]:
    """The nodes that the autoscaler may start, if there is one."""
    config = state.get_cluster_config()
    return [
        group.resources
        for group in (config.node_group_configs if config else ())
        for _ in range(group.max_count if 0 <= group.max_count < MAX_NODES else MAX_NODES)
    ]
