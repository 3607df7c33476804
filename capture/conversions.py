"""Brings each CICFlowMeter revision's columns to the schema's meanings, row by row.

Each function changes a block's columns, which are floats under their fields' names. What a revision
does not hold is estimated from what it does. Training passes flows through the same estimates.
"""

from typing import TypeAlias

import numpy as np

from flowsight.capture.decoder import LONGEST_TCP_HEADER
from flowsight.capture.jit import Array
from flowsight.capture.packets import TCP, UDP
from flowsight.capture.schema import SECOND

Columns: TypeAlias = dict[str, Array]

SIDES = ("fwd", "bwd")
FLAGS = ("fin", "syn", "rst", "psh", "ack", "urg", "cwr", "ece")
FLAGS_OF_2017 = ("rst", "psh", "ece", "syn", "ack", "fin", "urg", "cwr")  # what the columns of FLAGS hold
SHORTEST_FRAME, ETHERNET_AND_IP, UDP_HEADER, TCP_HEADER, TCP_TIMESTAMPS = 60, 34, 8, 20, 12
PADDED = SHORTEST_FRAME - ETHERNET_AND_IP  # a transport header and payload below this are padded up to it
_SYN_OPTIONS = 20, 12  # bytes, as is usual with timestamps and without
COOKED_IP, _COOKED_EXTRA = 2048, 2  # the port's protocol on a Linux cooked link, whose header is longer
_NEAR_TIMEOUT = 100 * SECOND  # a row this long may have been cut at 120 s rather than closed
_LENGTHS = ("bytes", "length_max", "length_min", "length_std")


def _over(amount: Array, divisor: Array) -> Array:
    return np.divide(amount, divisor, out=np.zeros(len(amount)), where=divisor > 0)


def _packets(c: Columns) -> Array:
    return c["fwd_packets"] + c["bwd_packets"]


def _squares(c: Columns, side: str) -> Array:
    """The sum of the squares of a side's lengths."""
    packets = c[f"{side}_packets"]
    return np.maximum(packets - 1, 0) * c[f"{side}_length_std"] ** 2 + _over(c[f"{side}_bytes"] ** 2, packets)


def _deviation(squares: Array, total: Array, count: Array) -> Array:
    return np.sqrt(_over(np.maximum(squares - _over(total**2, count), 0), count - 1))


def _empty(c: Columns, side: str, chosen: Array) -> None:
    for name in _LENGTHS:
        c[f"{side}_{name}"] = np.where(chosen, 0, c[f"{side}_{name}"])


def _likely_data_packets(c: Columns, side: str) -> Array:
    """As many packets of the largest length as the deviation allows, and the fewest that can make up the rest."""
    packets, size, most = (c[f"{side}_{name}"] for name in ("packets", "bytes", "length_max"))
    squares = _squares(c, side)
    full = np.floor(np.minimum(_over(squares, most**2), _over(size, most)) + 1e-3)
    rest, rest_squares = np.maximum(size - full * most, 0), squares - full * most**2
    more = np.minimum(_over(rest**2, rest_squares), np.minimum(rest, full + 1))  # Cauchy-Schwarz
    fewest = full + np.maximum(np.ceil(more - 1e-3), rest > 0)
    fewest = np.maximum(fewest, c[f"{side}_psh"] * (size > 0))
    return np.where(c[f"{side}_length_min"] > 0, packets, np.minimum(fewest, packets))


def _count_data_packets(c: Columns) -> None:
    """Before 2023 the forward count left out the first packet, and there was no backward one."""
    counted = np.minimum(c["fwd_data_packets"], np.minimum(c["fwd_packets"], c["fwd_bytes"]))
    estimate = _likely_data_packets(c, "fwd")
    c["fwd_data_packets"] = np.where(
        counted > 0, counted + ((estimate > counted) & (c["syn"] == 0)), estimate
    )
    c["bwd_data_packets"] = _likely_data_packets(c, "bwd")


def _count_pushes_back(c: Columns) -> None:
    """A packet with PSH has payload, so those that the originator cannot have sent are the responder's."""
    pushes = np.minimum(c["psh"] - c["fwd_data_packets"], np.minimum(c["bwd_packets"], c["bwd_bytes"]))
    c["bwd_data_packets"] = np.maximum(c["bwd_data_packets"], pushes)


def _derive(c: Columns) -> None:
    """The columns that follow from each side's counts and lengths."""
    packets, size, seconds = _packets(c), c["fwd_bytes"] + c["bwd_bytes"], c["duration"] / SECOND
    for side in SIDES:
        mean = _over(c[f"{side}_bytes"], c[f"{side}_packets"])
        c[f"{side}_length_mean"] = c[f"{side}_segment_mean"] = mean
        c[f"{side}_packet_rate"] = _over(c[f"{side}_packets"], seconds)
    c["byte_rate"], c["packet_rate"] = (np.where(seconds > 0, _over(n, seconds), -1) for n in (size, packets))
    c["length_mean"] = c["size_mean"] = _over(size, packets)
    c["length_std"] = _deviation(_squares(c, "fwd") + _squares(c, "bwd"), size, packets)
    c["length_variance"] = c["length_std"] ** 2
    c["length_max"] = np.maximum(c["fwd_length_max"], c["bwd_length_max"])
    least, is_two_way = (c["fwd_length_min"], c["bwd_length_min"]), c["fwd_packets"] * c["bwd_packets"] > 0
    c["length_min"] = np.where(is_two_way, np.minimum(*least), np.maximum(*least))
    c["down_up_ratio"] = _over(c["bwd_packets"], c["fwd_packets"])
    for name in ("fwd_window", "bwd_window"):
        c[name] = np.maximum(c[name], 0)


def _share_resets(c: Columns, is_the_responders: Array) -> None:
    answers_probes = (c["rst"] == c["bwd_packets"]) & (c["ack"] <= c["bwd_packets"]) & (c["syn"] < 2)
    by_responder = (is_the_responders | answers_probes) & (c["bwd_packets"] > 0)
    c["bwd_rst"] = np.where(by_responder, np.minimum(c["rst"], c["bwd_packets"]), 0)
    c["fwd_rst"] = np.where(by_responder, 0, np.minimum(c["rst"], c["fwd_packets"]))


def _estimate_flags(c: Columns) -> None:
    """From the first packet's flags, which are all that the row holds, and the shape of the exchange.

    The row has the last backward window, and most resets have one of 0. A SYN-ACK has options if the SYN had.
    """
    is_tcp, sent, received = c["protocol"] == TCP, c["fwd_packets"], c["bwd_packets"]
    has_syn, has_ack, has_fin, has_rst = (c[flag] > 0 for flag in ("syn", "ack", "fin", "rst"))
    opens, is_bare = has_syn & ~has_ack, c["fwd_bytes"] + c["bwd_bytes"] == 0
    are_plain = (c["bwd_bytes"] == 0) & (c["bwd_header_bytes"] <= TCP_HEADER * received)
    ignores_options = opens & are_plain & (sent == received) & (c["fwd_header_bytes"] > TCP_HEADER * sent)
    is_reset = is_tcp & (received > 0) & ((c["bwd_window"] == 0) | (ignores_options & is_bare))
    is_refused = is_reset & are_plain
    are_alike = c["fwd_header_bytes"] <= sent * c["fwd_header_min"]
    repeats = is_tcp & (is_refused | ((received == 0) & is_bare & (are_alike | (sent <= 2))))
    is_half_open = opens & is_bare & ~repeats & (received > 0) & (sent <= 2) & ~is_reset
    is_finished = (
        opens
        & ~(repeats | is_half_open | is_reset)
        & (c["duration"] < _NEAR_TIMEOUT)
        & (sent + received >= 4)
        & ((c["bwd_bytes"] > 0) | is_bare | (received == 0))
    )
    aborts = is_half_open & (sent == 2)
    c["syn"] = np.select(
        [repeats, is_half_open], [has_syn * sent, 1 + received], has_syn + opens * (received > 0) * 1
    )
    c["ack"] = is_tcp * np.select(
        [repeats, is_half_open],
        [has_ack * sent + received * ~has_ack, received],
        np.maximum(sent + received - ~has_ack, 0),
    )
    c["fin"] = np.where(is_finished, 1 + (received > 0), has_fin)
    c["fwd_rst"] = np.where(repeats, has_rst * sent, has_rst | aborts)
    c["bwd_rst"] = np.where(is_refused, received, is_reset)
    c["rst"] = c["fwd_rst"] + c["bwd_rst"]


def _strip_padding(c: Columns) -> None:
    """Some builds count Ethernet padding, which gives a bare ACK 6 bytes and an empty UDP probe 18."""
    is_tcp = c["protocol"] == TCP
    padding = PADDED - TCP_HEADER
    all_seem_data = (c["fwd_data_packets"] == c["fwd_packets"] - 1) & (c["fwd_packets"] > 2)
    is_padded = (c["fwd_header_min"] == TCP_HEADER) & all_seem_data & (c["fwd_length_min"] <= padding)
    is_probe = (c["protocol"] == UDP) & (c["bwd_packets"] == 0) & (c["fwd_length_max"] == PADDED - UDP_HEADER)
    for side in SIDES:
        packets, size, most, least = (c[f"{side}_{name}"] for name in ("packets", *_LENGTHS[:3]))
        is_plain = is_tcp & (c[f"{side}_header_bytes"] <= TCP_HEADER * (packets + 1))
        squares, data = _squares(c, side), _likely_data_packets(c, side)
        above = size - padding * packets  # Cauchy-Schwarz on the lengths less their padding
        beyond = np.ceil(_over(above**2, squares - padding * (size + above)) - 1e-3)
        data = np.where(least == padding, beyond, data)
        bare = np.maximum(packets - data - (least == 0), 0) * (is_plain & (is_padded | (least == padding)))
        bare = np.minimum(bare, (size - most) // padding)
        c[f"{side}_bytes"] = size - padding * bare
        c[f"{side}_length_std"] = np.where(
            bare > 0,
            _deviation(squares - padding**2 * bare, size - padding * bare, packets),
            c[f"{side}_length_std"],
        )
        c[f"{side}_length_min"] = np.where(bare > 0, 0, least)
        if side == "fwd":
            c["fwd_data_packets"] = c["fwd_data_packets"] - bare
        only_padding = is_tcp & ((most == padding) | ((most == padding - 4) & (c["syn"] > 0)))
        _empty(c, side, only_padding | is_probe)


def _move_first_packet_forward(c: Columns) -> None:
    """The build of 2019 counts it as backward. Its length is in Average Packet Size, which has it twice."""
    sent, received, duration = c["fwd_packets"], c["bwd_packets"], c["duration"]
    moves = received > 0
    first = np.rint(c["size_mean"] * (sent + received)) - c["fwd_bytes"] - c["bwd_bytes"]
    first = np.clip(first, 0, np.minimum(c["bwd_length_max"], c["bwd_bytes"]))
    is_answered_syn = (c["syn"] > 0) & (received == 2) & (sent == 0) & (c["bwd_window"] == 0)
    header = np.where(
        is_answered_syn, c["bwd_header_bytes"] - TCP_HEADER, _over(c["bwd_header_bytes"], received)
    )
    for side, sign in (("fwd", 1), ("bwd", -1)):
        squares = _squares(c, side) + sign * first**2
        packets = c[f"{side}_packets"] = c[f"{side}_packets"] + sign * moves
        size = c[f"{side}_bytes"] = c[f"{side}_bytes"] + sign * first
        c[f"{side}_length_std"] = _deviation(squares, size, packets)
        c[f"{side}_header_bytes"] = np.maximum(c[f"{side}_header_bytes"] + sign * np.rint(header), 0)
    c["fwd_length_max"] = np.maximum(c["fwd_length_max"], first)
    c["fwd_length_min"] = np.where(sent > 0, np.minimum(c["fwd_length_min"], first), first)
    mean = _over(c["bwd_bytes"], c["bwd_packets"])
    c["bwd_length_max"] = np.minimum(
        c["bwd_length_max"], np.ceil(mean + c["bwd_length_std"] * np.sqrt(received))
    )
    c["bwd_length_min"] = np.where(c["bwd_packets"] < 2, mean, c["bwd_length_min"])
    c["fwd_header_min"] = np.floor(_over(c["fwd_header_bytes"], c["fwd_packets"]))
    ends_forward = c["bwd_gap_total"] < duration
    c["fwd_gap_total"] = (sent > 0) * np.where(
        ends_forward, duration, np.maximum(c["fwd_gap_total"], duration - c["gap_mean"])
    )
    c["bwd_gap_total"] = (received > 2) * np.maximum(c["bwd_gap_total"] - c["bwd_gap_min"], 0)
    for side in SIDES:
        c[f"{side}_gap_mean"] = _over(c[f"{side}_gap_total"], c[f"{side}_packets"] - 1)


def from_2022(c: Columns) -> None:
    """That build leaves the first packet out of the counts of resets by direction."""
    _count_data_packets(c)
    opens_with_reset, opens_forward = c["rst"] > c["fwd_rst"] + c["bwd_rst"], c["fwd_header_min"] > 0
    c["fwd_rst"] = c["fwd_rst"] + (opens_with_reset & opens_forward)
    c["bwd_rst"] = c["bwd_rst"] + (opens_with_reset & ~opens_forward)


def from_master(c: Columns) -> None:
    _share_resets(c, c["bwd_window"] == 0)
    _count_data_packets(c)
    _count_pushes_back(c)
    _derive(c)


def from_2019(c: Columns) -> None:
    _move_first_packet_forward(c)
    _estimate_flags(c)
    _count_data_packets(c)
    _derive(c)


def from_2017(c: Columns) -> None:
    c.update(zip(FLAGS_OF_2017, [c[flag] for flag in FLAGS], strict=True))
    for side in SIDES:  # for UDP these hold whatever an earlier TCP packet left behind
        by_rule = UDP_HEADER * c[f"{side}_packets"] * (c["protocol"] == UDP)
        c[f"{side}_header_bytes"] = np.where(c["protocol"] == TCP, c[f"{side}_header_bytes"], by_rule)
    c["fwd_header_min"] = np.where(
        c["protocol"] == TCP, c["fwd_header_min"], UDP_HEADER * (c["protocol"] == UDP)
    )
    _strip_padding(c)
    _estimate_flags(c)
    _count_data_packets(c)
    _derive(c)


def _count_first_packet_once(c: Columns) -> None:
    """It is a SYN if the flow has one from the originator, and otherwise taken to be an average packet."""
    sent, packets = c["fwd_packets"], _packets(c)
    is_doubled = sent > 1
    opens = (c["syn"] > 1) & (c["ack"] < packets)
    syn_length = np.minimum(c["fwd_length_min"] + _SYN_OPTIONS[0] - TCP_TIMESTAMPS, c["fwd_length_max"])
    first = is_doubled * np.where(opens & (sent > 2), syn_length, np.rint(_over(c["fwd_bytes"], sent)))
    squares = _squares(c, "fwd") - first**2
    c["fwd_packets"], c["fwd_bytes"] = sent - is_doubled, c["fwd_bytes"] - first
    c["fwd_length_std"] = _deviation(squares, c["fwd_bytes"], c["fwd_packets"])
    c["ack"] = c["ack"] - (is_doubled & ~opens & (c["ack"] > 1))
    c["syn"] = c["syn"] - (is_doubled & (c["syn"] > 1))
    for flag in ("fin", "rst", "psh", "fwd_psh"):
        c[flag] = c[flag] - (is_doubled & ~opens & (c[flag] >= sent) & (sent == 2))
    c["fwd_data_packets"] = c["fwd_data_packets"] - (is_doubled & ~opens)


def _strip_frames(c: Columns, link: Array) -> None:
    """The port's lengths are whole frames. A side's smallest frame shows whether TCP carries timestamps."""
    is_tcp, plain = c["protocol"] == TCP, link + TCP_HEADER
    is_probe = ~is_tcp & (c["bwd_packets"] == 0) & (c["fwd_length_max"] == SHORTEST_FRAME)
    for side in SIDES:
        packets, size, most, least = (c[f"{side}_{name}"] for name in ("packets", *_LENGTHS[:3]))
        bare = np.where(is_tcp, np.minimum(least, plain + TCP_TIMESTAMPS), link + UDP_HEADER)
        header = np.where(is_tcp & (bare == SHORTEST_FRAME), plain, bare)
        syn_frame = plain + np.where(bare > SHORTEST_FRAME, *_SYN_OPTIONS)
        options = (c["syn"] > 0) * np.maximum(syn_frame - bare, 0)
        c[f"{side}_length_max"] = np.maximum(most - header, 0)
        c[f"{side}_length_min"] = np.maximum(least - bare, 0)
        c[f"{side}_bytes"] = np.maximum(size - bare * packets - options, c[f"{side}_length_max"])
        c[f"{side}_header_bytes"] = np.maximum(header - link, 0) * packets
        may_be_options = (c[f"{side}_psh"] == 0) & (most <= link + LONGEST_TCP_HEADER)
        is_bare = is_tcp & (may_be_options | ((most <= SHORTEST_FRAME) & (c["ack"] <= c["bwd_packets"])))
        _empty(c, side, is_bare | is_probe)
        if side == "fwd":
            c["fwd_header_min"] = np.maximum(header - link, 0)
            c["fwd_data_packets"] = c["fwd_data_packets"] * (least != SHORTEST_FRAME)


def _from_python(c: Columns, doubles_first: bool) -> None:
    is_cooked = c["protocol"] == COOKED_IP
    has_flags = sum(c[name] for name in ("syn", "ack", "fin", "rst", "fwd_window")) > 0
    c["protocol"] = np.where(is_cooked, np.where(has_flags, TCP, UDP), c["protocol"])
    for side in SIDES:  # from the population's deviation to the sample's
        packets = c[f"{side}_packets"]
        c[f"{side}_length_std"] = c[f"{side}_length_std"] * np.sqrt(_over(packets, packets - 1))
    gaps = _packets(c) - 1
    squares = np.maximum(gaps * (c["gap_std"] ** 2 + c["gap_mean"] ** 2), (gaps == 1) * c["duration"] ** 2)
    if doubles_first:
        _count_first_packet_once(c)
    gaps = _packets(c) - 1
    c["gap_mean"], c["gap_std"] = _over(c["duration"], gaps), _deviation(squares, c["duration"], gaps)
    c["gap_max"] = np.where(gaps == 1, c["duration"], c["gap_max"])
    for side in SIDES:  # the port writes 0 for a single gap
        gaps, written = c[f"{side}_packets"] - 1, c[f"{side}_gap_total"]
        c[f"{side}_gap_total"] = np.where(
            (gaps == 1) & (written == 0),
            c["duration"] * _over(gaps, _packets(c) - 1 - (_packets(c) > 3)),
            written,
        )
        c[f"{side}_gap_mean"] = _over(c[f"{side}_gap_total"], gaps)
    link = ETHERNET_AND_IP + _COOKED_EXTRA * is_cooked
    is_shorter = (c["bwd_length_min"] <= SHORTEST_FRAME) & (c["fwd_length_min"] > SHORTEST_FRAME)
    _share_resets(c, (c["bwd_window"] == 0) | is_shorter)
    _strip_frames(c, link)
    _count_data_packets(c)
    _derive(c)


def from_python(c: Columns) -> None:
    _from_python(c, doubles_first=True)


def from_early_python(c: Columns) -> None:
    _from_python(c, doubles_first=False)
