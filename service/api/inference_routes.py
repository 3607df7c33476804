"""The Open Inference Protocol, under /v2."""

from collections.abc import Callable
from typing import Any

import numpy as np
from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from flowsight.capture.errors import InputError, LimitError
from flowsight.models.features import FEATURE_VERSION
from flowsight.service.api.base import counting
from flowsight.service.inference.batcher import Batcher
from flowsight.service.inference.functions import Version
from flowsight.service.inference.protocol import LENGTH_HEADER, read_message, write_message
from flowsight.service.inference.versions import Versions
from flowsight.service.metrics import Metrics

MAX_BODY = 32 << 20  # three times the largest binary request
_MODEL_PATHS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            raise LimitError(f"an inference request is limited to {MAX_BODY >> 20} MiB")
    return bytes(body)


def _wanted(header: dict[str, Any], names: list[str]) -> dict[str, bool]:
    """The outputs asked for, and whether each should be binary."""
    try:
        default = (header.get("parameters") or {}).get("binary_data_output", False)
        asked = header.get("outputs") or [{"name": name} for name in names]
        wanted = {
            each["name"]: bool((each.get("parameters") or {}).get("binary_data", default)) for each in asked
        }
        if wanted.keys() <= set(names):
            return wanted
    except (AttributeError, KeyError, TypeError):
        pass
    raise InputError(f"the outputs that can be asked for are {', '.join(names)}")


def add_inference_routes(
    app: FastAPI, versions: Versions, is_ready: Callable[[], bool], metrics: Metrics
) -> None:
    batcher = Batcher(metrics)

    def named(request: Request) -> tuple[str, Version]:
        name, hash_ = request.path_params["name"], request.path_params.get("version")
        version = versions.all.get(hash_) if hash_ else versions.current
        if version is None:
            raise HTTPException(
                404, f"that version is not served; the current one is {versions.current.model.hash}"
            )
        if name not in version.functions:
            raise HTTPException(404, f"there is no such model; the models are {', '.join(version.functions)}")
        return name, version

    @app.get("/v2")
    async def server_metadata() -> dict[str, Any]:
        """The Open Inference Protocol starts here. Its model routes are under /v2/models/{name}."""
        return {"name": "flowsight", "version": app.version, "extensions": ["binary_tensor_data"]}

    @app.get("/v2/health/live")
    async def live() -> dict[str, bool]:
        return {"live": True}

    @app.get("/v2/health/ready")
    async def ready(response: Response) -> dict[str, bool]:
        response.status_code = 200 if is_ready() else 503
        return {"ready": response.status_code == 200}

    async def model_metadata(request: Request) -> dict[str, Any]:
        name, version = named(request)
        model, (inputs, outputs) = version.model, version.signatures[name]
        return {
            "name": name,
            "versions": list(versions.all),
            "platform": "flowsight_mc_gcn",
            "inputs": [tensor.metadata() for tensor in inputs],
            "outputs": [tensor.metadata() for tensor in outputs],
            "parameters": {
                "hash": model.hash,
                "kinds": ",".join(kind.label for kind in model.kinds),
                "threshold": model.threshold,
                "embedding_width": model.embedding_width,
                "feature_version": FEATURE_VERSION,
            },
        }

    async def model_ready(request: Request) -> dict[str, Any]:
        return {"name": named(request)[0], "ready": True}

    async def infer(request: Request) -> Response:
        with counting(metrics, "inference_requests_total"):
            name, version = named(request)
            inputs, outputs = version.signatures[name]
            header, arrays = read_message(
                await _body(request), request.headers.get(LENGTH_HEADER), "inputs", inputs
            )
            names = [tensor.name for tensor in outputs]
            wanted = _wanted(header, names)
            results = dict(zip(names, await batcher.run(version.functions[name], arrays), strict=True))
            if not all(np.isfinite(result).all() for result in results.values()):
                raise InputError("these inputs overflow the network")
        answer = {"model_name": name, "model_version": version.model.hash} | (
            {"id": header["id"]} if "id" in header else {}
        )
        binary = [output for output, is_binary in wanted.items() if is_binary]
        body, headers = write_message(
            answer, "outputs", {output: results[output] for output in wanted}, binary
        )
        return Response(body, headers=headers)

    for path in _MODEL_PATHS:
        app.add_api_route(path, model_metadata, include_in_schema=False)
        app.add_api_route(f"{path}/ready", model_ready, include_in_schema=False)
        app.add_route(f"{path}/infer", infer, ["POST"])
