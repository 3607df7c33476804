"""The console as one HTML page. With a dossier in it, that page is a report which needs no server."""

import base64
import hashlib
import html
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic_core import to_json

from flowsight.models.features import FEATURES
from flowsight.service.console.dossier import Dossier
from flowsight.service.incidents.catalogue import CATALOGUE

_STATIC = Path(__file__).with_name("static")
# They share one scope, and the last one starts the page.
_SCRIPTS = (
    *("dom", "format", "sources", "regions", "charts", "frame", "graph", "dialogs", "triage"),
    *("overview", "incidents", "incident", "hosts", "allowlist", "audit", "files", "keys", "app"),
)


class Page(NamedTuple):
    html: str
    policy: str  # its content security policy, which a server also sends as a header


def _source(code: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"


def console_page(dossier: Dossier | None = None, inputs: Sequence[str] = ()) -> Page:
    script = "\n".join((_STATIC / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    style = (_STATIC / "console.css").read_text("utf-8")
    policy = (
        f"default-src 'none'; script-src {_source(script)}; style-src {_source(style)}; img-src data:;"
        f" connect-src '{'none' if dossier else 'self'}'; base-uri 'none'; form-action 'none';"
        " require-trusted-types-for 'script'; trusted-types 'none'"
    )
    titles = {kind.label: entry.title for kind, entry in CATALOGUE.items()}
    given = {"titles": titles, "features": FEATURES, "dossier": dossier, "inputs": inputs}
    data = to_json(given).decode().replace("<", "\\u003c")  # so no text can end its element
    template = (_STATIC / "console.html").read_text("utf-8")
    return Page(template.format(policy=html.escape(policy), style=style, script=script, data=data), policy)
