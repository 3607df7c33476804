"""What every request passes first: the token, its origin, and the limit on its size."""

import base64
import hmac
import re

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flowsight.capture.errors import LimitError

OPEN_PATHS = ("/healthz", "/readyz", "/v2/health/live", "/v2/health/ready")
_LOCAL_HOST = re.compile(
    r"(localhost|[\d.]+|\[[\da-f:.]+\])(:\d+)?"
)  # no name that DNS could point elsewhere
_HEADERS = {401: {"WWW-Authenticate": 'Basic realm="Flowsight"'}, 503: {"Retry-After": "1"}}


def refusal(scope: Scope, status: int, cause: str) -> JSONResponse:
    """The inference protocol has its own word for an error, and its own status for bad input."""
    if scope["path"].startswith("/v2"):
        return JSONResponse({"error": cause}, 400 if status == 422 else status, _HEADERS.get(status))
    return JSONResponse({"detail": cause}, status, _HEADERS.get(status))


def offered_token(authorization: str) -> bytes:
    """From a bearer header, or the password of a Basic one."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return value.strip().encode("latin-1")
    try:
        return base64.b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""


def is_from_another_site(method: str, headers: Headers, has_token: bool) -> bool:
    """A web page can make a browser call loopback, with cached credentials or through a name that it controls."""
    if method not in ("GET", "HEAD") and headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return True
    host = headers.get("host", "localhost").lower()
    return not has_token and not (
        _LOCAL_HOST.fullmatch(host) and headers.get("origin", f"//{host}").endswith(f"//{host}")
    )


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, max_body: int) -> None:
        self._app, self._token, self._max_body = app, token, max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in OPEN_PATHS:
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        if self._token and not hmac.compare_digest(
            offered_token(headers.get("authorization", "")), self._token.encode()
        ):
            detail = "send the token as 'Authorization: Bearer TOKEN' or as a Basic password"
            return await refusal(scope, 401, detail)(scope, receive, send)
        if is_from_another_site(scope["method"], headers, bool(self._token)):
            detail = "requests from other sites are refused; to be reached by a name other than localhost, set a token"
            return await refusal(scope, 403, detail)(scope, receive, send)
        declared, received = int(headers.get("content-length", 0)), 0

        async def receive_within_limit() -> Message:
            nonlocal received
            if declared <= self._max_body:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= self._max_body:
                    return message
            raise LimitError(f"the request is over the limit of {self._max_body >> 20} MiB")

        return await self._app(scope, receive_within_limit, send)
