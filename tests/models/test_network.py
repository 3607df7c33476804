import json
import shutil

import numpy as np
import pytest
import torch
from torch.nn import functional

from flowsight.capture.errors import ModelError
from flowsight.models.checkpoint import SHIPPED, read_checkpoint
from flowsight.models.network import MultiScaleConvolution
from flowsight.models.runtime import load_model
from flowsight.models.torch_runtime import TorchRuntime, load_network


def frames_of(sizes):
    frames = np.random.default_rng(0).integers(1, 256, (len(sizes), 50, 50), np.uint8)
    frames[np.arange(50) >= np.array(sizes)[:, None]] = 0
    return frames


def test_the_exported_network_equals_the_trained_one(model):
    trained, frames = (
        TorchRuntime(load_network(read_checkpoint(SHIPPED))),
        frames_of([3, 17, 50, 50, 8, 1, 2, 49]),
    )
    for exported, eager in zip(model.runtime.encode(frames), trained.encode(frames), strict=True):
        np.testing.assert_allclose(exported, eager, rtol=1e-4, atol=1e-4)
    nodes = np.stack([trained.encode(frames)[0]] * 3)
    adjacency = np.triu(np.random.default_rng(0).random((3, 8, 8)) < 0.6).astype(np.float32)
    np.testing.assert_allclose(
        model.runtime.classify(nodes, adjacency), trained.classify(nodes, adjacency), rtol=1e-4, atol=1e-4
    )


def test_neither_padding_nor_batching_changes_an_embedding(model):
    frames = frames_of([5, 6, 11])
    together, _ = model.runtime.encode(frames)
    for number, rows in enumerate([6, 6, 12]):
        alone, _ = model.runtime.encode(frames[number : number + 1, :rows].copy())
        np.testing.assert_allclose(alone[0], together[number], rtol=1e-4, atol=1e-4)


def test_the_fused_convolution_equals_the_paper_s_three():
    layer, x = MultiScaleConvolution(), torch.randn(2, 50, 50)
    separate = []
    for scale in layer.scales:
        height = scale.kernel_size[0]
        separate.append(
            functional.max_pool2d(
                scale(functional.pad(x[:, None], (1, 1, height // 2, (height - 1) // 2))), 2
            )
        )
    assert [scale.kernel_size for scale in layer.scales] == [(10, 3), (5, 3), (3, 3)]
    torch.testing.assert_close(layer(x), torch.cat(separate, 1).relu())


def test_the_shipped_checkpoint_is_small_and_names_no_machine():
    files = [path.read_bytes() for path in SHIPPED.rglob("*") if path.is_file()]
    assert sum(map(len, files)) < 5e6
    assert not any(b"site-packages" in content or b"network.py" in content for content in files)


def edit_manifest(**changes):
    def edit(folder):
        (folder / "manifest.json").write_text(
            json.dumps(json.loads((folder / "manifest.json").read_text()) | changes)
        )

    return edit


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "manifest.json").unlink(), "is not a checkpoint"),
        (lambda folder: (folder / "manifest.json").write_text("[1"), "is damaged"),
        (lambda folder: (folder / "encode.onnx").write_text("x"), "encode.onnx does not match its checksum"),
        (edit_manifest(format_version=99), "format version is 99"),
        (edit_manifest(features=["ttl"]), "other features"),
        (edit_manifest(threshold=float("nan")), "not a probability"),
        (edit_manifest(classes=["normal", "flood"]), "does not fit its manifest"),
        (edit_manifest(embedding_width=7), "does not fit its manifest"),
    ],
)
def test_a_bad_checkpoint_is_refused_with_its_cause(tmp_path, damage, cause):
    folder = shutil.copytree(SHIPPED, tmp_path / "model")
    damage(folder)
    with pytest.raises(ModelError, match=cause):
        load_model(folder)
