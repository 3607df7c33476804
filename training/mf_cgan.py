"""MF-CGAN: a conditional GAN that makes more flows of the classes that have few.

As in the paper, the generator is G(z ⊕ y ⊕ f) and the discriminator D(x ⊕ y ⊕ f), for noise z, label y
and six interaction features f, with the layers, batch, noise and loss of its Table 3 and equations 1-2.
These choices are ours:

- Adam at 0.002 with cosine decay. The paper's SGD at 0.0005 gives less faithful flows in a run this short.
- Batch normalisation in the generator alone, so that the discriminator judges each row by itself.
- Each column is learned as its rank within its class. Flows repeat exact values and have long tails,
  and a GAN smears both. It follows that no generated value lies outside its class's range.
- The interaction features are one-hot, and say how an exchange went, not who took part in it.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from flowsight.capture.conversions import SIDES
from flowsight.capture.jit import Array
from flowsight.capture.packets import ICMP, ICMPV6, TCP, UDP
from flowsight.capture.schema import MEASURES
from flowsight.models.services import SERVICE_OF_PORT
from flowsight.training.mixing import merged

LEARNING_RATE, STEPS = 0.002, 2500
_ROWS_AT_ONCE = 8192  # when generating; it bounds memory
_MAX_PAYLOAD = 65535


class Design(NamedTuple):
    noise: int
    batch: int
    generator: tuple[int, ...]
    discriminator: tuple[int, ...]
    leak: float = 0.0


MF_CGAN = Design(noise=32, batch=128, generator=(128, 256, 512), discriminator=(512, 256, 128))


def _layers(
    inputs: int, widths: tuple[int, ...], outputs: int, leak: float, normalised: bool
) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise((inputs, *widths)):
        layers += [
            nn.Linear(before, after),
            nn.BatchNorm1d(after) if normalised else nn.Identity(),
            nn.LeakyReLU(leak),
        ]
    return nn.Sequential(*layers, nn.Linear(widths[-1], outputs))


def _floats(values: Array) -> Tensor:
    return torch.from_numpy(values.astype(np.float32))


class TabularGan:
    """Rows of numbers (N, columns), given integer conditions (N, conditions) of which the first is the class."""

    def __init__(
        self, matrix: Array, conditions: Array, seed: int, steps: int = STEPS, design: Design = MF_CGAN
    ) -> None:
        """Fits on the CPU, drawing the classes evenly."""
        if not len(matrix) or len(matrix) != len(conditions) or not np.isfinite(matrix).all():
            raise ValueError("a GAN needs finite rows, and conditions for each of them")
        self._design = design
        self._values = [np.unique(column) for column in conditions.T]
        self._sorted = {
            label: np.sort(matrix[conditions[:, 0] == label], axis=0) for label in self._values[0]
        }
        columns, given = matrix.shape[1], sum(map(len, self._values))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self._generator = _layers(
                design.noise + given, design.generator, columns, design.leak, normalised=True
            )
            discriminator = _layers(columns + given, design.discriminator, 1, design.leak, normalised=False)
        self._fit(discriminator, matrix, conditions, np.random.default_rng(seed), steps)
        self._generator.eval()

    def _one_hot(self, conditions: Array) -> Tensor:
        """A value that fitting never saw is all zeros."""
        pairs = zip(conditions.T, self._values, strict=True)
        return _floats(np.hstack([column[:, None] == values for column, values in pairs]))

    def _rank_ranges(self, matrix: Array, labels: Array) -> Array:
        """(2, N, columns): the stretch of -1 to 1 that each value takes up in its class's sorted column."""
        ranges = np.empty((2, *matrix.shape), np.float32)
        for label, table in self._sorted.items():
            members = labels == label
            for at, (column, values) in enumerate(zip(table.T, matrix[members].T, strict=True)):
                ranks = [column.searchsorted(values, "left"), column.searchsorted(values, "right")]
                ranges[:, members, at] = 2 * np.array(ranks) / len(table) - 1
        return ranges

    def _ranks(self, given: Tensor, random: Generator) -> Tensor:
        return self._generator(
            torch.cat([_floats(random.standard_normal((len(given), self._design.noise))), given], 1)
        )

    def _fit(self, judge: nn.Module, matrix: Array, conditions: Array, random: Generator, steps: int) -> None:
        _, label, counts = np.unique(conditions[:, 0], return_inverse=True, return_counts=True)
        batches = random.choice(len(matrix), (steps, self._design.batch), p=1 / (counts[label] * len(counts)))
        (low, high), one_hot = self._rank_ranges(matrix, conditions[:, 0]), self._one_hot(conditions)
        for_generator, for_judge = optimisers = [
            torch.optim.Adam(network.parameters(), LEARNING_RATE, betas=(0.5, 0.99), fused=True)
            for network in (self._generator, judge)
        ]
        decays = [torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps) for optimiser in optimisers]
        for rows in batches:
            given = one_hot[rows]
            real = torch.cat([_floats(random.uniform(low[rows], high[rows])), given], 1)
            fake = torch.cat([self._ranks(given, random), given], 1)
            on_real, on_fake = judge(torch.cat([real, fake.detach()])).chunk(2)
            _descend(for_judge, functional.softplus(-on_real).mean() + functional.softplus(on_fake).mean())
            _descend(for_generator, functional.softplus(-judge(fake)).mean())
            for decay in decays:
                decay.step()

    @torch.no_grad()
    def generate(self, conditions: Array, random: Generator) -> Array:
        labels = conditions[:, 0]
        if len(unknown := np.setdiff1d(labels, self._values[0])):
            raise ValueError(f"the GAN was not fitted on the class {unknown[0]}")
        parts = self._one_hot(conditions).split(_ROWS_AT_ONCE)
        shares = (torch.cat([self._ranks(part, random) for part in parts]).numpy() + 1) / 2
        matrix = np.empty(shares.shape)
        for label, table in self._sorted.items():
            places = np.clip(shares[labels == label] * len(table), 0, len(table) - 1).astype(np.int64)
            matrix[labels == label] = np.take_along_axis(table, places, axis=0)
        return matrix


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward(inputs=optimiser.param_groups[0]["params"])
    optimiser.step()


def _packets(flows: Array) -> Array:
    return flows["fwd_packets"].astype(np.int64) + flows["bwd_packets"]


def interactions(flows: Array) -> Array:
    """Transport, service, reply, opening, ending and the packet count's power of two."""
    protocol = flows["protocol"]
    replies = [flows["bwd_bytes"] > 0, flows["bwd_rst"] > 0, flows["bwd_packets"] > 0]
    return np.column_stack(
        [
            np.select([protocol == TCP, protocol == UDP, np.isin(protocol, (ICMP, ICMPV6))], [1, 2, 3]),
            SERVICE_OF_PORT[flows["dst_port"]],
            np.select(replies, [1, 2, 3]),
            2 * np.minimum(flows["syn"], 3) + (flows["fwd_bytes"] > 0),
            2 * np.minimum(flows["fin"], 2) + (flows["fwd_rst"] > 0),
            np.minimum(np.frexp(_packets(flows))[1], 8),
        ]
    ).astype(np.int64)


def _conditions(flows: Array, labels: Array) -> Array:
    return np.column_stack([labels, interactions(flows)]).astype(np.int64)


def _learned(flows: Array) -> dict[str, Array]:
    """What the other measures follow from. Times are shares of the duration, so that they stay in step."""
    duration = np.maximum(flows["duration"], 1)
    columns = {name: flows[name] for name in ("duration", "syn", "fin")}
    columns["without_ack"] = _packets(flows) - flows["ack"]
    columns["gap_max"], columns["gap_std"] = flows["gap_max"] / duration, flows["gap_std"] / duration
    for side in SIDES:
        for name in ("packets", "data_packets", "bytes", "length_max", "length_std", "rst"):
            columns[f"{side}_{name}"] = flows[f"{side}_{name}"]
        columns[f"{side}_span"] = flows[f"{side}_gap_mean"] * (flows[f"{side}_packets"] - 1) / duration
    return columns


def _count(wanted: Array, is_present: Array, most: Array | float = np.inf) -> Array:
    """From 1 to ``most`` where it is present, else 0."""
    return np.clip(wanted, 1, most) * is_present


def _deviation(wanted: Array, count: Array, total: Array, largest: Array, parts: Array, least: int) -> Array:
    """The nearest possible for ``count`` values, of which ``parts`` are from ``least`` up and the rest 0."""
    evenest = largest**2 + (total - largest) ** 2 / np.maximum(parts - 1, 1)
    spare, room = total - least * parts, np.maximum(largest - least, 1)
    most_uneven = least**2 * parts + 2 * least * spare + spare // room * room**2 + (spare % room) ** 2
    low, high = (
        np.sqrt(np.maximum(squares - total**2 / np.maximum(count, 1), 0) / np.maximum(count - 1, 1))
        for squares in (evenest, most_uneven)
    )
    return np.clip(wanted, low, high)


def _write_side(new: Array, old: Array, drawn: dict[str, Array], side: str) -> None:
    """A side that sent no packets, no payload or no reset still sends none, and the reverse."""
    packets = _count(drawn[f"{side}_packets"], old[f"{side}_packets"] > 0)
    has_data = (old[f"{side}_bytes"] > 0) & (packets > 0)
    size, largest = (
        _count(drawn[f"{side}_bytes"], has_data),
        np.clip(drawn[f"{side}_length_max"], 1, _MAX_PAYLOAD),
    )
    carriers = np.clip(drawn[f"{side}_data_packets"], np.ceil(size / largest), np.minimum(packets, size))
    size = np.minimum(size, carriers * largest)
    largest = np.minimum(largest, size - carriers + 1) * has_data
    for name, values in {
        "packets": packets,
        "data_packets": carriers,
        "bytes": size,
        "length_max": largest,
        "length_mean": size / np.maximum(packets, 1),
        "length_std": _deviation(drawn[f"{side}_length_std"], packets, size, largest, carriers, 1),
        "rst": _count(drawn[f"{side}_rst"], (old[f"{side}_rst"] > 0) & (old["protocol"] == TCP), packets),
    }.items():
        new[f"{side}_{name}"] = values


def _write_flags(new: Array, old: Array, drawn: dict[str, Array]) -> None:
    packets = _packets(new)
    for flag, wanted in (
        ("syn", drawn["syn"]),
        ("fin", drawn["fin"]),
        ("ack", packets - drawn["without_ack"]),
    ):
        new[flag] = _count(wanted, (old[flag] > 0) & (old["protocol"] == TCP), packets)


def _write_times(new: Array, drawn: dict[str, Array]) -> None:
    gaps = np.maximum(_packets(new) - 1, 0)
    new["duration"] = duration = np.maximum(drawn["duration"], 0) * (gaps > 0)
    new["gap_mean"] = mean = duration / np.maximum(gaps, 1)
    new["gap_max"] = longest = np.clip(np.rint(drawn["gap_max"] * duration), np.ceil(mean), duration)
    new["gap_std"] = _deviation(drawn["gap_std"] * duration, gaps, duration, longest, gaps, 0)
    for side in SIDES:
        own_gaps = new[f"{side}_packets"] - 1
        span = np.where(own_gaps == gaps, 1, np.clip(drawn[f"{side}_span"], 0, 1)) * duration
        new[f"{side}_gap_mean"] = np.where(own_gaps > 0, np.rint(span) / np.maximum(own_gaps, 1), 0)


@dataclass(frozen=True)
class FlowGan:
    """Flows are drawn one by one: what neighbours have in common beyond their conditions is lost."""

    core: TabularGan

    @classmethod
    def fit(cls, flows: Array, labels: Array, seed: int, steps: int = STEPS) -> Self:
        matrix = np.column_stack(list(_learned(flows).values()))
        return cls(TabularGan(matrix, _conditions(flows, labels), seed, steps))

    def regenerate(self, flows: Array, labels: Array, random: Generator) -> Array:
        """The same exchanges with new measures, on the clock of a file of flows: in the order of their starts.

        ICMP's type and code are kept, as ports are. Measures that the model does not read become 0.
        """
        matrix = self.core.generate(_conditions(flows, labels), random)
        drawn, new = dict(zip(_learned(flows[:0]), matrix.T, strict=True)), flows.copy()
        new[[column.field for column in MEASURES if not column.field.startswith("icmp_")]] = 0
        for side in SIDES:
            _write_side(new, flows, drawn, side)
        _write_flags(new, flows, drawn)
        _write_times(new, drawn)
        new["clock"] = new["start"]
        return merged([new])
