"""Fits MC-GCN: the encoder first, then the graph layers on its embeddings, as they are cached in use."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from flowsight.capture.jit import Array
from flowsight.models.kinds import Kind
from flowsight.models.network import MCGCN, WIDTH, Encoder
from flowsight.models.runtime import batches_by_size
from flowsight.models.torch_runtime import TorchRuntime
from flowsight.training.examples import Examples
from flowsight.training.manifest import Labelled


@dataclass(frozen=True)
class Schedule:
    variations: int = 8  # of each benign capture; attacks, being fewer, get three times as many
    flow_steps: int = 5000  # without the convolutions, at a quarter of the cost
    encoder_steps: int = 400
    graph_steps: int = 300
    gan_steps: int = 2500  # only in the comparison
    office_hosts: int = 300  # of the simulated week that tests it
    batch: int = 128
    learning_rate: float = 0.005  # the paper's
    weight_decay: float = 0.05
    dropout: float = 0.1
    feature_dropout: float = 0.03
    attack_share: float = 0.3  # of each batch
    emphasis: float = 8  # how much more often, at most, the last steps draw normal frames that look hostile
    smoothing: float = 0.002  # keeps confident frames in order rather than all at 1


QUICK = Schedule(
    variations=1, flow_steps=200, encoder_steps=40, graph_steps=20, gan_steps=100, office_hosts=30
)
_REVIEWED = 100_000  # draws


def sampling_weights(
    examples: Examples, captures: Sequence[Labelled], chosen: Array, attack_share: float
) -> Array:
    """Evens out kinds, sources and captures, since a few captures hold most frames."""
    weights = np.zeros(len(chosen))
    is_attack = examples.right_kinds != 0
    for attack, share in ((True, attack_share), (False, 1 - attack_share)):
        members = chosen & (is_attack == attack)
        frames = np.bincount(examples.capture[members], minlength=len(captures))
        groups = [(capture.kinds[:1], capture.source) for capture in captures]
        present = Counter(group for group, count in zip(groups, frames, strict=True) if count)
        sources = Counter(kind for kind, _ in present)
        evenness = np.array([1 / np.sqrt(max(present[group] * sources[group[0]], 1)) for group in groups])
        is_own = np.array(
            [bool(capture.kinds) == attack for capture in captures]
        )  # not the background of an attack
        per_frame = np.where(is_own, evenness, evenness / 4) / np.maximum(frames, 1) ** (1 if attack else 0.6)
        weights[members] = per_frame[examples.capture[members]]
        weights[members] *= share / weights[members].sum()
    return weights


def class_mask(bits: Array, kinds: Array, normal: Array) -> Array:
    """``[frame, class]``, from a bit for each kind and a truth for "normal"."""
    return np.column_stack([normal, bits[:, None] >> kinds & 1]).astype(bool)


def frame_loss(logits: Tensor, is_open: Tensor, is_right: Tensor, smoothing: float) -> Tensor:
    """Summed cross-entropy among the open classes, where any of the right ones will do."""
    logs = logits.masked_fill(~is_open, -1e4).log_softmax(1)
    return -(logs.masked_fill(~is_right, -1e4).logsumexp(1) + smoothing * (logs * is_open).sum(1)).sum()


def fit_scaler(encoder: Encoder, pixels: Array) -> None:
    rows = torch.from_numpy(pixels[pixels[..., 0] > 0]).float()
    encoder.mean[:], encoder.scale[:] = rows.mean(0), 1 / rows.std(0).clamp(min=32)
    encoder.mean[0], encoder.scale[0] = 0, 1 / 255  # the mask stays 1


class Fitting:
    def __init__(
        self, examples: Examples, kinds: Sequence[Kind], weights: Array, schedule: Schedule, seed: int
    ) -> None:
        torch.manual_seed(seed)
        self.network = MCGCN(len(kinds) + 1, schedule.dropout)
        self._examples, self._schedule, self._kinds = examples, schedule, np.array(kinds)
        self._random: Generator = np.random.default_rng(seed)
        self._weights, self._cumulative = weights, np.cumsum(weights) / weights.sum()

    def run(self) -> MCGCN:
        network, schedule = self.network, self._schedule
        fit_scaler(network.encoder, self._examples.pixels[self._draw(4096)])
        own = [*network.encoder.parameters(), *network.classifier.own.parameters()]
        self._descend(own, schedule.flow_steps, schedule.learning_rate, lambda: self._encoder_loss(False))
        self._emphasise_mistakes()
        with torch.no_grad():  # the convolutions join in without disturbing what is learnt
            network.encoder.embed.weight[:, :WIDTH] = 0
        self._descend(
            own, schedule.encoder_steps, schedule.learning_rate / 3, lambda: self._encoder_loss(True)
        )

        batches = np.stack([self._draw(schedule.batch) for _ in range(schedule.graph_steps)])
        needed = np.unique(batches[..., None] - self._examples.ages[batches])
        embeddings = np.zeros((len(self._cumulative), WIDTH), np.float32)
        embeddings[needed] = TorchRuntime(network).encode(self._examples.pixels[needed])[0]
        graph = [
            value for name, value in network.classifier.named_parameters() if not name.startswith("own.")
        ]
        remaining = iter(batches)
        self._descend(
            graph,
            schedule.graph_steps,
            schedule.learning_rate / 5,
            lambda: self._graph_loss(next(remaining), embeddings),
        )
        return network.eval()

    def _draw(self, count: int) -> Array:
        return np.searchsorted(self._cumulative, self._random.random(count), "right")

    @torch.no_grad()
    def _emphasise_mistakes(self) -> None:
        """One frame in thousands makes a false alarm, and even sampling would hardly show it to the network."""
        examples, weights = self._examples, self._weights.copy()
        frames = np.unique(self._draw(_REVIEWED))
        encoder, parts = self.network.encoder.eval(), torch.from_numpy(examples.pixels[frames]).split(256)
        logits = self.network.classifier.own(torch.cat([encoder(part, convolve=False)[0] for part in parts]))
        is_open = torch.from_numpy(class_mask(examples.open_kinds[frames], self._kinds, np.ones(len(frames))))
        suspicion = 1 - logits.masked_fill(~is_open, -1e4).softmax(1)[:, 0].numpy()
        is_normal = examples.right_kinds == 0
        weights[frames] *= 1 + self._schedule.emphasis * suspicion * is_normal[frames]
        weights[is_normal] *= self._weights[is_normal].sum() / weights[is_normal].sum()
        self._cumulative = np.cumsum(weights) / weights.sum()

    def _descend(
        self, parameters: Sequence[Tensor], steps: int, rate: float, loss: Callable[[], Tensor]
    ) -> None:
        self.network.train()
        optimiser = torch.optim.AdamW(parameters, rate, weight_decay=self._schedule.weight_decay, fused=True)
        rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps, pct_start=0.15)
        for _ in range(steps):
            optimiser.zero_grad()
            loss().backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimiser.step()
            rates.step()

    def _frame_loss(self, logits: Tensor, frames: Array) -> Tensor:
        right_bits = self._examples.right_kinds[frames]
        is_open = class_mask(self._examples.open_kinds[frames], self._kinds, np.ones(len(frames)))
        is_right = class_mask(right_bits, self._kinds, right_bits == 0)
        return frame_loss(
            logits, torch.from_numpy(is_open), torch.from_numpy(is_right), self._schedule.smoothing
        )

    def _encoder_loss(self, convolve: bool) -> Tensor:
        examples, encoder = self._examples, self.network.encoder
        batch = self._draw(self._schedule.batch)
        total = torch.zeros(())
        for chosen, rows in batches_by_size(examples.sizes[batch], rows_per_call=1 << 20):
            frames = batch[chosen]
            pixels = torch.from_numpy(examples.pixels[frames, :rows])
            # Hiding whole features keeps the network from leaning on any one of them.
            hidden = torch.rand(len(frames), 1, pixels.shape[2]) < self._schedule.feature_dropout
            hidden[..., 0] = False
            embeddings, flow_logits = encoder(torch.where(hidden, encoder.mean, pixels), convolve)
            targets, present = (
                torch.from_numpy(examples.attack_rows[frames, :rows]).float(),
                pixels[..., 0] > 0,
            )
            flow_loss = functional.binary_cross_entropy_with_logits(
                flow_logits, targets, present.float(), reduction="none"
            )
            total = total + self._frame_loss(self.network.classifier.own(embeddings), frames)
            total = total + (flow_loss.sum(1) / present.sum(1)).sum() / 2
        return total / len(batch)

    def _graph_loss(self, frames: Array, embeddings: Array) -> Tensor:
        adjacency = torch.from_numpy(self._examples.adjacency[frames]).float()
        nodes = torch.from_numpy(embeddings[frames[:, None] - self._examples.ages[frames]])
        logits = self.network.classifier(nodes * adjacency.diagonal(0, 1, 2).unsqueeze(2), adjacency)
        return self._frame_loss(logits, frames) / len(frames)


def training_frames(examples: Examples, without: frozenset[int]) -> Array:
    return examples.usable & ~np.isin(examples.fold, list(without))


def fit(
    examples: Examples,
    captures: Sequence[Labelled],
    kinds: Sequence[Kind],
    chosen: Array,
    schedule: Schedule,
    seed: int,
) -> MCGCN:
    weights = sampling_weights(examples, captures, chosen, schedule.attack_share)
    return Fitting(examples, kinds, weights, schedule, seed).run()
