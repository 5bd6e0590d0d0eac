"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import gc
import logging
import sys
from collections.abc import Callable

import typer

from tabtide.cli import (
    deployment,
    evaluate,
    experiments,
    listing,
    predict,
    prompt,
    serve,
    submit,
    sweep,
    train,
    wrap,
)
from tabtide.cli.console import fail
from tabtide.errors import TabtideError

app = typer.Typer(
    help="Keep tabular models accurate after deployment, with no labels and no training data.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(train.train)
app.command()(wrap.wrap)
app.command()(predict.predict)
app.command()(evaluate.evaluate)
app.command()(experiments.run)
app.command()(sweep.sweep)
app.command()(experiments.report)
app.command()(prompt.prompt)
app.command("list")(listing.list_names)
_PANELS: dict[str, list[Callable[..., None]]] = {
    "In production": [deployment.learn, deployment.history, deployment.undo, serve.serve],
    "On a cluster": [submit.submit, submit.status, submit.logs, submit.stop, submit.fetch],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)


def main() -> None:
    """Run a command. Bad input and failed file operations end it with one message."""
    # The collector would walk torch's objects again and again as it is imported, and once at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    logger = logging.getLogger("tabtide")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    try:
        app(prog_name="tabtide")
    except (TabtideError, OSError) as error:
        fail(error)
        sys.exit(1)
