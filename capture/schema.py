"""The flow record: columns 1-89 of the corrected CICFlowMeter, each declared once.

"Forward" is from the originator. A length is transport payload bytes. Times are microseconds and
rates are per second. Deviations are sample statistics, and any statistic of an empty set is 0.
"""

from typing import NamedTuple

import numpy as np

from flowsight.capture.jit import Array, layout

SECOND = 1_000_000


class Column(NamedTuple):
    heading: str
    field: str
    type: str
    meaning: str


def _statistics(heading: str, field: str, order: str, whole: str, of: str) -> list[Column]:
    words = {"Max": "Largest", "Min": "Smallest", "Mean": "Mean", "Std": "Standard deviation"}
    return [
        Column(
            f"{heading} {name}",
            f"{field}_{name.lower()}",
            whole if name in ("Max", "Min") else "f8",
            f"{words[name]} of {of}",
        )
        for name in order.split()
    ]


def _both(heading: str, field: str, type_: str, meaning: str) -> list[Column]:
    sides = (("Fwd", "forward"), ("Bwd", "backward"))
    return [
        Column(heading.format(side), f"{side.lower()}_{field}", type_, meaning.format(word))
        for side, word in sides
    ]


def _gaps(side: str, word: str) -> list[Column]:
    field = f"{side.lower()}_gap"
    total = Column(
        f"{side} IAT Total", f"{field}_total", "i8", f"Time from the first {word} packet to the last"
    )
    return [
        total,
        *_statistics(f"{side} IAT", field, "Mean Std Max Min", "i8", f"the gaps between {word} packets"),
    ]


def _bulks(side: str, word: str) -> list[Column]:
    field = f"{side.lower()}_bulk"
    return [
        Column(f"{side} Bytes/Bulk Avg", f"{field}_bytes", "f8", f"Bytes per {word} bulk"),
        Column(f"{side} Packet/Bulk Avg", f"{field}_packets", "f8", f"Packets per {word} bulk"),
        Column(f"{side} Bulk Rate Avg", f"{field}_rate", "f8", f"Bytes per second within {word} bulks"),
    ]


IDENTITY = [
    Column(
        "Flow ID",
        "flow_id",
        "text",
        "Addresses, ports and protocol of the first flow on this key; not unique",
    ),
    Column("Src IP", "src_ip", "text", "The originator's address"),
    Column("Src Port", "src_port", "i4", "The originator's port; 0 when the protocol has none"),
    Column("Dst IP", "dst_ip", "text", "The responder's address"),
    Column("Dst Port", "dst_port", "i4", "The responder's port"),
    Column("Protocol", "protocol", "i4", "IP protocol number"),
    Column("Timestamp", "start", "time", "The first packet's time, UTC"),
]

MEASURES = [
    Column("Flow Duration", "duration", "i8", "The last packet's time minus the first's"),
    Column("Total Fwd Packet", "fwd_packets", "i4", "Forward packets"),
    Column("Total Bwd packets", "bwd_packets", "i4", "Backward packets"),
    *_both("Total Length of {} Packet", "bytes", "i8", "Sum of {} lengths"),
    *_statistics("Fwd Packet Length", "fwd_length", "Max Min Mean Std", "i4", "the forward lengths"),
    *_statistics("Bwd Packet Length", "bwd_length", "Max Min Mean Std", "i4", "the backward lengths"),
    Column("Flow Bytes/s", "byte_rate", "f8", "All payload over the duration; -1 when that is 0"),
    Column("Flow Packets/s", "packet_rate", "f8", "All packets over the duration; -1 when that is 0"),
    *_statistics("Flow IAT", "gap", "Mean Std Max Min", "i8", "the gaps between packets"),
    *_gaps("Fwd", "forward"),
    *_gaps("Bwd", "backward"),
    *_both("{} PSH Flags", "psh", "i4", "Packets sent {} with PSH"),
    *_both("{} URG Flags", "urg", "i4", "Packets sent {} with URG"),
    *_both("{} RST Flags", "rst", "i4", "Packets sent {} with RST"),
    *_both("{} Header Length", "header_bytes", "i8", "Sum of {} transport header bytes"),
    *_both(
        "{} Packets/s", "packet_rate", "f8", "Packets sent {} over the duration; 0 unless that is positive"
    ),
    *_statistics("Packet Length", "length", "Min Max Mean Std", "i4", "all lengths"),
    Column("Packet Length Variance", "length_variance", "f8", "Variance of all lengths"),
    *(
        Column(f"{flag} Flag Count", flag.lower(), "i4", f"Packets with {flag}, both directions")
        for flag in ("FIN", "SYN", "RST", "PSH", "ACK", "URG", "CWR", "ECE")
    ),
    Column(
        "Down/Up Ratio", "down_up_ratio", "f8", "Backward packets over forward packets; 0 without the latter"
    ),
    Column("Average Packet Size", "size_mean", "f8", "The same as Packet Length Mean"),
    *_both("{} Segment Size Avg", "segment_mean", "f8", "The same as the mean {} length"),
    *_bulks("Fwd", "forward"),
    *_bulks("Bwd", "backward"),
    *(
        Column(
            f"Subflow {side} {unit}",
            f"{side.lower()}_subflow_{unit.lower()}",
            "f8",
            f"{word} {unit.lower()} over the number of gaps above 1 s; 0 without one",
        )
        for side, word in (("Fwd", "Forward"), ("Bwd", "Backward"))
        for unit in ("Packets", "Bytes")
    ),
    Column(
        "FWD Init Win Bytes", "fwd_window", "i4", "The first packet's TCP window if it is forward, else 0"
    ),
    Column("Bwd Init Win Bytes", "bwd_window", "i4", "The first backward TCP window that is not 0"),
    *_both("{} Act Data Pkts", "data_packets", "i4", "Packets sent {} with payload"),
    *_both(
        "{} Seg Size Min",
        "header_min",
        "i4",
        "Smallest {0} transport header if the first packet is {0}, else 0",
    ),
    *_statistics("Active", "active", "Mean Std Max Min", "i8", "the stretches that end at a gap above 5 s"),
    *_statistics("Idle", "idle", "Mean Std Max Min", "i8", "the gaps above 5 s"),
    Column("ICMP Code", "icmp_code", "i4", "Of the first packet; -1 when not ICMP or ICMPv6"),
    Column("ICMP Type", "icmp_type", "i4", "Of the first packet; -1 when not ICMP or ICMPv6"),
]

COLUMNS = IDENTITY + MEASURES

# The bits of a flow's marks.
TO_THE_SECOND, TO_THE_MINUTE = 1, 2  # its start is an estimate within the time that was written
NO_TIME, NO_ADDRESSES = 4, 8
ARTEFACT = 16  # no flow of its own: the end of an earlier row's close, or a frame that was not IP
COARSE = TO_THE_SECOND | TO_THE_MINUTE
GRAINS = (0, SECOND, 60 * SECOND)  # by marks & COARSE

FLOW = layout(
    clock="i8",  # when the flow left the meter, on a clock that never runs backwards
    start="i8",
    src_hi="i8",
    src_lo="i8",
    dst_hi="i8",
    dst_lo="i8",
    src_port="i4",
    dst_port="i4",
    protocol="i4",
    id_reversed="u1",  # the first flow on this key ran the other way
    marks="u1",  # what a flow file could not say; 0 from the meter
    handshake_seen="?",  # in this flow or an earlier slice of its connection, so the direction is certain
    is_retry="?",  # it opens with the same SYN as the flow before it
    **{column.field: column.type for column in sorted(MEASURES, key=lambda column: column.type == "i4")},
)


def grains_of(flows: Array) -> Array:
    """In microseconds; 1 for an exact time."""
    return np.maximum(GRAINS, 1)[flows["marks"] & COARSE]
