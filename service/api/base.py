"""What every server has: the token, limits, errors, health checks and metrics."""

import contextlib
import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.metadata import version
from typing import Any, Literal

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse, StreamingResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from flowsight.capture.errors import BusyError, FlowsightError, InputError, LimitError
from flowsight.service.api.access import Tokens
from flowsight.service.api.guard import Guard, refusal
from flowsight.service.metrics import Metrics
from flowsight.service.triage.errors import ConflictError, MissingError
from flowsight.service.triage.export import as_csv, as_json

_REFUSALS: dict[type, tuple[int, str]] = {
    BusyError: (503, "busy"),
    LimitError: (413, "too_large"),
    InputError: (422, "invalid"),
    ClientDisconnect: (422, "invalid"),
    HTTPException: (422, "invalid"),
    MissingError: (404, "invalid"),
    ConflictError: (409, "invalid"),
}


def _refusal_for(error: Exception) -> tuple[int, str]:
    return next((_REFUSALS[kind] for kind in type(error).__mro__ if kind in _REFUSALS), (500, "failed"))


class Problem(BaseModel):
    detail: str


class Status(BaseModel):
    status: str


def problems(descriptions: dict[int, str]) -> dict[int | str, dict[str, object]]:
    described = {
        401: "A token is needed, and was not sent",
        403: "From another site, or read-only",
    } | descriptions
    return {status: {"model": Problem, "description": text} for status, text in described.items()}


Format = Literal["csv", "json"]
_MEDIA = {"csv": "text/csv", "json": "application/json"}
DOWNLOAD: dict[str, Any] = {
    "response_class": Response,
    "responses": problems({}) | {200: {"content": {media: {} for media in _MEDIA.values()}}},
}


def download(
    name: str, format_: Format, kind: type, chunks: Iterable[Sequence[Any]], without: Sequence[str] = ()
) -> Response:
    return StreamingResponse(
        as_csv(kind, chunks, without) if format_ == "csv" else as_json(chunks),
        headers={"Content-Disposition": f'attachment; filename="{name}.{format_}"'},
        media_type=_MEDIA[format_],
    )


@contextlib.contextmanager
def counting(metrics: Metrics, name: str) -> Iterator[None]:
    """Counts a request by its outcome."""
    try:
        yield
    except Exception as error:
        metrics.add(name, 1, _refusal_for(error)[1])
        raise
    metrics.add(name, 1, "scored")


def base_app(
    metrics: Metrics,
    is_ready: Callable[[], bool],
    tokens: Tokens,
    max_body: int = 0,
    has_console: bool = False,
) -> FastAPI:
    app: FastAPI = FastAPIOffline(title="Flowsight", version=version("flowsight"), redoc_url=None)
    app.add_middleware(Guard, tokens=tokens, max_body=max_body, has_console=has_console)

    @app.exception_handler(ClientDisconnect)
    @app.exception_handler(FlowsightError)
    async def refuse(request: Request, error: Exception) -> Response:
        return refusal(request.scope, _refusal_for(error)[0], str(error))

    @app.exception_handler(HTTPException)
    async def refuse_as_told(request: Request, error: HTTPException) -> Response:
        return refusal(request.scope, error.status_code, error.detail)

    @app.exception_handler(RequestValidationError)
    async def refuse_invalid(request: Request, error: RequestValidationError) -> Response:
        """Without the input, which may be no JSON value: NaN, or half a character."""
        causes = [{"type": each["type"], "loc": each["loc"], "msg": each["msg"]} for each in error.errors()]
        return Response(json.dumps({"detail": causes}), 422, media_type="application/json")

    @app.exception_handler(sqlite3.OperationalError)
    @app.exception_handler(OSError)
    async def refuse_for_now(request: Request, error: Exception) -> Response:
        return refusal(request.scope, 503, f"the server cannot store anything just now: {error}")

    @app.get("/healthz")
    async def health() -> Status:
        """The process is alive."""
        return Status(status="ok")

    @app.get("/readyz", responses={503: {"model": Status, "description": "Not ready"}})
    async def readiness(response: Response) -> Status:
        """It can do its work: what it depends on is up, and it is not stopping."""
        ready = is_ready()
        response.status_code = 200 if ready else 503
        return Status(status="ready" if ready else "not ready")

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    def prometheus() -> Response:
        """Metrics in Prometheus's text format."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    if not has_console:
        app.add_route("/", lambda _: RedirectResponse("docs"))

    return app
