"""Runs a small attack through the live path, so that every kernel is compiled before real traffic comes."""

import io

from flowsight.capture.meter import Meter
from flowsight.capture.recording import Recording
from flowsight.capture.sources import Captures
from flowsight.models.features import to_rows
from flowsight.models.runtime import Model
from flowsight.models.scoring import score_alone
from flowsight.models.views import shard_bits
from flowsight.service.demo import scan_ports
from flowsight.service.incidents.tally import Tally
from flowsight.service.inference.devices import trial_frames
from flowsight.service.live.batches import Batch
from flowsight.service.live.watch import Watch


def warm_up(model: Model) -> None:
    recording = Recording()
    scan_ports(recording, 0)
    [rows] = map(to_rows, Meter("live").flows(Captures([io.BytesIO(recording.pcap())])))
    shard = int(shard_bits(rows)[0]).bit_length() - 1
    watch = Watch(model, shard)
    watch.add(Batch(rows, int(rows["clock"][-1]), ended=True))
    watch.take()
    Watch(model, shard).restore(watch.snapshot(None))
    Tally().add(rows)
    score_alone(model, trial_frames().pixels, trial_frames().kinds)
