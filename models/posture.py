"""MLP-GCN: a graph in, one class out. In the product the nodes are hosts and the classes are posture levels."""

import math

import torch
from torch import Tensor, nn
from torch_geometric.nn import DenseGATConv, DenseGCNConv

VARIANTS = ("MLP-GCN", "GCN", "GAT", "MLP")
KEPT_SHARE = 0.5


class Posture(nn.Module):
    """A graph convolution, a three-layer MLP, then TopK and sum pooling (equations 13 and 14).

    ``nodes[graph, node, feature]`` and ``adjacency[graph, to, from]`` → logits ``[graph, class]``. A node is
    present where its diagonal is 1, and the number of nodes is fixed on export. Each node's own features are
    added to the convolution's result, which would otherwise blur one hostile node into its neighbours.
    """

    def __init__(self, features: int, classes: int, variant: str = VARIANTS[0], width: int = 64) -> None:
        super().__init__()
        self.own = nn.Linear(features, width)
        layer = DenseGATConv if variant == "GAT" else DenseGCNConv
        self.convolution = None if variant == "MLP" else layer(width, width)
        hidden = [
            part for _ in range(3 * ("MLP" in variant)) for part in (nn.Linear(width, width), nn.ReLU())
        ]
        self.mlp = nn.Sequential(*hidden)
        self.projection = nn.Parameter(torch.randn(width))
        self.output = nn.Linear(width, classes)

    def forward(self, nodes: Tensor, adjacency: Tensor) -> Tensor:
        identity = torch.eye(nodes.shape[1], device=nodes.device)
        present = (adjacency * identity).sum(2)
        x = self.own(nodes)
        if self.convolution is not None:
            x = x + self.convolution(x.relu(), torch.maximum(adjacency, identity), add_loop=False)
        x = self.mlp(x.relu())
        scores = x @ self.projection / self.projection.norm()
        ranked = (scores - 1e4 * (1 - present)).topk(math.ceil(KEPT_SHARE * nodes.shape[1])).indices
        weights = scores.tanh() * present * torch.zeros_like(present).scatter(1, ranked, 1.0)
        return self.output((weights.unsqueeze(2) * x).sum(1))
