"""A worker's runtime when the network runs in an inference server."""

import http.client
import json
import time
from typing import Any
from urllib.parse import urlsplit

from flowsight.capture.errors import FlowsightError, InputError, ModelError
from flowsight.capture.jit import Array
from flowsight.models.features import FEATURE_VERSION
from flowsight.models.kinds import KINDS
from flowsight.models.runtime import Model
from flowsight.service.inference.functions import signatures
from flowsight.service.inference.protocol import LENGTH_HEADER, read_message, write_message

TIMEOUT_SECONDS = 3  # shorter than a lease
BUSY_PAUSES = (0.02, 0.1, 0.5, 0)


class InferenceError(FlowsightError):
    """The server cannot score now. Nothing is lost by trying again."""


class InferenceClient:
    def __init__(self, url: str, token: str | None) -> None:
        try:
            parts = urlsplit(url if "//" in url else f"http://{url}")
            kind = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}[parts.scheme]
            self._connection: http.client.HTTPConnection = kind(
                parts.hostname or "", parts.port, timeout=TIMEOUT_SECONDS
            )
        except (KeyError, ValueError) as error:
            raise FlowsightError("--inference must be http://HOST:PORT or https://HOST:PORT") from error
        self._base, token = f"{parts.path.rstrip('/')}/v2/models", parts.password or token
        self._headers = {"Authorization": f"Bearer {token}".encode()} if token else {}

    def request(
        self, path: str, body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> tuple[bytes, str | None]:
        """Scoring has no effects, so a refusal for load or a connection that went stale is tried again."""
        place = f"{self._connection.host}:{self._connection.port}"
        for pause in BUSY_PAUSES:
            try:
                self._connection.request(
                    "POST" if body else "GET", self._base + path, body, {**self._headers, **(headers or {})}
                )
                response = self._connection.getresponse()
                content = response.read()
            except (OSError, http.client.HTTPException) as error:
                self._connection.close()
                if pause != BUSY_PAUSES[0] or isinstance(error, TimeoutError):
                    raise InferenceError(f"{place}: {error}") from error
                continue
            if response.status == 200:
                return content, response.getheader(LENGTH_HEADER)
            if response.status == 401:
                raise FlowsightError(f"the inference server at {place} needs its token; set FLOWSIGHT_TOKEN")
            if response.status != 503:
                break
            time.sleep(pause)
        raise InferenceError(f"{place} answered {response.status}: {content[:200]!r}")

    def current_model(self) -> Model:
        content, _ = self.request("/encode")
        try:
            about = json.loads(content)["parameters"]
            if about["feature_version"] != FEATURE_VERSION:
                raise ValueError("it was trained on other features than this release computes")
            kinds = [KINDS[label] for label in about["kinds"].split(",")]
            runtime = _RemoteRuntime(self, about["hash"], about["embedding_width"], len(kinds) + 1)
            model = Model(runtime, kinds, 1, about["embedding_width"], about["hash"])
            return model.at(float(about["threshold"]))  # under NaN nothing would be a finding
        except (ValueError, KeyError, TypeError, AttributeError, ModelError) as error:
            raise InferenceError(f"the server's model cannot be used: {error}") from error


class _RemoteRuntime:
    def __init__(self, client: InferenceClient, hash_: str, width: int, classes: int) -> None:
        self._client, self._hash, self._signatures = client, hash_, signatures(width, classes)

    def _infer(self, name: str, *arrays: Array) -> list[Any]:
        inputs, outputs = self._signatures[name]
        tensors = {tensor.name: array for tensor, array in zip(inputs, arrays, strict=True)}
        message = write_message({"parameters": {"binary_data_output": True}}, "inputs", tensors, tensors)
        try:
            answer = self._client.request(f"/{name}/versions/{self._hash}/infer", *message)
            _, results = read_message(*answer, "outputs", outputs)
            if len(results[0]) != len(arrays[0]):
                raise InputError(f"there are {len(results[0])} results for {len(arrays[0])} inputs")
            return results
        except InputError as error:
            raise InferenceError(f"in the server's answer, {error}") from error

    def encode(self, frames: Array) -> tuple[Array, Array]:
        embeddings, flow_logits = self._infer("encode", frames)
        return embeddings, flow_logits

    def classify(self, embeddings: Array, adjacency: Array) -> Array:
        return self._infer("classify", embeddings, adjacency)[0]
