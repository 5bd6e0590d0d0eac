"""The researcher's commands."""

import posixpath
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tabtide.cli.console import progress, say, show
from tabtide.errors import TabtideError

if TYPE_CHECKING:
    import pandas as pd

    from tabtide.experiments.runner import Connect

MAX_TABLES = 6

Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Overrides a key of the spec.")
]
Out = Annotated[
    str, Option(help="The output folder or s3:// URI. Run again to finish what is missing.")
]
Data = Annotated[Path | None, Option(envvar="TABTIDE_DATA", help="The folder of data sets.")]
Local = Annotated[bool, Option("--local", help="Work in this process, without Ray.")]
Address = Annotated[str | None, Option(help="A running Ray cluster; by default one is started.")]


def run(
    job: Annotated[
        str, Argument(help="A YAML file, or a name from `tabtide list`.")
    ] = "quickstart",
    overrides: Overrides = None,
    *,
    out: Out,
    data: Data = None,
    local: Local = False,
    address: Address = None,
) -> None:
    """Train source models, stream shifted rows through the methods, and write a report."""
    from tabtide.experiments.output_folder import command_of
    from tabtide.experiments.remote_folder import output
    from tabtide.experiments.runner import run_spec
    from tabtide.experiments.spec import Spec, read_spec
    from tabtide.report.experiment import SCORED

    overrides = overrides or []
    if "=" in job and not Path(job).is_file():
        job, overrides = "quickstart", [job, *overrides]
    given = read_spec("jobs", job, overrides)
    if command_of(given) == "sweep":
        raise TabtideError(f"A spec with a `space` is a sweep. Start it with: tabtide sweep {job}")
    spec = Spec.parse(given)
    with output(out) as folder:
        with progress() as bars:
            results = run_spec(spec, folder, data, connection(local, address), bars)
        _show_results(results)
        if spec.split != "ood_test":
            say(f"\n{SCORED[spec.split]}")
        publish(folder, out)


def report(
    folder: Annotated[str, Argument(help="A state folder, or the output of `run` or `sweep`.")],
) -> None:
    """Write the report of a deployment, or that of an output folder again."""
    if "://" not in folder:
        publish(Path(folder).expanduser(), folder)
        return
    from tabtide.experiments.remote_folder import output

    with output(folder) as copy:
        publish(copy, folder)


def publish(folder: Path, out: str) -> None:
    """Write the report into the folder that stands for `out`, and say where it is."""
    from tabtide.deployment.report_page import write_deployment_report
    from tabtide.deployment.state_folder import is_state_folder
    from tabtide.report import write_report

    write = write_deployment_report if is_state_folder(folder) else write_report
    say(f"\nReport: {posixpath.join(out, write(folder).name)}")


def connection(local: bool, address: str | None) -> "Connect":
    """How to reach the workers that the options ask for."""
    if local and address:
        raise TabtideError("Give either --local or --address, not both.")
    if local:
        from tabtide.experiments.runner import in_process

        return in_process
    from tabtide.cluster.executor import ray_executor

    return partial(ray_executor, address=address)


def _show_results(results: "pd.DataFrame") -> None:
    from tabtide.data.faults import NO_FAULT
    from tabtide.report.decrement import decrement_summary, studies_absence
    from tabtide.report.faults import fault_summary
    from tabtide.report.scores import CONDITIONS, summary_tables, task_tables

    for reason in results["skipped"].dropna().unique():
        say(f"Skipped: {reason}")
    scored = results[results["skipped"].isna()]
    groups = scored.groupby(CONDITIONS).ngroups
    few = groups <= MAX_TABLES and scored["label"].nunique() > 1
    if scored["fault"].nunique() > 1:
        tables = [*fault_summary(scored), *summary_tables(scored[scored["fault"] == NO_FAULT])]
    elif studies_absence(scored) and not few:
        tables = decrement_summary(scored)
    elif groups == 1 and scored["task"].nunique() > 1:
        tables = [*task_tables(scored, ["balanced_accuracy", "nrmse"]), *summary_tables(scored)]
    else:
        tables = summary_tables(scored)
    for table in tables[:MAX_TABLES]:
        show(table.title, table.header, table.rows)
    if len(tables) > MAX_TABLES:
        say(f"The report has {len(tables) - MAX_TABLES} more tables like these.")
