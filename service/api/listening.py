"""Opens a server's port, under the token rule, and serves on it."""

import ipaddress
import socket
from urllib.parse import urlsplit

import click
import uvicorn
from starlette.types import ASGIApp

from flowsight.capture.errors import FlowsightError


def listen(address: str, token: str | None) -> socket.socket:
    """Binds ``HOST:PORT``. Anything but loopback needs a token."""
    try:
        parts = urlsplit(f"//{address}")
        if parts.port is None:
            raise ValueError("the port is missing")
        family, _, _, _, place = socket.getaddrinfo(
            parts.hostname or "0.0.0.0", parts.port, type=socket.SOCK_STREAM
        )[0]
        if not token and not ipaddress.ip_address(place[0]).is_loopback:
            raise FlowsightError(
                f"{address} can be reached from other machines; set FLOWSIGHT_TOKEN to listen there"
            )
        server = socket.create_server(place, family=family, backlog=2048)
    except ValueError as error:
        raise FlowsightError(f"{address!r} is not HOST:PORT: {error}") from error
    except OSError as error:
        raise FlowsightError(f"cannot listen on {address}: {error.strerror}") from error
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server


def serve(app: ASGIApp, server: socket.socket) -> None:
    host, port = server.getsockname()[:2]
    click.echo(f"Listening on http://{f'[{host}]' if ':' in host else host}:{port}", err=True)
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=10
    )
    uvicorn.Server(config).run([server])
