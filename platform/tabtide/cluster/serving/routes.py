"""The server's HTTP routes, as a FastAPI application."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tabtide.cluster.serving import access, openapi
from tabtide.cluster.serving.metrics import ServerMetrics
from tabtide.deployment.history import read_history
from tabtide.deployment.requests import Answer, PredictRequest, Record, RequestHandler
from tabtide.errors import TabtideError

MAX_BODY_BYTES = 2**20
MAX_RECORDS = 5000
MAX_KEY_LENGTH = 255
ROUTES = ("/predict", "/learn", "/health", "/metrics", "/report")

_ERRORS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The body is not JSON records."},
    413: {"description": f"Over {MAX_BODY_BYTES:,} bytes or {MAX_RECORDS:,} records."},
    422: {"description": "A record cannot be used. `detail` names its column and row."},
    503: {"description": "The queue is full, or the state cannot be written. Try again."},
}
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Send the same key with a retry, and it is not learnt twice. Ids do that too.",
    "schema": {"type": "string", "maxLength": MAX_KEY_LENGTH},
}


def build_app(
    handler: RequestHandler,
    metrics: ServerMetrics,
    predict_in_batch: Callable[[PredictRequest], Awaitable[Answer]],
    token: str | None,
) -> FastAPI:
    """The application. Bodies are parsed by the model's schema, which OpenAPI only describes."""
    deployment = handler.deployment
    model = deployment.model
    with deployment.transaction() as streams:
        settings = streams.settings
    app = FastAPI(title="tabtide", description="Predictions that adapt, and late labels.")
    app.add_middleware(AccessAndMetrics, metrics=metrics, token=token)
    app.add_exception_handler(TabtideError, _error_handler(422))
    app.add_exception_handler(OSError, _error_handler(503))

    @app.post(
        "/predict",
        responses={200: openapi.json_content(openapi.prediction_schema(model, settings))} | _ERRORS,
        openapi_extra={
            "requestBody": openapi.json_content(openapi.row_schema(model, settings)),
            "parameters": [_IDEMPOTENCY_KEY],
        },
    )
    async def predict(request: Request) -> Response:
        """Predict records and learn from them. They are in the history once this has answered."""
        records, is_list = await _read_records(request)
        key = request.headers.get("idempotency-key") or None
        if key and len(key) > MAX_KEY_LENGTH:
            raise HTTPException(400, f"An Idempotency-Key has at most {MAX_KEY_LENGTH} characters.")
        answer = await predict_in_batch(PredictRequest(records, key)) if records else []
        if isinstance(answer, Exception):
            raise answer
        return JSONResponse(answer if is_list else answer[0])

    @app.post(
        "/learn",
        responses=_ERRORS,
        openapi_extra={"requestBody": openapi.json_content(openapi.label_schema(model, settings))},
    )
    async def learn(request: Request) -> dict[str, int]:
        """Learn from the labels of earlier rows."""
        records, _ = await _read_records(request)
        counts = await asyncio.to_thread(handler.learn, records)
        for outcome in ("new", "corrected", "repeated"):
            metrics.labels.labels(outcome).inc(counts[outcome])
        return counts

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model and the state are open. It needs no token."""
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        """Metrics in Prometheus' text format."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/report", response_class=HTMLResponse)
    async def report() -> str:
        """The page that `tabtide report` writes."""

        def render() -> str:
            from tabtide.deployment.report_page import render_report

            return render_report(read_history(deployment.path, model=model))

        return await asyncio.to_thread(render)

    if token is not None:
        document = app.openapi()
        schemes = {"token": {"type": "http", "scheme": "bearer"}}
        document.setdefault("components", {})["securitySchemes"] = schemes
        document["security"] = [{"token": []}]
    return app


class AccessAndMetrics:
    """ASGI middleware that refuses callers who have no access, and counts and times all calls."""

    def __init__(self, app: ASGIApp, metrics: ServerMetrics, token: str | None) -> None:
        self.app, self.metrics, self.token = app, metrics, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        route = scope["path"] if scope["path"] in ROUTES else "other"
        start, status = time.perf_counter(), 500

        async def send_and_note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        refusal = None if route == "/health" else access.refusal(Headers(scope=scope), self.token)
        try:
            await (refusal or self.app)(scope, receive, send_and_note_status)
        finally:
            self.metrics.requests.labels(route, status).inc()
            self.metrics.seconds.labels(route).observe(time.perf_counter() - start)


async def _read_records(request: Request) -> tuple[list[Record], bool]:
    """A request's records, and whether they came as a list."""
    too_large = f"A request holds at most {MAX_BODY_BYTES:,} bytes and {MAX_RECORDS:,} records."
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, too_large)
    try:
        content = json.loads(body)
        json.dumps(content, ensure_ascii=False).encode()  # refuses half of a surrogate pair
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not valid JSON: {error}") from None
    records = content if isinstance(content, list) else [content]
    if len(records) > MAX_RECORDS:
        raise HTTPException(413, too_large)
    if not all(isinstance(record, dict) and record for record in records):
        raise HTTPException(400, "Send a JSON object with a field for each column, or a list.")
    return records, isinstance(content, list)


def _error_handler(status: int) -> Callable[[Request, Exception], Awaitable[Response]]:
    async def respond(request: Request, error: Exception) -> Response:
        return JSONResponse({"detail": str(error)}, status)

    return respond
