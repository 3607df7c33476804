"""MC-GCN: multi-scale convolution, channel attention and graph convolution (the paper's section 3.2)."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import DenseGCNConv

from flowsight.models.features import FEATURES

WIDTH = 32
KERNEL_HEIGHTS = (10, 5, 3)
SCALE_CHANNELS = (4, 4, 8)  # 16 in all, which is one vector register's worth in ONNX Runtime


class MultiScaleConvolution(nn.Module):
    """Equation 7: 10×3, 5×3 and 3×3 convolutions side by side, then a 2×2 max-pool.

    The kernels are padded to one height and run as one convolution.
    ``[frame, row, feature]`` → ``[frame, channel, row / 2, feature / 2]``.
    """

    def __init__(self) -> None:
        super().__init__()
        scales = zip(KERNEL_HEIGHTS, SCALE_CHANNELS, strict=True)
        self.scales = nn.ModuleList(nn.Conv2d(1, channels, (height, 3)) for height, channels in scales)

    def forward(self, x: Tensor) -> Tensor:
        tallest = max(KERNEL_HEIGHTS)
        weights: list[Tensor] = []
        biases: list[Tensor] = []
        for height, scale in zip(KERNEL_HEIGHTS, self.scales, strict=True):
            weight, bias = scale.parameters()
            above = (tallest - height + 1) // 2
            weights.append(functional.pad(weight, (0, 0, above, tallest - height - above)))
            biases.append(bias)
        # Padding an even kernel alike on both sides gives one row too many, which the pool leaves out.
        kernels = torch.cat(weights).to(memory_format=torch.channels_last)
        maps = functional.conv2d(
            x.unsqueeze(1).to(kernels.dtype), kernels, torch.cat(biases), padding=(tallest // 2, 1)
        )
        return functional.max_pool2d(maps, 2).relu().float()


class ChannelAttention(nn.Module):
    """Equations 8 and 9: weighs each channel of ``[frame, channel, position]`` by its neighbours' averages."""

    def __init__(self, channels: int, alpha: int = 2) -> None:
        super().__init__()
        size = channels // alpha // alpha * alpha + 1
        self.convolution = nn.Conv1d(1, 1, size, padding=size // 2)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.convolution(x.mean(2).unsqueeze(1)).sigmoid().transpose(1, 2)


class Encoder(nn.Module):
    """Frames ``[frame, row, feature]`` of bytes → embeddings ``[frame, WIDTH]`` and flow logits ``[frame, row]``.

    Any even number of rows that holds the flows gives the same result, so short frames cost less.
    Beside the paper's convolutions, a small network reads each flow whole; it gives the flow's score.
    The *profile* is each feature's mean and mean deviation over the flows, weighted by those scores.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, dropout: float = 0.0, features: int = len(FEATURES)) -> None:
        super().__init__()
        channels = sum(SCALE_CHANNELS)
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.convolution = MultiScaleConvolution()
        self.attention: nn.Module = ChannelAttention(channels)
        self.texture = nn.Linear(channels * (features // 2), WIDTH)
        self.flow = nn.Sequential(
            nn.Linear(features, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH), nn.ReLU()
        )
        self.profile = nn.Linear(2 * features, 2 * WIDTH)
        self.embed = nn.Linear(5 * WIDTH, WIDTH)
        self.flow_score = nn.Linear(WIDTH, 1)
        self.dropout = nn.Dropout(dropout)

    def _texture(self, x: Tensor, mask: Tensor) -> Tensor:
        pairs = mask[:, ::2].transpose(1, 2)
        maps = self.convolution(x)
        pooled = ((pairs / pairs.sum(2, keepdim=True).clamp(min=1)).unsqueeze(1) @ maps).squeeze(2)
        return self.texture(self.dropout(self.attention(pooled).flatten(1))).relu()

    def forward(self, frames: Tensor, convolve: bool = True) -> tuple[Tensor, Tensor]:
        """The convolutions are most of the work, so early training leaves them out."""
        levels = frames.float()
        mask = levels[:, :, :1].clamp(max=1)
        x = (levels - self.mean) * self.scale * mask
        texture = self._texture(x, mask) if convolve else x.new_zeros(len(x), WIDTH)

        flows = self.flow(x) * mask
        flow_logits = self.flow_score(flows)
        weights = (
            flow_logits.sigmoid() * mask
        )  # suspicious flows are pooled apart, so normal ones cannot dilute them
        both = torch.cat([mask, weights], 2).transpose(1, 2)
        means = (both @ flows) / (both.sum(2, keepdim=True) + 1)
        shares = (weights / (weights.sum(1, keepdim=True) + 1e-3)).transpose(1, 2)
        centre = shares @ x
        spread = shares @ (x - centre).abs()
        profile = self.profile(torch.cat([centre, 4 * spread], 2).squeeze(1)).relu()
        embeddings = self.embed(self.dropout(torch.cat([texture, means.flatten(1), profile], 1))).relu()
        return embeddings, flow_logits.squeeze(2)


class Classifier(nn.Module):
    """Equations 10 to 12: two graph convolutions, added to what node 0's own embedding says.

    Embeddings ``[frame, node, WIDTH]`` and ``adjacency[frame, to, from]`` → logits ``[frame, class]``.
    """

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.own = nn.Linear(WIDTH, classes)
        self.first = DenseGCNConv(WIDTH, WIDTH)
        self.second = DenseGCNConv(WIDTH, WIDTH)
        self.neighbourhood = nn.Linear(WIDTH, classes)
        for parameter in self.neighbourhood.parameters():
            nn.init.zeros_(parameter)

    def gather(self, embeddings: Tensor, adjacency: Tensor) -> Tensor:
        x = self.first(embeddings, adjacency, add_loop=False).relu()
        return self.second(x, adjacency, add_loop=False)[:, 0].relu()

    def forward(self, embeddings: Tensor, adjacency: Tensor) -> Tensor:
        return self.own(embeddings[:, 0]) + self.neighbourhood(self.gather(embeddings, adjacency))


class MCGCN(nn.Module):
    """Class 0 is normal traffic, and the others are kinds of attack."""

    def __init__(self, classes: int, dropout: float = 0.0, features: int = len(FEATURES)) -> None:
        super().__init__()
        self.encoder = Encoder(dropout, features)
        self.classifier = Classifier(classes)
