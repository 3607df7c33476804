"""The meter against the corrected CICFlowMeter's own output, and the decoder against tshark's."""

import csv
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pytest

from flowsight.capture.flow_files import write_groups
from flowsight.capture.meter import Meter
from flowsight.capture.schema import COLUMNS, MEASURES
from flowsight.capture.sources import Captures
from flowsight.capture.tables import SCHEMA, row_groups

GOLDEN = """ajp android dns_fragmented ethereum googledns_android10 http_ipv6 iphone nest_log_sink sip
skype_no_unknown ssh starcraft_battle whatsapp_login_call""".split()  # noqa: SIM905


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def ipv4_rows(path, protocols):
    def identity(row):
        ends = [row[heading] for heading in ("Src IP", "Src Port", "Dst IP", "Dst Port", "Protocol")]
        return (*ends, datetime.fromisoformat(row["Timestamp"]).replace(tzinfo=UTC))

    kept = [row for row in rows(path) if row["Protocol"] in protocols and ":" not in row["Src IP"]]
    by_identity = {identity(row): row for row in kept}
    assert len(by_identity) == len(kept)
    return by_identity


def without_vlan_padding(capture, path):
    """The Java tool counts padding behind a VLAN tag as payload: this gives it to us as payload too."""
    from scapy.all import IP, Padding, rdpcap, wrpcap

    packets = rdpcap(str(capture))
    for packet in packets:
        if Padding in packet and IP in packet and packet.type == 0x8100:
            packet[IP].len += len(packet[Padding])
    wrpcap(str(path), packets)
    return path


@pytest.mark.parametrize("name", GOLDEN)
def test_every_row_of_the_corrected_cicflowmeter_is_reproduced(data, tmp_path, name):
    folder = data / "cicflowmeter" / name
    capture = folder / f"{name}.pcap"
    if name == "ajp":
        capture = without_vlan_padding(capture, tmp_path / "padded.pcap")
    write_groups(
        row_groups(Meter("cicflowmeter").flows(Captures([capture]))), SCHEMA, tmp_path / "f.csv", "csv"
    )

    ours, theirs = (
        ipv4_rows(path, {"1", "2", "6", "17"}) for path in (tmp_path / "f.csv", folder / "engelen.csv")
    )
    assert ours.keys() == theirs.keys()
    for identity, row in theirs.items():
        assert ours[identity]["Flow ID"] == row["Flow ID"]
        expected = {column.heading: float(row[column.heading]) for column in MEASURES}
        assert {heading: float(ours[identity][heading]) for heading in expected} == pytest.approx(
            expected, rel=1e-9
        )


def test_headings_are_the_first_89_of_cicflowmeter(data):
    header = (data / "cicflowmeter/ssh/engelen.csv").read_text().splitlines()[0]
    assert [column.heading for column in COLUMNS] == header.split(",")[:89]


def test_every_format_agrees_with_tshark(data):
    expectations = [row for row in rows(data / "formats/expected.csv") if "netlink" not in row["file"]]
    assert len(expectations) == 31
    for expected in expectations:
        captures = Captures([data / "formats" / expected["file"]])
        packets = np.concatenate(list(captures))
        flows = np.concatenate(
            list(Meter("cicflowmeter").flows(Captures([data / "formats" / expected["file"]])))
        )
        sizes = flows["fwd_packets"] + flows["bwd_packets"]
        found = {"packets": captures.packets, "ip_packets": sizes.sum()}
        for name, protocol in (("tcp", 6), ("udp", 17)):
            chosen = flows[flows["protocol"] == protocol]
            ends = [chosen[[f"{end}_hi", f"{end}_lo", f"{end}_port"]].tolist() for end in ("src", "dst")]
            found[f"{name}_packets"] = sizes[flows["protocol"] == protocol].sum()
            found[f"{name}_5tuples"] = len({frozenset(pair) for pair in zip(*ends, strict=True)})
        assert found == {key: int(expected[key]) for key in found}, expected["file"]
        assert sizes.sum() + captures.skipped.total() == captures.packets
        assert (captures.errors, captures.warnings) == ([], [])

        earliest, latest = (int(Decimal(expected[key]) * 10**9) for key in ("min_ts", "max_ts"))
        assert earliest <= packets["time_ns"].min() <= packets["time_ns"].max() <= latest, expected["file"]
        if not captures.skipped:
            assert (packets["time_ns"].min(), packets["time_ns"].max()) == (earliest, latest), expected[
                "file"
            ]


def test_netlink_is_refused_by_name(data):
    captures = Captures([data / "formats/unsupported_linktype_netlink.pcap"])
    assert list(captures) == []
    assert captures.errors[0].endswith("has unsupported link type 253 (Linux netlink)")
