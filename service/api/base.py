"""What every server has: the token, limits, errors, health checks and metrics."""

import contextlib
from collections.abc import Callable, Iterator
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from flowsight.capture.errors import BusyError, FlowsightError, InputError, LimitError
from flowsight.service.api.guard import Guard, refusal
from flowsight.service.metrics import Metrics

_REFUSALS: dict[type, tuple[int, str]] = {
    BusyError: (503, "busy"),
    LimitError: (413, "too_large"),
    InputError: (422, "invalid"),
    ClientDisconnect: (422, "invalid"),
    HTTPException: (422, "invalid"),
}


class Problem(BaseModel):
    detail: str


class Status(BaseModel):
    status: str


def problems(descriptions: dict[int, str]) -> dict[int | str, dict[str, object]]:
    described = {401: "A token is set, and was not sent"} | descriptions
    return {status: {"model": Problem, "description": text} for status, text in described.items()}


@contextlib.contextmanager
def counting(metrics: Metrics, name: str) -> Iterator[None]:
    """Counts a request by its outcome."""
    try:
        yield
    except Exception as error:
        metrics.add(name, 1, _REFUSALS.get(type(error), (500, "failed"))[1])
        raise
    metrics.add(name, 1, "scored")


def base_app(metrics: Metrics, is_ready: Callable[[], bool], token: str | None, max_body: int = 0) -> FastAPI:
    app: FastAPI = FastAPIOffline(title="Flowsight", version=version("flowsight"), redoc_url=None)
    app.add_middleware(Guard, token=token, max_body=max_body)

    @app.exception_handler(ClientDisconnect)
    @app.exception_handler(FlowsightError)
    async def refuse(request: Request, error: Exception) -> Response:
        return refusal(request.scope, _REFUSALS.get(type(error), (500,))[0], str(error))

    @app.exception_handler(HTTPException)
    async def refuse_as_told(request: Request, error: HTTPException) -> Response:
        return refusal(request.scope, error.status_code, error.detail)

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

    @app.get("/", include_in_schema=False)
    async def home_page() -> Response:
        return RedirectResponse("docs")

    return app
