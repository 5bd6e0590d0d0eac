"""Jobs and sweeps on a cluster that is reached only through Ray's Jobs API."""

import asyncio
import logging
import re
import secrets
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from tabtide import storage
from tabtide.cluster import printed_results
from tabtide.cluster.bundle import DATA, SPEC, Bundle
from tabtide.cluster.connection import TOKEN_ADVICE, check_reachable
from tabtide.cluster.environment import PYTHON, environment
from tabtide.cluster.ray_internals import SETUP_HOOK_VARIABLE, WithRequestTimeout
from tabtide.errors import TabtideError, unknown

POLL_SECONDS = 0.5
_STORAGE_ROOT = '"${TABTIDE_STORAGE:-$HOME/tabtide-results}"'
_VARIABLES = {
    "COLUMNS": "120",
    "PYTHONUTF8": "1",
    SETUP_HOOK_VARIABLE: "tabtide.cluster.environment.announce_python",
}


class Jobs(WithRequestTimeout, JobSubmissionClient):
    """Ray's client for the Jobs API, with calls for tabtide's jobs. See `open_jobs`."""

    def submit(
        self, command: str, name: str, spec: dict[str, Any], bundle: Bundle, location: str | None
    ) -> str:
        """Start `tabtide run` or `tabtide sweep` on the head node, and return the job's id.

        By default the results' folder is named by all that is sent, so the same job resumes.
        """
        name = re.sub(r"[^\w-]", "-", name, flags=re.ASCII)
        with _zipped(bundle, bundle.relocate(spec)) as archive:
            location = location or f"{name}-{storage.file_digest(archive)[:8]}"
            root = "" if location.startswith("/") or "://" in location else f"{_STORAGE_ROOT}/"
            data = f"--data {DATA}" if any(f.startswith(f"{DATA}/") for f in bundle.files) else ""
            entrypoint = (
                f'out={root}{shlex.quote(location)}; echo "Results: $out"; '
                f'exec "${PYTHON}" -m tabtide {command} {SPEC} --out "$out" --address auto {data}'
            )
            return self._start(name, entrypoint, archive)

    def submitted(self) -> dict[str, Any]:
        """What Ray knows of each job that `submit` started, from the earliest on."""
        jobs = sorted(self.list_jobs(), key=lambda job: job.start_time or 0)
        return {str(job.submission_id): job for job in jobs if "tabtide" in (job.metadata or {})}

    def find(self, job: str) -> Any:
        """What Ray knows of one job."""
        jobs = self.submitted()
        if job not in jobs:
            raise unknown("job", job, jobs)
        return jobs[job]

    def location(self, job: str) -> str | None:
        """Where a job keeps its results, once it has started."""
        found = re.search("^Results: (.+)$", self.get_job_logs(job), re.MULTILINE)
        return found[1] if found else None

    def follow(self, job: str, write: Callable[[str], object]) -> Any:
        """Pass a job's log on until it ends, and return what Ray then knows of it."""

        async def tail() -> None:
            async for lines in self.tail_job_logs(job):
                write(lines)

        self.find(job)
        asyncio.run(tail())
        return self.wait(job)

    def wait(self, job: str) -> Any:
        """Wait for a job to end."""
        while not self.get_job_status(job).is_terminal():
            time.sleep(POLL_SECONDS)
        return self.get_job_info(job)

    def fetch(self, job: str, out: Path) -> None:
        """Copy a job's results into a folder, wherever the cluster keeps them.

        All that the Jobs API returns is a job's output, so a short job prints them.
        """
        self.find(job)
        location = self.location(job)
        if not location:
            raise TabtideError(f"The job {job} has not started, so it has no results.")
        entrypoint = f'exec "${PYTHON}" -m {printed_results.__name__} {shlex.quote(location)}'
        with _zipped(Bundle()) as archive:
            printer = self._start("fetch", entrypoint, archive)
        ended = self.wait(printer)
        output = self.get_job_logs(printer)
        self.delete_job(printer)
        if ended.status != "SUCCEEDED":
            last_line = output.strip().rpartition("\n")[2]
            raise TabtideError(f"The results cannot be fetched. {last_line or ended.message}")
        printed_results.extract(output, out)

    def _start(self, name: str, entrypoint: str, archive: Path) -> str:
        return self.submit_job(
            entrypoint=entrypoint,
            submission_id=f"{name}-{secrets.token_hex(3)}",
            metadata={"tabtide": name},
            runtime_env={"working_dir": str(archive), "env_vars": dict(_VARIABLES)},
        )


@contextmanager
def open_jobs(address: str) -> Iterator[Jobs]:
    """A client of the cluster at an address. Within the block, its failures are TabtideErrors."""
    url = address if "://" in address else f"http://{address}"
    if not url.startswith(("http://", "https://")):
        raise TabtideError(f"Give the URL of the cluster's dashboard, not {address}.")
    check_reachable(url)
    for part in ("dashboard_sdk", "job.sdk"):
        logging.getLogger(f"ray.dashboard.modules.{part}").setLevel(logging.WARNING)
    # Ray would let the environment's address win over the one that it is given.
    with environment({"RAY_API_SERVER_ADDRESS": url}):
        try:
            yield _client(url)
        except AuthenticationError:
            raise TabtideError(
                f"The cluster at {url} did not accept the token, or there is none. {TOKEN_ADVICE}"
            ) from None
        except (requests.RequestException, aiohttp.ClientError, RuntimeError) as error:
            raise TabtideError(f"A request to the cluster at {url} failed: {error}") from None


def _client(url: str) -> Jobs:
    try:
        return Jobs(url)
    except AuthenticationError:
        raise
    except (OSError, RuntimeError, KeyError):
        raise TabtideError(
            f"What answers at {url} is not Ray's Jobs API. That is on the dashboard's port, "
            "usually 8265."
        ) from None


@contextmanager
def _zipped(bundle: Bundle, spec: dict[str, Any] | None = None) -> Iterator[Path]:
    with TemporaryDirectory(prefix="tabtide-") as scratch:
        archive = Path(scratch, "job.zip")
        bundle.write(archive, spec)
        yield archive
