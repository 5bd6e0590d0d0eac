"""Starting the embedded Ray, or joining a cluster."""

import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import joblib
import ray
from ray.exceptions import AuthenticationError, RayTaskError

from tabtide.cluster.environment import LOOPBACK, environment, private_ray
from tabtide.cluster.ray_internals import reread_environment
from tabtide.errors import TabtideError

CONNECT_SECONDS = 5
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1", "[::1]")
TOKEN_ADVICE = "Put the cluster's token in RAY_AUTH_TOKEN, or its file in RAY_AUTH_TOKEN_PATH."

_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
_EMBEDDED_SETTINGS = {
    # Workers that start ahead of time lack the runtime environment, and would never be used.
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_worker_prestart": "0",
    # Under `uv run`, Ray would copy the working directory and install it again for each worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


@contextmanager
def connect(address: str | None = None, *, cpus: int = 1, **options: Any) -> Iterator[None]:
    """Be connected to Ray within a block, where a worker's TabtideError is raised as itself.

    Args:
        address: A cluster to join. By default an embedded Ray runs while the block does.
            A connection that the caller has already made is used in place of either.
        cpus: The fewest CPUs that the embedded Ray is to offer, even on fewer cores.
        **options: For `ray.init`, when it starts the embedded Ray.
    """
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.enter_context(_joined(address) if address else _embedded(cpus, options))
            stack.callback(ray.shutdown)
        try:
            yield
        except RayTaskError as error:
            if isinstance(error.cause, TabtideError):
                raise error.cause from None
            raise


def beside_driver() -> dict[str, Any]:
    """The options that put an actor or a task on this process's node, and so on its disk."""
    return {"label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}


def call_on_node(node: dict[str, Any], function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function on the node that `beside_driver` described, and return its result."""
    task = ray.remote(num_cpus=0, scheduling_strategy="DEFAULT", **node)(function)
    return ray.get(task.remote(*arguments))


def check_reachable(address: str) -> None:
    """Fail at once if nothing listens at an address, where Ray would try for minutes."""
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        port = url.port or (443 if url.scheme == "https" else 80)
        socket.create_connection((url.hostname, port), CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise TabtideError(f"No Ray cluster answers at {address}: {error}.") from None


@contextmanager
def _embedded(cpus: int, options: dict[str, Any]) -> Iterator[None]:
    with TemporaryDirectory(prefix="tabtide-") as home:
        settings = private_ray(Path(home)) | _EMBEDDED_SETTINGS
        # Only Ray's own daemons get the private home: the user's has caches and credentials.
        private_home = {name: settings.pop(name) for name in ("HOME", "USERPROFILE")}
        workers = {"env_vars": dict.fromkeys(private_home, str(Path.home()))}
        defaults = {"num_cpus": max(cpus, joblib.cpu_count()), "include_dashboard": False}
        with environment(settings), reread_environment():
            with environment(private_home):
                ray.init("local", runtime_env=workers, **_QUIET | defaults | options)
            yield


@contextmanager
def _joined(address: str) -> Iterator[None]:
    if "://" in address:
        raise TabtideError(
            f"--address takes the head's HOST:PORT, or `auto`, not {address}. "
            "From outside the cluster, use `tabtide submit`."
        )
    if address != "auto":
        check_reachable(address)
    host = address.rpartition(":")[0]
    with environment(LOOPBACK if host in LOOPBACK_HOSTS else {}), reread_environment():
        try:
            ray.init(address, **_QUIET)
        except AuthenticationError:
            raise TabtideError(
                f"The cluster at {address} needs its token. {TOKEN_ADVICE}"
            ) from None
        except ConnectionError as error:
            raise TabtideError(f"Could not join the Ray cluster at {address}: {error}") from None
        yield
