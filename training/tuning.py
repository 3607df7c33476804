"""Teaches a network that some frames are normal, while it rehearses what it says of everything else.

Only the layers after pooling learn. So each flow's score stays as it is, a frame is pooled once, and a step is cheap.
"""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from flowsight.capture.jit import Array
from flowsight.models.graphs import NODES
from flowsight.models.kinds import Kind
from flowsight.models.network import MCGCN, WIDTH
from flowsight.models.runtime import encode_by_size
from flowsight.service.incidents.exhibits import Exhibit
from flowsight.training.fitting import class_mask
from flowsight.training.likenesses import is_bare, likenesses, strangers
from flowsight.training.parallel import progress
from flowsight.training.rehearsal import Linked

STEPS, RATE = 1200, 0.003
FALSE_BATCH, KNOWN_BATCH, FALSE_WEIGHT = 64, 256, 0.3
MARGIN = 1.0  # log odds by which a false frame should be quiet; more would only cost attacks
FLOOR = -3.0  # log odds under which a change does not matter
LIKENESSES, FEWEST_LIKENESSES = 3000, 16  # in all, and of one alarm
REHEARSAL_REACH = 4  # covers attacks that the simulations' settings miss
# Bare probes differ from an attack by their timing alone, which an attacker chooses. Calling them normal at any
# pace makes the check for forgetting see that.
BARE_REACH = 5
REVIEW_STEPS = 100
_POOLED = 3 * WIDTH  # the texture and the flows' means; the profile's input follows them


class _Lesson(NamedTuple):
    pooled: Tensor
    is_open: Tensor  # [frame, kind]
    graphs: Tensor
    adjacency: Tensor


@torch.no_grad()
def pool(network: MCGCN, pixels: Array) -> Array:
    """``[frame, feature]``: what the encoder's last two layers are given."""
    encoder, given = network.encoder, list[Tensor]()

    def encode(frames: Array) -> tuple[Array, Array]:
        flow_logits = encoder(torch.from_numpy(frames))[1]
        return torch.cat([given.pop()[:, :_POOLED], given.pop()], 1).numpy(), flow_logits.numpy()

    def keep(_: object, inputs: tuple[Tensor, ...]) -> None:
        given.append(inputs[0])

    with encoder.profile.register_forward_pre_hook(keep), encoder.embed.register_forward_pre_hook(keep):
        return encode_by_size(encode, pixels, _POOLED + encoder.profile.in_features)[0]


def _lesson(network: MCGCN, kinds: Sequence[Kind], frames: Linked) -> _Lesson:
    is_open = class_mask(frames.open_kinds, np.array(kinds), np.ones(len(frames.graphs)))[:, 1:]
    return _Lesson(*map(torch.from_numpy, (pool(network, frames.pixels), is_open, *frames[2:])))


def _judge(network: MCGCN, lesson: _Lesson, frames: Array | slice = slice(None)) -> tuple[Tensor, Tensor]:
    """Embeddings, and each kind's log odds against normal."""
    pooled, adjacency = lesson.pooled[lesson.graphs[frames]], lesson.adjacency[frames].float()
    profile = network.encoder.profile(pooled[..., _POOLED:]).relu()
    nodes = network.encoder.embed(torch.cat([pooled[..., :_POOLED], profile], -1)).relu()
    logits = network.classifier(nodes * adjacency.diagonal(0, 1, 2).unsqueeze(2), adjacency)
    return nodes[:, 0], (logits[:, 1:] - logits[:, :1]).masked_fill(~lesson.is_open[frames], -1e4)


def _sightings(alarm: Sequence[Exhibit], count: int, random: Generator) -> Linked:
    """An alarm's frames and their likenesses. A verdict keeps no graphs, so each follows up to seven of the others."""
    exhibits, exact = [alarm[at % len(alarm)] for at in range(count)], max(count // 8, len(alarm))
    pixels = np.stack([each.pixels for each in exhibits])
    reach = np.resize([BARE_REACH if is_bare(each) else 1 for each in alarm], count)
    pixels[exact:] = likenesses(pixels[exact:], reach[exact:], random)
    graphs = np.column_stack([np.arange(count), random.integers(count, size=(count, NODES - 1))])
    is_used = np.arange(NODES) <= random.choice([0, 1, 3, NODES - 1], (count, 1))
    open_kinds = np.array([each.open_kinds for each in exhibits], np.uint16)
    return Linked(pixels, open_kinds, graphs, np.triu(is_used[:, :, None] & is_used[:, None]))


def _material(
    alarms: Sequence[Sequence[Exhibit]], rehearsal: Linked, random: Generator
) -> tuple[Linked, Linked]:
    """What is to become normal, and what is to stay as it is."""
    count = max(LIKENESSES // len(alarms), FEWEST_LIKENESSES)
    false = [_sightings(alarm, count, random) for alarm in alarms]
    known = [rehearsal, rehearsal._replace(pixels=likenesses(rehearsal.pixels, REHEARSAL_REACH, random))]
    known += [
        frames._replace(pixels=strangers(frames.pixels, random))
        for alarm, frames in zip(alarms, false, strict=True)
        if not any(map(is_bare, alarm))
    ]
    return Linked.joined(false), Linked.joined(known)


def tune(
    teacher: MCGCN,
    kinds: Sequence[Kind],
    alarms: Sequence[Sequence[Exhibit]],
    quiet: float,
    rehearsal: Linked,
    random: Generator,
) -> MCGCN:
    """A copy that scores the alarms under ``quiet``, even at the cost of attacks: to judge that is the caller's job."""
    false, known = (_lesson(teacher, kinds, each) for each in _material(alarms, rehearsal, random))
    with torch.no_grad():
        embeddings, odds = _judge(teacher, known)
    student, target = copy.deepcopy(teacher).requires_grad_(False), math.log(quiet / (1 - quiet)) - MARGIN
    layers = torch.nn.ModuleList([student.encoder.profile, student.encoder.embed, student.classifier.own])
    optimiser = torch.optim.Adam(layers.requires_grad_().parameters(), RATE, fused=True)
    rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, total_steps=STEPS, pct_start=0.15)

    def excess(frames: Array | slice) -> Tensor:
        return (_judge(student, false, frames)[1].logsumexp(1) - target).relu()

    for step in progress(range(STEPS), "Fine-tuning"):
        if step % REVIEW_STEPS == 0:  # so that a rare alarm is not lost among many of another sort
            with torch.no_grad():
                need = excess(slice(None)).reshape(len(alarms), -1).mean(1).double().numpy() + 1e-9
            chances = np.repeat(need + need.mean(), len(false.graphs) // len(alarms))
        frames = random.integers(len(known.graphs), size=KNOWN_BATCH)
        embedded, said = _judge(student, known, frames)
        changes = functional.smooth_l1_loss(
            said.clamp(FLOOR), odds[frames].clamp(FLOOR), reduction="sum", beta=0.3
        )
        loss = changes / KNOWN_BATCH + functional.smooth_l1_loss(
            embedded, embeddings[frames]
        )  # novelty uses those
        loss += (
            FALSE_WEIGHT * excess(random.choice(len(chances), FALSE_BATCH, p=chances / chances.sum())).mean()
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        rates.step()
    return student
