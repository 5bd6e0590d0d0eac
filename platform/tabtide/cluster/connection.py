"""Starting the embedded Ray, or joining a cluster."""

import logging
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import joblib
import ray
from ray._common.network_utils import is_localhost
from ray._private import ray_constants
from ray._private.authentication_test_utils import reset_auth_token_state
from ray.exceptions import AuthenticationError, RayTaskError

from tabtide.cluster.environment import LOOPBACK, environment, private_ray
from tabtide.errors import TabtideError

CONNECT_SECONDS = 5
TOKEN_ADVICE = "Put the cluster's token in RAY_AUTH_TOKEN, or its file in RAY_AUTH_TOKEN_PATH."

_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
_LEAN = {
    # Workers that start ahead of time lack the runtime environment, and would never be used.
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_worker_prestart": "0",
    # Under `uv run`, Ray would copy the working directory and install it again for each worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_SWITCHES = {
    "ENABLE_RAY_CLUSTER": "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "RAY_ENABLE_UV_RUN_RUNTIME_ENV",
}
"""Constants that Ray sets when it is imported, and the variables that it sets them from."""


@contextmanager
def connect(address: str | None = None, *, cpus: int = 1, **options: Any) -> Iterator[None]:
    """Be connected to Ray within a block, where a worker's TabtideError is raised as itself.

    Args:
        address: A cluster to join. By default a private Ray is started, and stopped afterwards.
            A connection that the caller has already made is used in place of either.
        cpus: The fewest CPUs that a private Ray is to offer, even on fewer cores.
        **options: For `ray.init`, when it starts a private Ray.
    """
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.enter_context(_joined(address) if address else _embedded(cpus, options))
        try:
            yield
        except RayTaskError as error:
            if isinstance(error.cause, TabtideError):
                raise error.cause from None
            raise


def beside_driver() -> dict[str, Any]:
    """The options that put an actor or a task on this process's node, and so on its disk."""
    return {"label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}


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
        settings = private_ray(Path(home)) | _LEAN
        # Only Ray's own daemons get the private home: the user's has caches and credentials.
        private = {name: settings.pop(name) for name in ("HOME", "USERPROFILE")}
        workers = {"env_vars": dict.fromkeys(private, str(Path.home()))}
        defaults = {"num_cpus": max(cpus, joblib.cpu_count()), "include_dashboard": False}
        with environment(settings), _session():
            with environment(private):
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
    local = is_localhost(address.rpartition(":")[0])
    with environment(LOOPBACK if local else {}), _session():
        try:
            ray.init(address, **_QUIET)
        except AuthenticationError:
            raise TabtideError(
                f"The cluster at {address} needs its token. {TOKEN_ADVICE}"
            ) from None
        except ConnectionError as error:
            raise TabtideError(f"Could not join the Ray cluster at {address}: {error}") from None
        yield


@contextmanager
def _session() -> Iterator[None]:
    """Have Ray read the environment again, as it does only once, and disconnect afterwards."""
    before = {name: getattr(ray_constants, name) for name in _SWITCHES}
    for name, variable in _SWITCHES.items():
        setattr(ray_constants, name, ray_constants.env_bool(variable, before[name]))
    reset_auth_token_state()
    try:
        yield
    finally:
        ray.shutdown()
        vars(ray_constants).update(before)
