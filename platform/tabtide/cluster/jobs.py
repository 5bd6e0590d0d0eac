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
from zipfile import ZipFile

import aiohttp
import requests
from ray._private.ray_constants import WORKER_PROCESS_SETUP_HOOK_ENV_VAR
from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from tabtide import storage
from tabtide.cluster import handover
from tabtide.cluster.bundle import DATA, SPEC, Bundle
from tabtide.cluster.connection import CONNECT_SECONDS, TOKEN_ADVICE, check_reachable
from tabtide.cluster.environment import PYTHON, environment
from tabtide.errors import TabtideError, unknown

REPLY_SECONDS = 120
POLL_SECONDS = 0.5
_ROOT = '"${TABTIDE_STORAGE:-$HOME/tabtide-results}"'
_VARIABLES = {
    "COLUMNS": "120",
    "PYTHONUTF8": "1",
    # Given as `worker_process_setup_hook`, it would miss the process that starts the job's shell.
    WORKER_PROCESS_SETUP_HOOK_ENV_VAR: "tabtide.cluster.environment.announce_python",
}


class Jobs(JobSubmissionClient):
    """Ray's client, with tabtide's jobs. Get one from `reach`."""

    def submit(
        self, command: str, name: str, spec: dict[str, Any], bundle: Bundle, location: str | None
    ) -> str:
        """Start `tabtide run` or `tabtide sweep` on the head node, and return the job's id.

        By default the results' folder is named by all that is sent, so the same job resumes.
        """
        name = re.sub(r"[^\w-]", "-", name, flags=re.ASCII)
        with _zipped(bundle, bundle.relocate(spec)) as archive:
            location = location or f"{name}-{storage.file_digest(archive)[:8]}"
            root = "" if location.startswith("/") or "://" in location else f"{_ROOT}/"
            data = f"--data {DATA}" if any(f.startswith(f"{DATA}/") for f in bundle.files) else ""
            entrypoint = (
                f'out={root}{shlex.quote(location)}; echo "Results: $out"; '
                f'exec "${PYTHON}" -m tabtide {command} {SPEC} --out "$out" --address auto {data}'
            )
            return self._start(name, entrypoint, archive)

    def ours(self) -> dict[str, Any]:
        """What Ray knows of each job that `submit` started, from the earliest on."""
        jobs = sorted(self.list_jobs(), key=lambda job: job.start_time or 0)
        return {str(j.submission_id): j for j in jobs if "tabtide" in (j.metadata or {})}

    def find(self, job: str) -> Any:
        """What Ray knows of one job."""
        if job not in (jobs := self.ours()):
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
        while not (details := self.get_job_info(job)).status.is_terminal():
            time.sleep(POLL_SECONDS)
        return details

    def fetch(self, job: str, out: Path) -> None:
        """Copy a job's results into a folder, wherever the cluster keeps them.

        The API has no call for this, but serves the head's logs: a short job puts them there.
        """
        self.find(job)
        if not (location := self.location(job)):
            raise TabtideError(f"The job {job} has not started, so it has no results.")
        entrypoint = f'exec "${PYTHON}" -m {handover.__name__} {shlex.quote(location)}'
        with _zipped(Bundle()) as archive:
            packer = self._start("fetch", entrypoint, archive, listed=False)
            try:
                self._download(packer, archive)
            finally:
                self.stop_job(packer)
            with ZipFile(archive) as results:
                results.extractall(out)

    def _download(self, packer: str, path: Path) -> None:
        while not (ready := re.search(handover.READY + "(.+)\n", log := self.get_job_logs(packer))):
            if (details := self.get_job_info(packer)).status.is_terminal():
                reason = self.get_job_logs(packer).strip().rpartition("\n")[2] if log else ""
                raise TabtideError(f"The results cannot be fetched. {reason or details.message}")
            time.sleep(POLL_SECONDS)
        node = self.get_job_info(packer).driver_node_id
        query = {"node_id": node, "filename": ready[1], "lines": -1, "timeout": handover.SECONDS}
        with self._do_request("GET", "/api/v0/logs/file", params=query, stream=True) as reply:
            reply.raise_for_status()
            with path.open("wb") as file:
                file.writelines(reply.iter_content(2**20))

    def _start(self, name: str, entrypoint: str, archive: Path, listed: bool = True) -> str:
        return self.submit_job(
            entrypoint=entrypoint,
            submission_id=f"{name}-{secrets.token_hex(3)}",
            metadata={"tabtide": name} if listed else {},
            runtime_env={"working_dir": str(archive), "env_vars": dict(_VARIABLES)},
        )

    def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
        patience = 3 * CONNECT_SECONDS if endpoint == "/api/version" else REPLY_SECONDS
        return super()._do_request(method, endpoint, timeout=patience, **options)


@contextmanager
def reach(address: str) -> Iterator[Jobs]:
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
        bundle.write(archive := Path(scratch, "job.zip"), spec)
        yield archive
