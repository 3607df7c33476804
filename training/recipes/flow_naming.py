"""MC-GCN as the ``mc-gcn`` recipe trains it: the served network, and on it a head that names each flow's class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from flowsight.capture.jit import Array
from flowsight.models.features import FEATURES
from flowsight.models.flow_network import FlowMlp
from flowsight.models.network import MCGCN, WIDTH
from flowsight.training.fitting import Schedule, class_mask, fit_scaler, frame_loss
from flowsight.training.recipes.fit import IGNORED, cross_entropy
from flowsight.training.recipes.framing import Framed

# Published samples thin each class differently, so whatever depends on the time between flows gives the label away.
GAP_FEATURES = ("since_last", "since_last_alike", "regularity", "overlap", "volume")
HEAD_WIDTH, HEAD_KNOTS = 128, 16
HIDDEN_SHARE = 0.25  # of the features, in each training frame, so that the head leans on none
_SAMPLE_FRAMES = 1500


@dataclass(frozen=True)
class FrameSamples:
    frames: Framed
    y: Array  # of all rows
    class_bits: Array  # the kinds that are right for each class
    kinds: Array
    first: int  # these frames' numbers start here

    def __len__(self) -> int:
        return len(self.frames)

    def take(self, chosen: Array) -> tuple[Sequence[Array], Array]:
        frames, targets = self.frames, self.frames.targets(self.y, chosen)
        row_kinds, is_attack = frames.row_kinds[chosen], targets > 0
        open_bits = np.bitwise_or.reduce(row_kinds, axis=1)
        right_bits = np.bitwise_or.reduce(
            row_kinds * is_attack & self.class_bits[targets * is_attack], axis=1
        )
        is_open = class_mask(open_bits, self.kinds, np.ones(len(chosen)))
        is_right = class_mask(right_bits, self.kinds, is_attack.sum(1) == 0)
        numbers = self.first + chosen[:, None] - frames.ages[chosen].astype(np.int64)
        return [frames.pixels[chosen], numbers, frames.adjacency[chosen], is_open, is_right], targets


class FlowNamer(nn.Module):
    """Gives logits ``[frame, row, class]``. As in use, a frame's neighbours are embeddings that were kept."""

    kept: Tensor

    def __init__(
        self, train: Framed, frames: int, kinds: int, y: Array, classes: int, without: str = ""
    ) -> None:
        super().__init__()
        sample = train.pixels[:: len(train) // _SAMPLE_FRAMES + 1].copy()
        self.served, self._without = MCGCN(kinds + 1, Schedule.dropout, sample.shape[2]), without
        if without == "attention":
            self.served.encoder.attention = nn.Identity()
        if sample.dtype == np.uint8:
            masked = [list(FEATURES).index(name) for name in GAP_FEATURES]
            sample[..., masked] = 0
            fit_scaler(self.served.encoder, sample)
            self.served.encoder.scale[masked] = 0
        self.flow = FlowMlp(torch.from_numpy(sample[sample[..., 0] > 0]), classes, HEAD_WIDTH, HEAD_KNOTS)
        self.context = nn.Linear(2 * WIDTH, HEAD_WIDTH)
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(HEAD_WIDTH, HEAD_WIDTH), nn.ReLU())
        self.register_buffer("kept", torch.zeros(frames, WIDTH))
        counts = torch.from_numpy(np.bincount(y, minlength=classes)).clamp(min=1)
        self.register_buffer("weights", counts.float() ** -0.35)

    def _outputs(self, pixels: Tensor, numbers: Tensor, adjacency: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits of the flows' classes, of the frames' kinds, and of each flow being part of an attack."""
        embeddings, members = self.served.encoder(pixels, self._without != "convolution")
        self.kept[numbers[:, 0]] = embeddings.detach()
        edges = adjacency.float()
        nodes = torch.cat([embeddings.unsqueeze(1), self.kept[numbers[:, 1:]]], 1)
        classifier, present = self.served.classifier, pixels[..., 0] > 0
        gathered = classifier.gather(nodes * edges.diagonal(0, 1, 2).unsqueeze(2), edges)
        shown = functional.dropout(
            torch.ones_like(pixels[:, 0], dtype=torch.float32), HIDDEN_SHARE, self.training
        )
        frame_of, ramps = present.nonzero()[:, 0], self.flow.ramps
        flows = self.flow.hidden(ramps(pixels[present]) * shown[:, ramps.feature][frame_of])
        named = self.flow.output(
            self.head(flows + self.context(torch.cat([embeddings, gathered], 1))[frame_of])
        )
        classes = named.new_zeros(*present.shape, named.shape[1]).index_put((present,), named)
        return classes, classifier.own(embeddings) + classifier.neighbourhood(gathered), members

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._outputs(*inputs[:3])[0]

    def loss(self, inputs: Sequence[Tensor], targets: Tensor) -> Tensor:
        """A frame whose attack fits the outline of none of its kinds teaches only the flows' classes."""
        (classes, kinds, members), (is_open, is_right) = self._outputs(*inputs[:3]), inputs[3:]
        judged, usable = targets != IGNORED, is_right.any(1)
        return (
            cross_entropy(classes, targets, self.get_buffer("weights"))
            + frame_loss(kinds[usable], is_open[usable], is_right[usable], Schedule.smoothing)
            / len(kinds)
            / 2
            + functional.binary_cross_entropy_with_logits(members[judged], (targets[judged] > 0).float()) / 2
        )
