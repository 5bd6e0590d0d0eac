"""All that tabtide uses of Ray beyond its public API. Check this file when Ray is upgraded."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

SETUP_HOOK_VARIABLE = ray_constants.WORKER_PROCESS_SETUP_HOOK_ENV_VAR
"""Unlike `worker_process_setup_hook`, this reaches the process that starts a job's shell."""
_VARIABLE_OF_CONSTANT = {
    "ENABLE_RAY_CLUSTER": "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "RAY_ENABLE_UV_RUN_RUNTIME_ENV",
}


@contextmanager
def reread_environment() -> Iterator[None]:
    """Within a block, have Ray follow the variables that it otherwise reads only once."""
    before = {name: getattr(ray_constants, name) for name in _VARIABLE_OF_CONSTANT}
    for name, variable in _VARIABLE_OF_CONSTANT.items():
        setattr(ray_constants, name, ray_constants.env_bool(variable, before[name]))
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
    try:
        yield
    finally:
        vars(ray_constants).update(before)


def autoscaler_arguments() -> dict[str, str] | None:
    """The options of the connected cluster's autoscaler, or None if it is not on this machine.

    No call of Ray's says which nodes the autoscaler may start, but its command line names the file.
    """
    port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        if any(Path(word).name == "monitor.py" for word in words):
            options = dict(word.split("=", 1) for word in words if "=" in word)
            if options.get("--gcs-address", "").endswith(f":{port}"):
                return options
    return None


class WithoutDashboardPolling:
    """A mixin for a trainer. It drops an actor that polls port 8265 even with no dashboard there.

    That actor frees a run's placement group, which Ray also does when the job ends.
    """

    def _create_default_callbacks(self: Any) -> list[Any]:
        callbacks = super()._create_default_callbacks()  # type: ignore[misc]
        return [c for c in callbacks if type(c).__name__ != "PlacementGroupCleanerCallback"]


class WithRequestTimeout:
    """A mixin for the client of the Jobs API, which would wait for ever for a silent server."""

    def _do_request(self: Any, method: str, endpoint: str, **options: Any) -> Any:
        seconds = 15 if endpoint == "/api/version" else 120
        return super()._do_request(method, endpoint, timeout=seconds, **options)  # type: ignore[misc]


def bind_replica_to_loopback() -> None:
    """Keep a Serve replica's own gRPC port, which tabtide does not use, off other interfaces.

    Serve opens it on all of them once the replica's constructor has returned.
    """
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: add_port(server, "127.0.0.1:0")


def running_serve_address() -> tuple[str | None, int]:
    """The host and port of Serve's proxy. `serve.start` keeps those of a Serve that is running."""
    from ray.serve.context import _get_global_client

    options = _get_global_client().http_config  # type: ignore[union-attr]
    return options.host, options.port
