"""The command that sweeps over settings."""

import posixpath
from typing import Annotated

from typer import Argument

from tabtide.cli.console import progress, say, show
from tabtide.cli.experiments import Address, Data, Local, Out, Overrides, connection, publish
from tabtide.errors import TabtideError


def sweep(
    tuner: Annotated[str, Argument(help="A YAML file, or a name from `tabtide list`.")],
    overrides: Overrides = None,
    *,
    out: Out,
    data: Data = None,
    local: Local = False,
    address: Address = None,
) -> None:
    """Try many settings of a method or of source training, and report which matter and win."""
    from tabtide.experiments.remote_folder import output
    from tabtide.experiments.spec import read_spec
    from tabtide.experiments.sweeps.results import BEST
    from tabtide.experiments.sweeps.runner import run_sweep
    from tabtide.experiments.sweeps.search import Search, search_locally
    from tabtide.experiments.sweeps.spec import SweepSpec
    from tabtide.report.sweep import SweepReport

    spec = SweepSpec.parse(read_spec("tuners", tuner, overrides or []))
    connect = connection(local, address)
    if local and spec.mlflow:
        raise TabtideError("`mlflow` logs through Ray's callback. Leave out --local.")
    search: Search = search_locally
    if not local:
        from tabtide.cluster.tune import search_on_tune

        search = search_on_tune
    with output(out) as folder:
        with progress() as bars:
            run_sweep(spec, folder, data, connect, search, bars)
        report = SweepReport(folder)
        for table in report.tables():
            show(table.title, table.header, table.rows)
        say(report.summary())
        if spec.baselines:
            say(f"Winner: {posixpath.join(out, BEST)}")
        if not local:
            say(f"Tune's experiment, also for TensorBoard: {posixpath.join(out, 'tune')}")
        publish(folder, out)
