"""The one training loop. It notes every epoch in the journal, and a resumed fit ends as an unbroken one would."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from flowsight.capture.jit import Array
from flowsight.training.parallel import progress
from flowsight.training.recipes.figures import Tested, merit
from flowsight.training.recipes.run import Run

IGNORED = -100  # a target that is only padding
LOWEST_RATE = 1e-5
_WARM_UP = 0.05


class Hyper(NamedTuple):
    learning_rate: float
    batch: int
    epochs: int


class Samples(Protocol):
    def __len__(self) -> int: ...

    def take(self, chosen: Array) -> tuple[Sequence[Array], Array]:
        """The network's arguments, and targets of any shape, to which its logits add an axis of classes."""


@dataclass(frozen=True)
class Rows:
    """Samples that are simply rows of some arrays."""

    inputs: Sequence[Array]
    targets: Array

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, chosen: Array) -> tuple[Sequence[Array], Array]:
        return [each[chosen] for each in self.inputs], self.targets[chosen]


def cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, -2), targets.flatten(), weights, ignore_index=IGNORED)


@dataclass(frozen=True)
class Task:
    network: Callable[[], nn.Module]
    train: Samples
    validation: Samples
    loss: Callable[[Any, Sequence[Tensor], Tensor], Tensor] = lambda network, inputs, targets: cross_entropy(
        network(*inputs), targets
    )
    merit: Callable[[Tested], float] = merit
    patience: int | None = (
        None  # idle epochs that halve the rate, and twice as many stop; None for cosine decay
    )
    weight_decay: float = 0.0


class Fitted(NamedTuple):
    network: nn.Module  # on the CPU, as it was at its best epoch
    merit: float
    epochs: int
    seconds_per_epoch: float


def _tensors(samples: Samples, chosen: Array, device: torch.device) -> tuple[list[Tensor], Tensor]:
    inputs, targets = samples.take(chosen)
    return [torch.from_numpy(each).to(device) for each in inputs], torch.from_numpy(targets).to(device).long()


@torch.no_grad()
def predict(network: nn.Module, samples: Samples, batch: int = 256) -> Tested:
    """In the samples' order, on the network's device."""
    device, truths, parts = next(network.eval().parameters()).device, [], []
    for start in range(0, len(samples), batch):
        inputs, targets = _tensors(samples, np.arange(start, min(start + batch, len(samples))), device)
        truths.append(targets[targets != IGNORED])
        parts.append(network(*inputs)[targets != IGNORED].softmax(1))
    return Tested(torch.cat(truths).cpu().numpy(), torch.cat(parts).cpu().numpy())


def _prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": each.detach().cpu().clone() for name, each in tensors.items()}


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.partition("/")[2]: each for name, each in tensors.items() if name.startswith(f"{prefix}/")}


def _idle_epochs(merits: Sequence[float]) -> int:
    return int(np.argmax(np.array(merits[::-1]) == max(merits))) if merits else 0


def _rate(task: Task, hyper: Hyper, merits: Sequence[float], done: float) -> float:
    """``done`` is the share of the whole fit."""
    if task.patience is None:
        return hyper.learning_rate * min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)
    halvings = sum(_idle_epochs(merits[: at + 1]) == task.patience for at in range(len(merits)))
    return max(hyper.learning_rate / 2**halvings, LOWEST_RATE)


def fit(run: Run, name: str, task: Task, hyper: Hyper) -> Fitted:
    """``name`` tells this fit from the run's others."""
    seed, entry = run.settings.seed, (name, hyper)
    torch.manual_seed(seed)
    network = task.network().to(run.device)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=task.weight_decay, fused=True)
    saved = run.journal.read(entry) or {}
    merits, seconds = (saved[key].tolist() if saved else [] for key in ("merits", "seconds"))
    if saved:
        network.load_state_dict(_under("last", saved))
        moments = {at: _under(str(at), saved) for at, _ in enumerate(network.parameters())}
        optimiser.load_state_dict(
            optimiser.state_dict() | {"state": {at: m for at, m in moments.items() if m}}
        )
    remaining = range(len(merits), hyper.epochs)
    for epoch in progress(remaining, name) if remaining else ():
        if task.patience and _idle_epochs(merits) >= 2 * task.patience:
            continue
        began, random = time.monotonic(), np.random.default_rng([seed, epoch])
        torch.manual_seed(random.integers(1 << 62))
        batches = np.array_split(random.permutation(len(task.train)), max(len(task.train) // hyper.batch, 1))
        network.train()
        for at, chosen in enumerate(batches):
            done = (epoch + (at + 0.5) / len(batches)) / hyper.epochs
            optimiser.param_groups[0]["lr"] = _rate(task, hyper, merits, done)
            optimiser.zero_grad()
            task.loss(network, *_tensors(task.train, chosen, run.device)).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
        merits.append(task.merit(predict(network, task.validation, hyper.batch)))
        seconds.append(time.monotonic() - began)
        saved |= _prefixed("last", network.state_dict())
        if not _idle_epochs(merits):
            saved |= _prefixed("best", network.state_dict())
        for at, moment in optimiser.state_dict()["state"].items():
            saved |= _prefixed(str(at), moment)
        saved |= {"merits": torch.tensor(merits, dtype=torch.float64), "seconds": torch.tensor(seconds)}
        run.journal.write(entry, saved)
    network.load_state_dict(_under("best", saved))
    return Fitted(network.cpu().eval(), max(merits), len(merits), round(float(np.median(seconds)), 2))
