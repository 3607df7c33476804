"""The HTTP API."""

import contextlib
import io
import tempfile
import threading
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Any, BinaryIO, cast

import anyio
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, TypeAdapter
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect

from flowsight.capture.errors import FlowsightError, InputError, LimitError
from flowsight.models.runtime import Model
from flowsight.service.api.guard import Guard
from flowsight.service.api.json_flows import BATCH
from flowsight.service.api.score import Verdicts, is_json, score_body
from flowsight.service.demo import demo_capture
from flowsight.service.incidents.cases import Networks
from flowsight.service.metrics import ScoreMetrics

MAX_REQUESTS = 256  # being received, waiting or being scored
SCORING_THREADS = 2  # each can take about 600 MB
INLINE_BYTES = 1 << 18  # JSON this small is scored sooner than it could be handed to a thread
_SPOOL_BYTES = 1 << 20


class Problem(BaseModel):
    detail: str


class Status(BaseModel):
    status: str


class BusyError(FlowsightError):
    pass


_REFUSALS: dict[type, tuple[int, str]] = {
    BusyError: (503, "busy"),
    LimitError: (413, "too_large"),
    InputError: (422, "invalid"),
}
_BINARY = {"type": "string", "format": "binary"}
_REQUEST_BODY = {
    "required": True,
    "content": {
        "application/json": {"schema": {"$ref": "#/components/schemas/FlowBatch"}},
        "application/octet-stream": {"schema": _BINARY},
        "multipart/form-data": {
            "schema": {"type": "object", "properties": {"file": _BINARY}, "required": ["file"]}
        },
    },
}
_SCORE_RESPONSES: dict[int | str, dict[str, Any]] = {
    401: {"model": Problem, "description": "A token is set, and was not sent"},
    413: {"model": Problem, "description": "Over a size limit"},
    422: {"model": Problem, "description": "Neither valid flows nor a readable capture"},
    503: {"model": Problem, "description": "Too many requests at once"},
}


@contextlib.asynccontextmanager
async def body_of(request: Request) -> AsyncIterator[BinaryIO]:
    """The raw body, or the one file of a form. Large ones wait on disk."""
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        async with request.form(max_files=1) as form:
            files = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
            if not files:
                raise InputError("the form holds no file")
            yield files[0].file
    else:
        with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as file:
            async for chunk in request.stream():
                file.write(chunk)
            yield cast(BinaryIO, file)


def _describe_inputs(app: FastAPI) -> None:
    """Adds what FastAPI cannot see, because the body is read by hand and the token by middleware."""
    document = app.openapi()
    batch = BATCH.json_schema(ref_template="#/components/schemas/{model}")
    document["components"]["schemas"] |= batch.pop("$defs") | {"FlowBatch": batch}
    document["components"]["securitySchemes"] = {
        name: {"type": "http", "scheme": name} for name in ("bearer", "basic")
    }
    document["paths"]["/v1/score"]["post"]["security"] = [{"bearer": []}, {"basic": []}, {}]


def create_app(model: Model, home: Networks, token: str | None, max_body: int) -> FastAPI:
    metrics, ready, encoder = ScoreMetrics(model.hash), threading.Event(), TypeAdapter(Verdicts)
    admitted, scoring = anyio.CapacityLimiter(MAX_REQUESTS), anyio.CapacityLimiter(SCORING_THREADS)

    def warm_up() -> None:
        score_body(io.BytesIO(demo_capture()), model, home)
        ready.set()

    def answer(body: BinaryIO) -> Response:
        with metrics.seconds.time():
            verdicts = score_body(body, model, home)
        metrics.count(verdicts)
        return Response(encoder.dump_json(verdicts), media_type="application/json")

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        threading.Thread(target=warm_up, daemon=True).start()
        yield

    app: FastAPI = FastAPIOffline(
        title="Flowsight", version=version("flowsight"), lifespan=lifespan, redoc_url=None
    )
    app.add_middleware(Guard, token=token, max_body=max_body)

    @app.exception_handler(ClientDisconnect)
    @app.exception_handler(FlowsightError)
    async def refuse(_: Request, error: Exception) -> Response:
        status, outcome = _REFUSALS.get(type(error), (500, "failed"))
        metrics.requests.labels(outcome).inc()
        return JSONResponse({"detail": str(error)}, status)

    @app.post(
        "/v1/score",
        response_model=Verdicts,
        responses=_SCORE_RESPONSES,
        openapi_extra={"requestBody": _REQUEST_BODY},
    )
    async def score(request: Request) -> Response:
        """Scores JSON flows, or a pcap or pcapng capture, plain or compressed. Nothing is stored."""
        if not admitted.available_tokens:
            raise BusyError(f"{MAX_REQUESTS} requests are under way; try again shortly")
        async with admitted, body_of(request) as body:
            if ready.is_set() and body.seek(0, io.SEEK_END) <= INLINE_BYTES and is_json(body):
                return answer(body)
            return await anyio.to_thread.run_sync(answer, body, limiter=scoring)

    @app.get("/healthz")
    async def health() -> Status:
        """The process is alive."""
        return Status(status="ok")

    @app.get("/readyz", responses={503: {"model": Status, "description": "Still starting"}})
    async def readiness(response: Response) -> Status:
        """The kernels are compiled and the model has scored a capture."""
        response.status_code = 200 if ready.is_set() else 503
        return Status(status="ready" if ready.is_set() else "starting")

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def prometheus() -> Response:
        """Metrics in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def home_page() -> Response:
        return RedirectResponse("docs")

    _describe_inputs(app)
    return app
