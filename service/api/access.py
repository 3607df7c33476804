"""Who is calling, and whether they may change anything."""

import base64
import hmac
import os
import secrets
import time
from pathlib import Path
from typing import NamedTuple

from flowsight.capture.errors import FlowsightError

SESSION_SECONDS = 12 * 3600
TOKEN_FILE = "token"
MAX_NAME = 60


class Caller(NamedTuple):
    name: str  # as they gave it: a token is shared, so nothing proves it
    may_change: bool
    token: str | None  # None for a session, which cannot be used to start another


def local_token(state: Path) -> str:
    """For changes to a server that has no token set. Only who can read the state folder knows it."""
    path = state / TOKEN_FILE
    try:
        with os.fdopen(os.open(path, os.O_CREAT | os.O_RDWR, 0o600), "r+") as file:
            if not (token := file.read().strip()):
                file.write((token := secrets.token_urlsafe(24)) + "\n")
    except OSError as error:
        raise FlowsightError(f"cannot keep a token in {path}: {error.strerror}") from error
    return token


def _signed(token: str, claim: bytes) -> bytes:
    return claim + b"." + hmac.new(token.encode(), b"session " + claim, "sha256").hexdigest().encode()


def start_session(token: str, name: str) -> str:
    """Stands for the token for some hours, so that a browser need not keep that. A new token ends it."""
    return _signed(token, f"{int(time.time()) + SESSION_SECONDS}.{name.encode().hex()}".encode()).decode()


def _offered(authorization: str) -> tuple[bytes, bytes]:
    """A name and a secret, from a bearer header or a Basic one."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return b"", value.strip().encode("latin-1")
    try:
        name, _, secret = base64.b64decode(value if scheme.lower() == "basic" else "").partition(b":")
    except ValueError:
        return b"", b""
    return name, secret


class Tokens(NamedTuple):
    full: str | None = None  # when set, it guards everything
    read: str | None = None
    local: str | None = None

    def caller(self, authorization: str) -> Caller | None:
        name, secret = _offered(authorization)
        for token, may_change in ((self.full or self.local, True), (self.read, False)):
            if not token or not secret:
                continue
            if hmac.compare_digest(secret, token.encode()):
                return Caller(name.decode(errors="replace")[:MAX_NAME], may_change, token)
            if hmac.compare_digest(secret, _signed(token, secret.rpartition(b".")[0])):
                expires, signed_name, _ = secret.decode().split(".")
                if int(expires) > time.time():
                    return Caller(bytes.fromhex(signed_name).decode(), may_change, None)
        return None
