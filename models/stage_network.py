"""The CNN of the CSO-2D-CNN paper's Table I, which gives a flow's APT stage."""

from torch import Tensor, nn
from torch.nn import functional

INPUTS = 75
_CHANNELS = 64


class StageCnn(nn.Module):
    """``[flow, feature]`` → logits ``[flow, class]``. Fewer than 75 features are padded with zeros.

    The paper's convolutions are two-dimensional over an image one column wide, which is one dimension.
    """

    def __init__(self, classes: int) -> None:
        super().__init__()
        blocks = [
            nn.Sequential(
                nn.Conv1d(channels, _CHANNELS, size),
                nn.ReLU(),
                nn.BatchNorm1d(_CHANNELS),
                nn.MaxPool1d(2, ceil_mode=True),
            )
            for channels, size in ((1, 6), (_CHANNELS, 3), (_CHANNELS, 3))
        ]
        self.convolutions = nn.Sequential(*blocks, nn.Flatten())
        self.dense = nn.Sequential(
            nn.Linear(8 * _CHANNELS, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, classes)
        )

    def forward(self, features: Tensor) -> Tensor:
        padded = functional.pad(features, (0, INPUTS - features.shape[1]))
        return self.dense(self.convolutions(padded.unsqueeze(1)))
