"""Chooses where a checkpoint runs, and proves it there before it serves."""

import functools
import importlib.util
import io
from pathlib import Path

import numpy as np

from flowsight.capture.errors import FlowsightError, ModelError
from flowsight.capture.meter import Meter
from flowsight.capture.sources import Captures
from flowsight.models.frames import Painted, paint
from flowsight.models.kinds import Kind
from flowsight.models.runtime import Model, load_model
from flowsight.models.scoring import kind_bits, score_alone
from flowsight.models.windows import frames_of
from flowsight.service.demo import demo_capture
from flowsight.service.lifecycle import log

TOLERANCE = 0.001  # in a frame's probability


@functools.cache
def trial_frames() -> Painted:
    """The demo's frames: attacks, and normal traffic of all sizes."""
    [frames] = frames_of(Meter("live").flows(Captures([io.BytesIO(demo_capture())])))
    return paint(frames, kind_bits(list(Kind)))


def verdicts_hold(candidate: Model, reference: Model) -> bool:
    frames = trial_frames()
    (ours, our_kinds), (theirs, their_kinds) = (
        score_alone(each, frames.pixels, frames.kinds) for each in (candidate, reference)
    )
    attacks = theirs >= reference.threshold
    same_verdicts = np.array_equal(ours >= reference.threshold, attacks) and np.array_equal(
        our_kinds[attacks], their_kinds[attacks]
    )
    return same_verdicts and bool(np.abs(ours - theirs).max() <= TOLERANCE)


def choose_device(asked: str) -> str:
    if asked == "cpu":
        return asked
    problem = "PyTorch and PyTorch Geometric are not installed; install Flowsight with its 'torch' extra"
    if importlib.util.find_spec("torch") and importlib.util.find_spec("torch_geometric"):
        import torch

        if torch.cuda.is_available():
            return "cuda"
        problem = "PyTorch sees no GPU"
    if asked == "cuda":
        raise FlowsightError(f"cannot use CUDA: {problem}")
    return "cpu"


def load_on(device: str, folder: Path | None) -> Model:
    """Raises ModelError for a checkpoint that does not work there."""
    reference = load_model(folder)
    score_alone(reference, trial_frames().pixels, trial_frames().kinds)
    if device == "cpu":
        return reference
    from flowsight.models.graph_runtime import GraphRuntime

    for half in (True, False):
        try:
            model = load_model(folder, functools.partial(GraphRuntime, device=device, half=half))
        except RuntimeError as error:
            raise ModelError(
                f"cannot run the checkpoint on the GPU ({error}); --device cpu avoids it"
            ) from error
        if verdicts_hold(model, reference):
            log.info("%s runs on the GPU with %d-bit convolutions", model.hash, 16 if half else 32)
            return model
    raise ModelError("the GPU's verdicts differ from the CPU's for this checkpoint; --device cpu avoids it")
