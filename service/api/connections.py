"""Limits on connections. They hold before the token is checked, so anyone who reaches the port meets them."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from flowsight.service.metrics import Metrics

MAX_CONNECTIONS = 2048
MAX_HEAD = 1 << 16  # bytes of a request's line and headers
PATIENCE_SECONDS = 30  # for a whole head, and then between two parts of a body


class Connection(HttpToolsProtocol):
    """When there are too many, the one that has owed data for longest goes, so idle ones lock nobody out."""

    def __init__(self, metrics: Metrics, owing: dict["Connection", float], **settings: Any) -> None:
        super().__init__(**settings)
        self._metrics, self._owing = metrics, owing  # since when, the longest first
        self._head: int | None = 0  # bytes so far; None within a body

    def _expect(self) -> None:
        self._owing.pop(self, None)
        self._owing[self] = self.loop.time()

    def _drop(self, reason: str) -> None:
        self._metrics.add("dropped_connections_total", 1, reason)
        self._owing.pop(self, None)
        self.connections.discard(self)
        self.transport.abort()

    def _watch(self) -> None:
        if self.loop.time() - self._owing.get(self, float("inf")) > PATIENCE_SECONDS:
            self._drop("too_slow")
        else:
            self._timer = self.loop.call_later(PATIENCE_SECONDS / 6, self._watch)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect()
        self._watch()
        if len(self.connections) > MAX_CONNECTIONS:
            next(iter(self._owing))._drop("too_many")

    def connection_lost(self, exc: Exception | None) -> None:
        self._owing.pop(self, None)
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: Any) -> None:
        if self._head is not None:
            self._head += len(data)
        super().data_received(data)
        if (self._head or 0) > MAX_HEAD:
            self._drop("head_too_large")

    def on_headers_complete(self) -> None:
        self._head = None
        self._expect()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if not self.cycle.response_complete:  # one that was refused earns no more time
            self._expect()
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head = 0
        if not self.cycle.response_complete:
            self._owing.pop(self, None)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline and not self.transport.is_closing():
            self._expect()
        super().on_response_complete()
