"""The console's page, signing in to it, and ``GET /v1/status``."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Body, FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException

from flowsight.service.api.access import MAX_NAME, Caller, Tokens, start_session
from flowsight.service.api.base import problems
from flowsight.service.api.guard import SEND_THE_TOKEN, SESSION_PATH
from flowsight.service.console.page import console_page
from flowsight.service.incidents.records import Documented
from flowsight.service.live.site import Site, SiteStatus


@dataclass(frozen=True)
class Session(Documented):
    signed_in: bool
    name: str
    may_change: bool
    """It is not the read-only token."""


@dataclass(frozen=True)
class NewSession(Session):
    credential: str
    """Send it in place of the token, for up to 12 hours."""


def add_console_routes(app: FastAPI, tokens: Tokens, site: Site) -> None:
    page = console_page()
    headers = {
        "Content-Security-Policy": f"{page.policy}; frame-ancestors 'none'",
        "Referrer-Policy": "no-referrer",
    }

    @app.get("/", include_in_schema=False)
    async def console(request: Request) -> Response:
        if tokens.full and not request.state.caller:
            return HTMLResponse(page.html, 401, headers | {"WWW-Authenticate": 'Bearer realm="Flowsight"'})
        return HTMLResponse(page.html, 200, headers)

    @app.get(SESSION_PATH, responses=problems({}))
    async def session(request: Request) -> Session:
        """Who the server takes the caller for."""
        caller: Caller | None = request.state.caller
        return Session(True, caller.name, caller.may_change) if caller else Session(False, "", False)

    @app.post(SESSION_PATH, responses=problems({}))
    async def sign_in(
        request: Request,
        name: Annotated[str, Body(embed=True, max_length=MAX_NAME, description="For the audit trail")] = "",
    ) -> NewSession:
        """Exchanges a token for a credential that expires."""
        caller: Caller | None = request.state.caller
        if not caller or not caller.token:
            raise HTTPException(401, SEND_THE_TOKEN)
        return NewSession(True, name, caller.may_change, start_session(caller.token, name))

    @app.get("/v1/status", responses=problems({}))
    def status() -> SiteStatus:
        """Sensors, traffic, drift, and whatever is not working."""
        return site.status()
