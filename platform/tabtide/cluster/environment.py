"""The settings that keep a Ray on one machine to itself."""

import os
import secrets
import site
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

LOOPBACK = {
    # Despite its name, this binds Ray to loopback on Linux too, and spares it a DNS look-up.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
}
PYTHON = "TABTIDE_PYTHON"


def private_ray(home: Path) -> dict[str, str]:
    """The environment for starting a Ray on loopback, with a new token and a home of its own."""
    # Without this file in its home, Ray's head probes the metadata addresses of three clouds.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return LOOPBACK | {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_worker_niceness": "0",  # by default, any other program would starve the workers
        "HOME": str(home),
        "USERPROFILE": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
    }


def announce_python() -> None:
    """Tell a job's shell which Python Ray runs on, since it need not be the one on the PATH."""
    os.environ[PYTHON] = sys.executable


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables within a block."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
