"""The commands that send work to a cluster, watch it, and bring its results back."""

import sys
from contextlib import nullcontext
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tabtide.cli.console import say, show
from tabtide.cli.experiments import Data, Overrides
from tabtide.errors import TabtideError

if TYPE_CHECKING:
    from tabtide.cluster.jobs import Jobs

_ADDRESS = Option(envvar="RAY_API_SERVER_ADDRESS", help="The URL of the cluster's dashboard.")
Address = Annotated[str, _ADDRESS]
Job = Annotated[str, Argument(help="An id that `submit` or `status` printed.")]


def submit(
    job: Annotated[str, Argument(help="A job or a tuner: a YAML file, or a shipped name.")],
    overrides: Overrides = None,
    *,
    address: Address,
    out: Annotated[
        Path | None, Option(help="A folder on this machine to bring the results into.")
    ] = None,
    storage: Annotated[
        str | None, Option(help="Where the cluster keeps the results: a path or an s3:// URI.")
    ] = None,
    data: Data = None,
    detach: Annotated[bool, Option("--detach", help="Return once the job is sent.")] = False,
) -> None:
    """Run a job or a sweep on a cluster, with this code and the local files that it names."""
    from tabtide.cluster.bundle import DATA, Bundle
    from tabtide.cluster.jobs import open_jobs

    if out and detach:
        raise TabtideError("Give either --out or --detach. Later, `tabtide fetch` gets results.")
    if out and out.parts[:1] == ("s3:",):
        raise TabtideError("--out is a folder on this machine. Give the URI as --storage.")
    with open_jobs(address) as jobs:
        from tabtide.data.tasks import task_files
        from tabtide.experiments.output_folder import claim

        command, given, spec = _read(job, overrides or [])
        bundle = Bundle()
        for name, path in task_files(spec.tasks, data).items() if data else ():
            bundle.add(path, f"{DATA}/{name}")
        with claim(out) if out else nullcontext():
            started = jobs.submit(command, Path(job).stem, given, bundle, storage)
            say(f"Submitted {started}")
            if detach:
                say(f"Follow it with: tabtide logs {started} --address {address}")
                return
            _follow(jobs, started)
            if out:
                jobs.fetch(started, out)
                say(f"Report: {out / 'report.html'}")
            else:
                say(f"Bring them here with: tabtide fetch {started} --address {address} --out DIR")


def status(
    job: Annotated[str | None, Argument(help="A job's id.", show_default="all")] = None,
    *,
    address: Address,
) -> None:
    """Show how submitted jobs stand."""
    from tabtide.cluster.jobs import open_jobs

    with open_jobs(address) as jobs:
        if job:
            say(f"{job}: {jobs.find(job).status.lower()}")
            say(f"Results: {jobs.location(job) or 'none yet'}")
            return
        rows = [
            (name, each.status.lower(), f"{datetime.fromtimestamp(each.start_time / 1000):%F %R}")
            for name, each in jobs.submitted().items()
        ]
    show("Jobs", ["job", "status", "submitted"], rows)


def logs(job: Job, *, address: Address) -> None:
    """Follow a job's log to its end, and exit with its status."""
    from tabtide.cluster.jobs import open_jobs

    with open_jobs(address) as jobs:
        _follow(jobs, job)


def stop(job: Job, *, address: Address) -> None:
    """Stop a job. Submitted again, it goes on from where it was."""
    from tabtide.cluster.jobs import open_jobs

    with open_jobs(address) as jobs:
        jobs.find(job)
        jobs.stop_job(job)
        say(f"{job}: {jobs.wait(job).status.lower()}")


def fetch(
    job: Annotated[str, Argument(help="A job's id, or the s3:// URI of its results.")],
    *,
    out: Annotated[Path, Option(help="A folder on this machine.")],
    address: Annotated[str | None, _ADDRESS] = None,
) -> None:
    """Bring a job's results to this machine."""
    from tabtide.cluster.jobs import open_jobs
    from tabtide.experiments.output_folder import claim
    from tabtide.experiments.remote_folder import RemoteFolder

    if "://" in job:
        with claim(out):
            if not RemoteFolder(job, out).pull():
                raise TabtideError(f"{job} holds no results.")
    elif address:
        with open_jobs(address) as jobs, claim(out):
            jobs.fetch(job, out)
    else:
        raise TabtideError(f"Give the --address of the cluster that ran {job}.")
    say(f"Fetched the results into {out}")


def _read(name: str, overrides: list[str]) -> tuple[str, dict[str, Any], Any]:
    """The command that runs a spec, its contents, and the spec, checked before it is sent."""
    from tabtide.experiments.output_folder import command_of
    from tabtide.experiments.spec import Spec, read_spec
    from tabtide.experiments.sweeps.spec import SweepSpec
    from tabtide.package_files import shipped

    # A name that both have is the job, and `tuners/NAME` is the tuner.
    short = name.removeprefix("tuners/")
    if short in shipped("tuners") and name not in shipped("jobs") and not Path(name).is_file():
        given = read_spec("tuners", short, overrides)
    else:
        given = read_spec("jobs", name, overrides)
    if command_of(given) == "sweep":
        return "sweep", given, SweepSpec.parse(given)
    return "run", given, Spec.parse(given)


def _follow(jobs: "Jobs", job: str) -> None:
    try:
        ended = jobs.follow(job, lambda lines: print(lines, end="", flush=True))
    except KeyboardInterrupt:
        say(f"\nThe job goes on. To end it: tabtide stop {job} --address {jobs.get_address()}")
        raise
    if ended.status == "SUCCEEDED":
        say(f"The job {job} succeeded. Its results are in {jobs.location(job)}")
        return
    # A job that ran has said why it failed, and Ray's message would repeat its log.
    reason = "" if ended.driver_exit_code or ended.status == "STOPPED" else f" {ended.message}"
    say(f"The job {job} {ended.status.lower()}.{reason}")
    sys.exit(ended.driver_exit_code if (ended.driver_exit_code or 0) > 0 else 1)
