import numpy as np
import pytest
from support import flows_of, joined, packets_of

from flowsight.capture.addresses import parse_address
from flowsight.capture.flow_reader import read_flow_file
from flowsight.capture.packets import PACKET, TCP, UDP
from flowsight.capture.schema import FLOW, TO_THE_SECOND
from flowsight.capture.sources import Captures
from flowsight.models.features import FLOW_FEATURES, to_rows
from flowsight.models.kinds import Kind
from flowsight.service import demo as office
from flowsight.training.dialect_trials import dialect_trials
from flowsight.training.dialects import MASKS, as_addressless_rows, flows_through, packets_through
from flowsight.training.manifest import Labelled
from flowsight.training.variations import Traffic

FILES = {
    "corrected-2022": "engelen2022",
    "master": "master",
    "v2019": "v2019",
    "v2017": "v2018",
    "python": "python-0.5.0",
}


@pytest.mark.parametrize("name", FILES)
def test_a_mask_gives_what_the_real_tools_file_reads_as(data, name):
    paths = [path for path in sorted(data.glob(f"cicflowmeter/*/{FILES[name]}.csv")) if path.stat().st_size]
    mask = MASKS[name]._replace(grain=min(MASKS[name].grain, TO_THE_SECOND))
    real = joined((read_flow_file(path).flows for path in paths), FLOW)
    made = joined((packets_through(mask, joined(Captures([path.parent]), PACKET)) for path in paths), FLOW)
    real, key = (
        real[np.isin(real["protocol"], (TCP, UDP))],
        ["src_lo", "src_port", "dst_lo", "dst_port", "duration"],
    )
    _, in_real, in_made = np.intersect1d(real[key], made[key], return_indices=True)
    assert len(in_real) > 0.97 * len(np.unique(real[key]))
    real, made = to_rows(real[in_real])["own"], to_rows(made[in_made])["own"]
    for feature in FLOW_FEATURES:
        is_same = np.abs(real[feature].astype(int) - made[feature]) <= 2
        assert is_same.mean() > (0.85 if mask.is_padded else 0.99), (
            feature
        )  # which frames had padding is lost


@pytest.mark.parametrize("name", MASKS)
def test_flows_through_a_mask_keep_their_number_and_about_their_payload(demo, name):
    flows = flows_of(demo)
    masked = flows_through(MASKS[name], flows)
    assert len(masked) == len(flows) and (np.diff(masked["clock"]) >= 0).all()
    assert masked["fwd_bytes"].sum() == pytest.approx(flows["fwd_bytes"].sum(), rel=0.05)


def test_addressless_rows_keep_their_order(demo):
    flows = flows_of(demo)
    rows = as_addressless_rows(flows, np.random.default_rng(0))
    assert (rows["dst_port"] == flows["dst_port"]).all() and not (rows["src_lo"] | rows["src_port"]).any()
    assert 0 < (rows["fwd_packets"] != flows["fwd_packets"]).mean() < 1


def test_the_trials_count_what_each_dialect_keeps_of_a_scan(model, demo, tmp_path):
    packets = packets_of(demo)
    scanner = parse_address(office.SCANNER)
    packets = packets[(packets["src_lo"] == scanner[1]) | (packets["dst_lo"] == scanner[1])]
    capture = Labelled(tmp_path, "scan", "demo", 0, (Kind.PORT_SCAN,), (scanner,), ())
    counts = dialect_trials(model, [(capture, Traffic.of(packets))], np.random.default_rng(0))
    assert list(counts) == [f"dialect_{name}" for name in MASKS]
    assert all(each["found"] == each["same_incidents"] == each["incidents"] == 1 for each in counts.values())
