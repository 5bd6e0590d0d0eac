"""The command that serves a deployment over HTTP."""

import os
import signal
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from tabtide.cli import options, predict
from tabtide.cli.console import say
from tabtide.errors import require


def serve(
    model_dir: options.ModelDir,
    *,
    state: Annotated[Path, Option(help="A folder that carries the adapter and its history.")],
    port: Annotated[int, Option(min=1, max=65535, help="The port to listen on.")] = 8000,
    host: Annotated[
        str, Option(help="Beyond loopback, it needs a token in TABTIDE_TOKEN.")
    ] = "127.0.0.1",
    id_column: predict.IdColumn = None,
    time: predict.TimeColumn = None,
    by: predict.ByColumn = None,
    method: predict.Method = None,
    objective: options.Objective = None,
    coverage: options.Coverage = None,
    imputer: options.Imputer = None,
    rename: options.Rename = None,
    absent: options.Absent = None,
    repair: options.Repair = None,
    confirm: options.Confirm = None,
    forbid: options.Forbid = None,
    fail_on_alert: options.FailOnAlert = False,
    settings: options.Settings = None,
    address: predict.Address = None,
    estimator: options.Estimator = None,
    device: options.Device = None,
) -> None:
    """Answer POST /predict and /learn, and GET /health, /metrics, /report and /docs."""
    require("fastapi", "serve")
    require("ray.serve", "serve")
    from tabtide.cluster.serving.access import TOKEN_VARIABLE
    from tabtide.cluster.serving.server import ServerOptions, serving
    from tabtide.deployment.database import Database
    from tabtide.deployment.deployment import Deployment
    from tabtide.models.devices import choose_device

    model = options.open_model(model_dir, estimator, device)
    uses_gpu = choose_device(model.backbone, device) != "cpu"
    asked = predict.asked_settings(
        method,
        settings,
        imputer,
        objective=objective,
        coverage=coverage,
        id=id_column,
        time=time,
        by=by,
        repair=repair,
        fail_on_alert=fail_on_alert,
        **predict.column_settings(model.schema.names, rename, absent, confirm, forbid),
    )
    server = ServerOptions(
        state=state.expanduser().resolve(),
        asked=asked,
        host=host,
        port=port,
        token=os.environ.get(TOKEN_VARIABLE) or None,
        estimator_file=estimator and estimator.resolve(),
        device="cuda" if uses_gpu else "cpu",
        gpus=int(uses_gpu),
    )
    server.check()
    with closing(Deployment(model, server.state, asked)) as deployment:
        deployment.create()

    with suppress(KeyboardInterrupt), serving(server, address):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        say(f"Serving {model_dir} at http://{host}:{port}, and its API at /docs. Ctrl-C stops it.")
        threading.Event().wait()
    with closing(Database(server.state)) as database:
        database.use_write_ahead_log(False)
