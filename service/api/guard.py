"""What every request passes first: the token, its origin, and the limit on its size."""

import re

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flowsight.capture.errors import LimitError
from flowsight.service.api.access import Caller, Tokens

OPEN_PATHS = ("/healthz", "/readyz", "/v2/health/live", "/v2/health/ready")
SESSION_PATH = "/v1/session"
SEND_THE_TOKEN = "send the token as 'Authorization: Bearer TOKEN' or as a Basic password"
READ_ONLY = "this token is read-only"
BULK_PATHS = ("/v1/score", "/v1/flows", "/v1/report", "/v2/")
MAX_SMALL_BODY = 1 << 16  # on any other path
_READING = ("GET", "HEAD")
_LOCAL_HOST = re.compile(
    r"(localhost|[\d.]+|\[[\da-f:.]+\])(:\d+)?"
)  # no name that DNS could point elsewhere
_ALWAYS = [
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


def refusal(scope: Scope, status: int, cause: str) -> JSONResponse:
    """The inference protocol has its own word for an error, and its own status for bad input."""
    # A Basic challenge makes a browser ask for a password, which suits /docs and not the console.
    is_bearer = Headers(scope=scope).get("authorization", "").lower().startswith("bearer")
    challenge = {"WWW-Authenticate": f'{"Bearer" if is_bearer else "Basic"} realm="Flowsight"'}
    headers = {401: challenge, 503: {"Retry-After": "1"}}.get(status)
    if scope["path"].startswith("/v2"):
        return JSONResponse({"error": cause}, 400 if status == 422 else status, headers)
    return JSONResponse({"detail": cause}, status, headers)


def is_from_another_site(method: str, headers: Headers, has_token: bool) -> bool:
    """A web page can make a browser call loopback, with cached credentials or through a name that it controls."""
    host, site = headers.get("host", "localhost").lower(), headers.get("sec-fetch-site")
    is_own_origin = headers.get("origin", f"//{host}").endswith(f"//{host}")
    if not has_token and not (_LOCAL_HOST.fullmatch(host) and is_own_origin):
        return True
    if method in _READING or site in ("none", "same-origin"):
        return False
    # Over plain HTTP a browser names no site, but it never sends a bearer header unasked.
    return site is not None or not (
        is_own_origin or headers.get("authorization", "").lower().startswith("bearer")
    )


class Guard:
    """Leaves the caller in ``request.state``. The console's page holds no data, and asks for the token itself."""

    def __init__(self, app: ASGIApp, tokens: Tokens, max_body: int, has_console: bool) -> None:
        self._app, self._tokens, self._max_body, self._has_console = app, tokens, max_body, has_console

    def _objection(self, scope: Scope, headers: Headers, caller: Caller | None) -> tuple[int, str] | None:
        method, path = scope["method"], scope["path"]
        if self._tokens.full and not caller and not (self._has_console and (method, path) == ("GET", "/")):
            return 401, SEND_THE_TOKEN
        if is_from_another_site(method, headers, bool(self._tokens.full)):
            return (
                403,
                "requests from other sites are refused; to be reached by a name other than localhost, set a token",
            )
        if caller and not caller.may_change and method not in _READING and path != SESSION_PATH:
            return 403, READ_ONLY
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in OPEN_PATHS:
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        caller = scope.setdefault("state", {})["caller"] = self._tokens.caller(
            headers.get("authorization", "")
        )
        limit = self._max_body if scope["path"].startswith(BULK_PATHS) else MAX_SMALL_BODY
        declared, received = int(headers.get("content-length", 0)), 0
        too_large = f"the request is over the limit of {f'{limit >> 20} MiB' if limit >> 20 else f'{limit >> 10} KiB'}"

        async def receive_within_limit() -> Message:
            nonlocal received
            if declared <= limit:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= limit:
                    return message
            raise LimitError(too_large)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_ALWAYS]
            await send(message)

        objection = self._objection(scope, headers, caller)
        if not objection and limit == MAX_SMALL_BODY < declared:
            objection = 413, too_large
        answer = refusal(scope, *objection) if objection else self._app
        return await answer(scope, receive_within_limit, send_with_headers)
