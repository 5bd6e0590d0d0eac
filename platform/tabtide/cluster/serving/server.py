"""Start and stop the Ray Serve application, whose one replica owns the state folder's streams."""

import asyncio
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from ray import serve

from tabtide.cluster.connection import beside_driver, connect
from tabtide.cluster.environment import environment
from tabtide.cluster.ray_internals import bind_replica_to_loopback, running_serve_address
from tabtide.cluster.serving.access import TOKEN_VARIABLE, is_loopback
from tabtide.cluster.serving.metrics import ServerMetrics
from tabtide.cluster.serving.routes import build_app
from tabtide.deployment.requests import Answer, PredictRequest, RequestHandler
from tabtide.deployment.settings import Settings
from tabtide.deployment.state_folder import open_model
from tabtide.errors import TabtideError
from tabtide.models.wrapped.model_files import read_estimator

APPLICATION = "tabtide"
MAX_BATCH_REQUESTS = 256
MAX_QUEUED_REQUESTS = 1024
"""Beyond the requests that the replica holds, this many may wait. Further ones get a 503."""

_SERVE_SETTINGS = {
    # The replica's handlers never block, so Serve's extra threads would only cost time.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_LOG_TO_STDERR": "0",
    # At their default of ten times a second, these loops keep an idle server busy.
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "5000",
    "RAY_SERVE_PROXY_GC_THRESHOLD": "10000",
}
_LOGGING = {"enable_access_log": False, "log_level": "WARNING"}


@dataclass(frozen=True)
class ServerOptions:
    """What to serve and where. The state folder must exist, and holds the model."""

    state: Path
    asked: Settings = field(default_factory=dict)
    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = field(default=None, repr=False)
    estimator_file: Path | None = None
    device: str | None = None
    gpus: int = 0

    def check(self) -> None:
        """Refuse an address that is taken, or that others could reach without a token."""
        if self.token is None and not is_loopback(self.host):
            raise TabtideError(
                f"Other machines can reach {self.host}, so the server needs a token. "
                f"Put a long random one in {TOKEN_VARIABLE}."
            )
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            socket.create_server((self.host, self.port), family=family).close()
        except OSError as error:
            raise TabtideError(f"Cannot listen on {self.host}:{self.port}: {error}") from None


@serve.deployment(
    num_replicas=1,
    max_ongoing_requests=MAX_BATCH_REQUESTS,
    max_queued_requests=MAX_QUEUED_REQUESTS,
    health_check_period_s=1,
    graceful_shutdown_wait_loop_s=0.2,
    logging_config=_LOGGING,
)
@serve.ingress()
class StreamOwner:
    """The replica. If it dies, Serve starts another, which goes on from the last commit."""

    def __init__(self, options: ServerOptions) -> None:
        bind_replica_to_loopback()
        estimator = options.estimator_file and read_estimator(options.estimator_file)
        model = open_model(options.state, estimator, options.device)
        self.handler = RequestHandler(model, options.state, options.asked)
        self.metrics = ServerMetrics(self.handler)
        self.token = options.token

    def __serve_build_asgi_app__(self) -> FastAPI:
        predict: Any = self.predict
        return build_app(self.handler, self.metrics, predict, self.token)

    # A batch is whatever came while the last one was at work, so a lone request never waits.
    @serve.batch(max_batch_size=MAX_BATCH_REQUESTS, batch_wait_timeout_s=0)
    async def predict(self, requests: list[PredictRequest]) -> list[Answer]:
        """Answer a batch of requests. Each caller gives and gets one item."""
        self.metrics.batch_requests.observe(len(requests))
        return await asyncio.to_thread(self.handler.predict, requests)


@contextmanager
def serving(options: ServerOptions, address: str | None = None) -> Iterator[None]:
    """Serve within a block, on a private Ray or on the cluster at `address`."""
    options.check()
    logging.getLogger("ray.serve").setLevel(logging.WARNING)
    with environment(_SERVE_SETTINGS), connect(address):
        http = {"host": options.host, "port": options.port}
        serve.start(http_options=http, logging_config=_LOGGING)
        host, port = running_serve_address()
        if (host, port) != (options.host, options.port):
            raise TabtideError(f"Ray Serve already runs on this cluster, at {host}:{port}.")
        # The state folder is on this machine's disk, and its CPUs may all be spoken for.
        placement = {"num_cpus": 0, "num_gpus": options.gpus, **beside_driver()}
        owner: Any = StreamOwner
        try:
            serve.run(owner.options(ray_actor_options=placement).bind(options), name=APPLICATION)
            yield
        finally:
            if set(serve.status().applications) <= {APPLICATION}:
                serve.shutdown()
            else:
                serve.delete(APPLICATION)
