"""Networks that judge a flow by itself."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

KNOTS = 12
_LEAK = 0.2


class Ramps(nn.Module):
    """``[..., feature]`` → ``[..., ramp]``: each feature as ramps from -1 to 1 between its quantiles in ``sample``.

    Flows repeat exact values and have long tails. Trees split on those freely, and a plain layer cannot.
    """

    feature: Tensor
    middle: Tensor
    slope: Tensor

    def __init__(self, sample: Tensor, knots: int = KNOTS) -> None:
        super().__init__()
        ramps = [
            (at, (low + high) / 2, 2 / (high - low))
            for at, column in enumerate(sample.float().T)
            for low, high in pairwise(self._knots(column, knots))
        ] or [(0, 0.0, 1.0)]
        for name, values in zip(("feature", "middle", "slope"), zip(*ramps, strict=True), strict=True):
            self.register_buffer(name, torch.tensor(values))
        self.width = len(ramps)

    @staticmethod
    def _knots(column: Tensor, count: int) -> list[float]:
        """Half follow the rows and half the distinct values, so that a rare class's range has some."""
        shares = torch.linspace(0, 1, count // 2 + 1)
        both = [each.quantile(shares, interpolation="nearest") for each in (column, column.unique())]
        return torch.cat(both).unique().tolist()

    def forward(self, x: Tensor) -> Tensor:
        return ((x.float().index_select(-1, self.feature) - self.middle) * self.slope).clamp(-1, 1)


class FlowMlp(nn.Module):
    """``[flow, feature]`` → logits ``[flow, class]``, through three leaky layers as in the GAN-loop paper's Table 4."""

    def __init__(self, sample: Tensor, classes: int, width: int = 64, knots: int = KNOTS) -> None:
        super().__init__()
        self.ramps = Ramps(sample, knots)
        sizes = pairwise((self.ramps.width, width, width, width))
        self.hidden = nn.Sequential(
            *(part for size in sizes for part in (nn.Linear(*size), nn.LeakyReLU(_LEAK)))
        )
        self.output = nn.Linear(width, classes)

    def forward(self, features: Tensor) -> Tensor:
        return self.output(self.hidden(self.ramps(features)))


class Merged(nn.Module):
    """Another network's classes, added up into groups: class ``n`` goes to ``groups[n]``."""

    outside: Tensor

    def __init__(self, network: nn.Module, groups: Sequence[int]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer(
            "outside", -1e4 * (torch.tensor(groups) != torch.arange(max(groups) + 1)[:, None])
        )

    def forward(self, features: Tensor) -> Tensor:
        return (self.network(features).unsqueeze(1) + self.outside).logsumexp(2)
