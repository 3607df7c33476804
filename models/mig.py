"""MIG: an MLP over flows, an inference layer that folds them into hosts, and graph convolutions over those."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import GCNConv

WIDTH = 32
_CHANNELS = 8


def _mlp(features: int) -> nn.Module:
    blocks = ((nn.LayerNorm(size), nn.Linear(size, WIDTH), nn.ReLU()) for size in (features, WIDTH))
    return nn.Sequential(*(layer for block in blocks for layer in block))


def _cnn(features: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(features),
        nn.Unflatten(1, (1, features)),
        *(nn.Conv1d(1, _CHANNELS, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Conv1d(_CHANNELS, _CHANNELS, 3, padding=1), nn.ReLU()),
        nn.Flatten(),
        *(nn.Linear(_CHANNELS * ((features + 1) // 2), WIDTH), nn.ReLU()),
    )


class Mig(nn.Module):
    """``flows[flow, feature]``, ``ends`` and ``shares[flow, 2]``, ``edges[edge, 2]`` and ``degrees[node]`` →
    logits ``[node, 2]``.

    The inference layer is a linear interpolation, so it comes unrolled, as each flow's share in the profiles
    of its two ends. What a host sent and what it received are kept apart. The classifier also reads a host's
    own profile: convolutions alone give an attacker and its only victim the same output.
    """

    def __init__(self, features: int, by_cnn: bool = False, with_gcn: bool = True) -> None:
        super().__init__()
        self.encoder = (_cnn if by_cnn else _mlp)(features)
        self.own = nn.Linear(2 * WIDTH, WIDTH)
        self.convolutions = nn.ModuleList(
            GCNConv(size, WIDTH, normalize=False) for size in (2 * WIDTH, WIDTH) * with_gcn
        )
        self.output = nn.Linear(WIDTH, 2)

    def forward(self, flows: Tensor, ends: Tensor, shares: Tensor, edges: Tensor, degrees: Tensor) -> Tensor:
        encoded = self.encoder(functional.normalize(flows))
        empty = encoded.new_zeros(degrees.shape[0], WIDTH)
        sent, received = (
            empty.scatter_add(0, ends[:, end, None].expand(-1, WIDTH), shares[:, end, None] * encoded)
            for end in (0, 1)
        )
        x = torch.cat([sent, received], 1)
        own, weights = self.own(x).relu(), (degrees[edges[:, 0]] * degrees[edges[:, 1]]).rsqrt()
        for convolution in self.convolutions:
            x = convolution(x, edges.T, weights).relu()
        return self.output(own + x if self.convolutions else own)
