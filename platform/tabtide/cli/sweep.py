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
    from tabtide.experiments.sweeps.runner import perform_here, run_sweep
    from tabtide.experiments.sweeps.tuner import Tuner
    from tabtide.report.sweep import Sweep

    spec = Tuner.parse(read_spec("tuners", tuner, overrides or []))
    connect, perform = connection(local, address), perform_here
    if local and spec.mlflow:
        raise TabtideError("`mlflow` logs through Ray's callback. Leave out --local.")
    if not local:
        from tabtide.cluster.tune import perform_on_tune as perform
    with output(out) as folder:
        with progress() as bars:
            run_sweep(spec, folder, data, connect, perform, bars)
        swept = Sweep(folder)
        for table in swept.tables():
            show(table.title, table.header, table.rows)
        say(swept.account())
        if spec.rivals:
            say(f"Winner: {posixpath.join(out, BEST)}")
        publish(folder, out)
        if spec.mlflow:
            from tabtide.cluster.tracking import log_to_mlflow

            log_to_mlflow(folder, spec.mlflow)
