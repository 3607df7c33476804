import asyncio
import dataclasses
import functools
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import numpy as np
import pytest
import torch
import tritonclient.http as triton
from hypothesis import given
from hypothesis import strategies as st
from services import Services, until
from support import captures_of, run

from flowsight.capture.errors import BusyError, InputError
from flowsight.models.checkpoint import SHIPPED, read_checkpoint
from flowsight.models.graph_runtime import GraphRuntime
from flowsight.models.kinds import Kind
from flowsight.models.runtime import load_model
from flowsight.models.scoring import score_alone
from flowsight.service.inference.batcher import Batcher
from flowsight.service.inference.client import InferenceClient
from flowsight.service.inference.devices import load_on, trial_frames, verdicts_hold
from flowsight.service.inference.protocol import Tensor, read_message
from flowsight.service.library import read_frames
from flowsight.service.metrics import Metrics
from flowsight.service.pipeline import Analysis
from flowsight.service.scanning import scan_captures

TOKEN = "t0ken"
BEARER = MappingProxyType({"Authorization": f"Bearer {TOKEN}"})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("inference")) as services:
        yield services.flowsight("inference", FLOWSIGHT_TOKEN=TOKEN).ready("/v2/health/ready")


def incidents(model, capture):
    return scan_captures(captures_of(capture), Analysis(model)).incidents


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient_scores_frames(server, model, demo_file, binary):
    client = triton.InferenceServerClient(f"127.0.0.1:{server.port}")
    assert (
        client.is_server_live()
        and client.is_server_ready()
        and client.is_model_ready("mc-gcn", headers=dict(BEARER))
    )
    assert client.get_model_metadata("mc-gcn", headers=dict(BEARER))["inputs"][0] == {
        "name": "frames",
        "datatype": "UINT8",
        "shape": [-1, 50, 50],
    }

    frames = read_frames(demo_file)
    inputs = [
        triton.InferInput("frames", frames.frames.shape, "UINT8"),
        triton.InferInput("open_kinds", frames.open_kinds.shape, "UINT16"),
    ]
    inputs[0].set_data_from_numpy(frames.frames, binary)
    inputs[1].set_data_from_numpy(frames.open_kinds, binary)
    outputs = (
        None
        if binary
        else [triton.InferRequestedOutput(name, binary_data=False) for name in ("probability", "kind")]
    )
    result = client.infer("mc-gcn", inputs, model.hash, outputs, request_id="7", headers=dict(BEARER))

    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("7", model.hash)
    np.testing.assert_allclose(
        result.as_numpy("probability"), score_alone(model, frames.frames, frames.open_kinds)[0], atol=2e-4
    )
    attacks = result.as_numpy("probability") >= model.threshold
    assert ("192.168.1.66", Kind.PORT_SCAN) in zip(
        np.array(frames.hosts)[attacks], result.as_numpy("kind")[attacks], strict=True
    )


def test_remote_scoring_gives_the_same_incidents(server, model, demo):
    assert incidents(InferenceClient(server.url, TOKEN).current_model(), demo) == incidents(model, demo)


def graph(**changes):
    nodes = {"name": "nodes", "datatype": "FP32", "shape": [1, 8, 32], "data": [[[0.5] * 32] * 8]} | changes
    return {
        "inputs": [nodes, {"name": "adjacency", "datatype": "FP32", "shape": [1, 8, 8], "data": [1] * 64}]
    }


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("classify", graph(shape=[1, 4, 64]), 400, "shape [-1, 8, 32]"),
        ("classify", graph(datatype="FP64"), 400, "must be FP32"),
        ("classify", graph(data=[1]), 400, "256 finite numbers"),
        ("classify", graph(data=[float("nan")] * 256), 400, "256 finite numbers"),
        ("classify", graph(data=[3e38] * 256), 400, "overflow"),
        ("classify", graph(shape=[10**9, 8, 32]), 413, "at most 4096"),
        ("classify", graph() | {"outputs": [{"name": "x"}]}, 400, "logits"),
        ("classify", {"inputs": graph()["inputs"][:1]}, 400, "lacks 'adjacency'"),
        (
            "encode",
            {"inputs": [{"name": "frames", "datatype": "UINT8", "shape": [1, 50, 50], "data": [256] * 2500}]},
            400,
            "fit UINT8",
        ),
        ("classify/versions/0", graph(), 404, "not served"),
        ("other", graph(), 404, "no such model"),
    ],
)
def test_errors_follow_the_protocol(server, path, body, status, cause):
    response = server.http.post(f"/v2/models/{path}/infer", content=json.dumps(body), headers=BEARER)
    assert response.status_code == status and cause in response.json()["error"]


def test_nested_data_is_taken_and_the_token_is_needed(server):
    assert server.http.post("/v2/models/classify/infer", json=graph(), headers=BEARER).json()["outputs"][0][
        "shape"
    ] == [1, 10]
    assert "token" in server.http.post("/v2/models/classify/infer", json=graph()).json()["error"]


JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["x", "FP32"]),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=5,
)


@given(
    st.dictionaries(
        st.sampled_from(["name", "datatype", "shape", "data", "parameters"]),
        JSON | st.fixed_dictionaries({"binary_data_size": JSON}),
        max_size=2,
    )
)
def test_any_message_is_read_rightly_or_refused(changes):
    text = json.dumps(
        {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]} | changes]}
    ).encode()
    try:
        _, [array] = read_message(text + bytes(8), str(len(text)), "inputs", [Tensor("x", "FP32", (2,))])
    except InputError:
        return
    assert array.shape[1:] == (2,) and np.isfinite(array).all()


def test_requests_that_queue_are_run_as_one_batch_and_too_many_are_refused():
    sizes, gate = [], threading.Event()

    def double(values):
        sizes.append(len(values))
        gate.wait(10)
        return [2 * values]

    async def main():
        batcher = Batcher(Metrics("inference"), max_waiting=10)
        first = asyncio.create_task(batcher.run(double, [np.array([0])]))
        await asyncio.to_thread(until, lambda: sizes)
        rest = [asyncio.create_task(batcher.run(double, [np.array([number])])) for number in range(1, 11)]
        await asyncio.sleep(0)
        gate.set()
        return await asyncio.gather(first, *rest, return_exceptions=True)

    *answers, refused = asyncio.run(main())
    assert ([answer[0].item() for answer in answers], sizes) == ([*range(0, 20, 2)], [1, 9])
    assert isinstance(refused, BusyError)


def test_a_new_checkpoint_loads_without_dropping_a_request_and_a_bad_one_is_refused(services, model):
    folder = shutil.copytree(SHIPPED, services.folder / "model")
    server, store, stop = (
        services.flowsight("inference", "--model", folder).ready(),
        services.redis(),
        threading.Event(),
    )
    worker = services.flowsight("worker", "--redis", store.url, "--inference", server.url).ready()

    def keep_asking():
        client, seen, frames = InferenceClient(server.url, None), [], trial_frames()
        while not stop.is_set():
            current = client.current_model()
            score_alone(current, frames.pixels[:4], frames.kinds[:4])
            seen.append(current.hash)
        return list(dict.fromkeys(seen))

    with ThreadPoolExecutor(2) as pool:
        try:
            clients = [pool.submit(keep_asking) for _ in range(2)]
            (folder / "encode.onnx").write_text("junk")
            until(lambda: server.metric("model_refused"))
            shutil.copy(SHIPPED / "encode.onnx", folder)
            dataclasses.replace(read_checkpoint(SHIPPED).manifest, threshold=0.75).write(folder)
            until(lambda: worker.metric("model_info", hash=load_model(folder).hash))
        finally:
            stop.set()
    assert [client.result() for client in clients] == [[model.hash, load_model(folder).hash]] * 2
    assert server.metric("inference_requests_total") == server.metric(
        "inference_requests_total", outcome="scored"
    )
    assert server.metric("model_refused") == 0 and "encode.onnx does not match its checksum" in server.log


def test_the_gpu_runtime_s_padding_and_buffers_give_the_same_results_on_a_cpu(model, demo):
    padded = load_model(None, functools.partial(GraphRuntime, device="cpu"))
    assert verdicts_hold(padded, model)
    frames = np.resize(trial_frames().pixels, (1030, 50, 50))
    for count in (1030, 1, 17):
        np.testing.assert_allclose(
            padded.runtime.encode(frames[:count])[0], model.runtime.encode(frames[:count])[0], atol=1e-3
        )


def test_a_runtime_whose_verdicts_drift_is_not_accepted(model):
    class Drifting:
        encode = model.runtime.encode

        def classify(self, *graph):
            return model.runtime.classify(*graph) * 0.98

    assert not verdicts_hold(dataclasses.replace(model, runtime=Drifting()), model)


def test_cuda_without_a_gpu_is_refused_in_one_line(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (
        run("inference", "--device", "cuda", "--listen", "127.0.0.1:0").stderr
        == "Error: cannot use CUDA: PyTorch sees no GPU\n"
    )


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_verdicts_equal_the_cpu_s(model, demo):
    on_gpu, on_cpu = incidents(load_on("cuda", None), demo), incidents(model, demo)
    assert {each.id: each.confidence for each in on_gpu} == pytest.approx(
        {each.id: each.confidence for each in on_cpu}, abs=1e-3
    )
