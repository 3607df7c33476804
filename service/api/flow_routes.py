"""``POST /v1/score``, ``/v1/report`` and ``/v1/flows``."""

import contextlib
import functools
import io
import tempfile
from collections.abc import AsyncIterator, Callable
from typing import Annotated, BinaryIO, TypeVar, cast

import anyio
from fastapi import FastAPI, Query, Request, Response
from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_json
from starlette.datastructures import UploadFile

from flowsight.capture.errors import BusyError, InputError, LimitError
from flowsight.capture.slices import sliced
from flowsight.models.features import to_rows
from flowsight.models.runtime import Model
from flowsight.service.api.base import counting, problems
from flowsight.service.api.json_flows import BATCH, read_json_flows
from flowsight.service.api.score import Verdicts, is_json, read_posted_file, report_body, score_body
from flowsight.service.console.dossier import Dossier
from flowsight.service.live.buffer import Buffer
from flowsight.service.live.sensors import MAX_NAME
from flowsight.service.live.site import Site
from flowsight.service.metrics import Metrics

MAX_REQUESTS = 256  # being received, waiting or being scored
THREADS = 2  # each can take about 600 MB
INLINE_BYTES = 1 << 18  # JSON this small is dealt with sooner than it could be handed to a thread
_SPOOL_BYTES = 1 << 20

_Answer = TypeVar("_Answer")
_BINARY = {"type": "string", "format": "binary"}
_JSON = {"application/json": {"schema": {"$ref": "#/components/schemas/FlowBatch"}}}
_FILE = {
    "application/octet-stream": {"schema": _BINARY},
    "multipart/form-data": {
        "schema": {"type": "object", "properties": {"file": _BINARY}, "required": ["file"]}
    },
}
_PROBLEMS = problems(
    {413: "Over a size limit", 422: "The body cannot be read", 503: "Too busy; nothing was taken"}
)


class Accepted(BaseModel):
    accepted: int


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


def describe_inputs(app: FastAPI) -> None:
    """Once all routes are in: adds what FastAPI cannot see, as bodies are read by hand and tokens by middleware."""
    document, batch = app.openapi(), BATCH.json_schema(ref_template="#/components/schemas/{model}")
    document["components"]["schemas"] |= batch.pop("$defs") | {"FlowBatch": batch}
    document["components"]["securitySchemes"] = {
        name: {"type": "http", "scheme": name} for name in ("bearer", "basic")
    }
    document["security"] = [{"bearer": []}, {"basic": []}, {}]


def add_flow_routes(
    app: FastAPI, model: Callable[[], Model], site: Site, buffer: Buffer, metrics: Metrics
) -> None:
    encoder, admitted, threads = (
        TypeAdapter(Verdicts),
        anyio.CapacityLimiter(MAX_REQUESTS),
        anyio.CapacityLimiter(THREADS),
    )

    async def handle(request: Request, work: Callable[[BinaryIO], _Answer]) -> _Answer:
        if not admitted.available_tokens:
            raise BusyError(f"{MAX_REQUESTS} requests are under way; try again shortly")
        async with admitted, body_of(request) as body:
            if body.seek(0, io.SEEK_END) <= INLINE_BYTES and is_json(body):
                return work(body)
            return await anyio.to_thread.run_sync(work, body, limiter=threads)

    def answer(body: BinaryIO) -> Response:
        with metrics.stage("score").time():
            verdicts = score_body(body, model(), site.store.review.layout)
        metrics.add("score_flows_total", verdicts.coverage.flows)
        for incident in verdicts.incidents:
            metrics.add("score_incidents_total", 1, incident.kind)
        return Response(encoder.dump_json(verdicts), media_type="application/json")

    def analyse(body: BinaryIO) -> Response:
        with metrics.stage("score").time():
            return Response(
                to_json(report_body(body, model(), site.store.review.layout)), media_type="application/json"
            )

    def accept(sensor: str, body: BinaryIO) -> Accepted:
        file = read_json_flows(body) if is_json(body) else read_posted_file(body)
        if file.lacks:
            raise InputError(
                f"these flows have no {file.lacks}, so they cannot join any host's window; "
                "/v1/score scores them flow by flow"
            )
        flows, rows = file.flows, to_rows(sliced(file.flows).flows)
        if len(rows) > buffer.capacity:
            raise LimitError(f"the buffer holds {buffer.capacity:,} flows; send fewer at a time")
        if not buffer.offer(rows):
            raise BusyError("the buffer is full; try again shortly")
        metrics.add("posted_flows_total", len(flows))
        site.sensors.count_posted(sensor, len(flows), site.store.now())
        return Accepted(accepted=len(flows))

    @app.post(
        "/v1/score",
        response_model=Verdicts,
        responses=_PROBLEMS,
        openapi_extra={"requestBody": {"required": True, "content": _JSON | _FILE}},
    )
    async def score(request: Request) -> Response:
        """Scores JSON flows, a CSV or Parquet flow file, or a capture, plain or compressed. Nothing is stored."""
        with counting(metrics, "score_requests_total"):
            return await handle(request, answer)

    @app.post(
        "/v1/report",
        response_model=Dossier,
        responses=_PROBLEMS,
        openapi_extra={"requestBody": {"required": True, "content": _JSON | _FILE}},
    )
    async def report(request: Request) -> Response:
        """Takes what /v1/score takes, and gives incidents with their details in place of flows' scores."""
        return await handle(request, analyse)

    @app.post(
        "/v1/flows",
        status_code=202,
        responses=_PROBLEMS,
        openapi_extra={"requestBody": {"required": True, "content": _JSON | _FILE}},
    )
    async def feed(
        request: Request,
        sensor: Annotated[
            str, Query(max_length=MAX_NAME, description="Its name in the console; else its address")
        ] = "",
    ) -> Accepted:
        """Adds JSON flows or a flow file to the live pipeline, all or none. Results appear under /v1/incidents."""
        return await handle(request, functools.partial(accept, sensor or (request.client or ["local"])[0]))
