"""Opens a server's port, under the token rule, and serves on it."""

import functools
import importlib
import ipaddress
import socket
import sys
import threading
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.types import ASGIApp

from flowsight.capture.errors import FlowsightError
from flowsight.service.api.connections import MAX_CONNECTIONS, Connection
from flowsight.service.lifecycle import log
from flowsight.service.metrics import Metrics

_IMPORTED_LATE = ("anyio._backends._asyncio", "encodings.idna", "fastapi.openapi.utils")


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


def url_of(port: socket.socket) -> str:
    """Where a browser finds it, as far as the server can tell."""
    host, number = port.getsockname()[:2]
    host = socket.gethostname() if ipaddress.ip_address(host).is_unspecified else host
    return f"http://{f'[{host}]' if ':' in host else host}:{number}"


def _allow_open_files(count: int) -> None:
    """The usual limit of 1,024 would let connections take the descriptors that the outputs need."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count if hard < 0 else min(count, hard)), hard))


class Server:
    """Making one imports all that serving needs, which may be out of reach once root is dropped."""

    def __init__(self, app: ASGIApp, port: socket.socket, metrics: Metrics) -> None:
        for module in _IMPORTED_LATE:
            importlib.import_module(module)
        _allow_open_files(2 * MAX_CONNECTIONS)
        connection: Any = functools.partial(Connection, metrics, {})
        config = uvicorn.Config(
            app,
            http=connection,
            log_level="warning",
            access_log=False,
            ws="none",
            lifespan="off",
            timeout_graceful_shutdown=5,
        )
        config.load()
        config.get_loop_factory()
        self._server, self._port = uvicorn.Server(config), port

    def run(self, done: threading.Event) -> None:
        def stop_when_done() -> None:
            done.wait()
            self._server.should_exit = True

        threading.Thread(target=stop_when_done, daemon=True).start()
        log.info("listening on %s", url_of(self._port))
        self._server.run([self._port])
