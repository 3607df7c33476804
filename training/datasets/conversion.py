"""Rows from Zeek, Argus or NetFlow as the flows that the meter would have made, as far as they tell."""

from collections.abc import Callable, Mapping
from unicodedata import normalize

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from flowsight.capture.conversions import SIDES, TCP_HEADER
from flowsight.capture.flow_cells import Cells, matches
from flowsight.capture.jit import Array
from flowsight.capture.packets import ACK, FIN, ICMP, ICMPV6, MAX_TIME_NS, PSH, RST, SYN, TCP, UDP
from flowsight.capture.schema import FLOW, SECOND
from flowsight.training.datasets import vocabulary
from flowsight.training.datasets.formats import Format

_MAX_PACKETS, _MAX_BYTES, _MAX_DURATION = 2**29, 2**50, 2**32
_IPV4_HEADER, _IPV6_HEADER, _DATAGRAM_HEADER = 20, 40, 8
_TCP_OPTIONS = 24  # bytes; the most that a usual SYN has
_HEX = r"(?i)^0x[0-9a-f]{1,8}$"
_MAC = r"(?i)^([0-9a-f]{1,2}:){5}[0-9a-f]{1,2}$"


def looked_up(cells: Cells, heading: str, meaning: Callable[[str], int]) -> Array:
    """Each distinct word is looked up once."""
    coded = cells.texts(heading).dictionary_encode()
    return np.array(list(map(meaning, coded.dictionary.to_pylist())), np.int64)[coded.indices.to_numpy()]


def port_numbers(cells: Cells, heading: str) -> Array:
    """As ``Cells.numbers``, but Argus writes some in hexadecimal."""
    texts = cells.texts(heading)
    is_hex, values = matches(texts, _HEX), np.empty(len(texts))
    values[is_hex] = pc.utf8_lower(texts.filter(is_hex)).cast(pa.int64()).to_numpy()
    values[~is_hex] = cells.column(heading).only(~is_hex).numbers(heading)
    return values


def is_ip(cells: Cells, headings: Mapping[str, str]) -> Array:
    """Argus also records frames between MAC addresses, which the meter never does."""
    if "src_ip" not in headings:
        return np.ones(len(cells.rows), bool)
    return ~matches(cells.texts(headings["src_ip"]), _MAC)


class Converter:
    """``headings`` go from the format's roles to the file's own columns, for those that it has."""

    def __init__(self, cells: Cells, form: Format, headings: Mapping[str, str]) -> None:
        self._cells, self._form, self._headings = cells, form, headings

    def flows(self) -> Array:
        flows = np.zeros(len(self._cells.rows), FLOW)
        self._identify(flows)
        self._time(flows)
        sizes = self._sizes()
        for side, packets, size in zip(SIDES, self._packets(sizes), sizes, strict=True):
            flows[f"{side}_packets"] = np.nan_to_num(packets)
            flags = self._flags(side) * (flows["protocol"] == TCP) * (packets != 0)
            flows[f"{side}_bytes"] = self._payload(flows, side, size, flags)
            _count_flags(flows, side, flags)
        _derive(flows)
        for side in SIDES:
            if f"{side}_gap_ms" in self._headings:
                gaps = np.nan_to_num(self._amount(f"{side}_gap_ms", _MAX_DURATION)) * (SECOND // 1000)
                flows[f"{side}_gap_mean"] = gaps * (flows[f"{side}_packets"] > 1)
        return flows

    def _amount(self, role: str, most: int) -> Array:
        """NaN where the file does not say."""
        if role not in self._headings:
            return np.full(len(self._cells.rows), np.nan)
        values = self._cells.numbers(self._headings[role])
        self._cells.require(
            self._headings[role], ~((values < 0) | (values > most)), f"not from 0 to {most:,}"
        )
        if role.endswith(("packets", "bytes", "size")):  # 12.983 may be another country's 12,983
            self._cells.require(self._headings[role], ~(values % 1 > 0), "not a whole number")
        return values

    def _word(self, role: str, meaning: Callable[[str], int]) -> Array:
        return looked_up(
            self._cells,
            self._headings[role],
            lambda word: meaning(normalize("NFKC", word).lower().rstrip(".")),
        )

    def _short(self, role: str) -> Array:
        """0 unless it is a 16-bit number: the sets have -1, blanks and a few larger values for no port."""
        values = port_numbers(self._cells, self._headings[role])
        return np.where((values >= 0) & (values < 2**16), values, 0).astype(np.int32)

    def _identify(self, flows: Array) -> None:
        for end in ("src", "dst"):
            if f"{end}_ip" in self._headings:
                flows[f"{end}_hi"], flows[f"{end}_lo"] = self._cells.addresses(self._headings[f"{end}_ip"])
            if f"{end}_port" in self._headings:
                flows[f"{end}_port"] = self._short(f"{end}_port")
        if "dst_port" not in self._headings:
            flows["dst_port"] = self._word("service", vocabulary.usual_port)
        protocol = self._word("protocol", vocabulary.protocol_number)
        flows["protocol"] = np.where((protocol == ICMP) & _is_ipv6(flows), ICMPV6, protocol)
        for field in ("src_port", "dst_port"):
            flows[field] *= np.isin(protocol, (TCP, UDP))
        for field, values in zip(("icmp_type", "icmp_code"), self._icmp(), strict=True):
            flows[field] = np.where(np.isin(protocol, (ICMP, ICMPV6)), np.minimum(values, 255), -1)

    def _icmp(self) -> tuple[Array, Array]:
        if "icmp_type" in self._headings:
            return self._short("icmp_type"), self._short("icmp_code")
        if "icmp_type_code" in self._headings:
            return np.divmod(self._short("icmp_type_code"), 256)
        if "icmp_code_type" in self._headings:
            return np.divmod(self._short("icmp_code_type"), 256)[::-1]
        types = self._word("service", vocabulary.icmp_type)
        return types, np.minimum(types, 0)

    def _time(self, flows: Array) -> None:
        if "written_start" in self._headings:
            flows["start"] = self._cells.times(self._headings["written_start"])
        elif "start" in self._headings:
            seconds = self._amount("start", MAX_TIME_NS // 10**9)
            self._cells.require(self._headings["start"], ~np.isnan(seconds), "not a time")
            flows["start"] = np.rint(seconds * SECOND)
        duration, wrap = np.nan_to_num(self._amount("duration", _MAX_DURATION)), self._form.duration_wraps_at
        is_wrapped = (duration > 0.9 * wrap) & (duration <= wrap)
        flows["duration"] = np.rint(
            np.where(is_wrapped, wrap - duration, duration) * self._form.duration_unit
        )

    def _sizes(self) -> tuple[Array, Array]:
        forward = self._amount("fwd_size", _MAX_BYTES)
        if "size" in self._headings:
            return forward, np.maximum(self._amount("size", _MAX_BYTES) - forward, 0)
        return forward, self._amount("bwd_size", _MAX_BYTES)

    def _packets(self, sizes: tuple[Array, Array]) -> tuple[Array, Array]:
        if "packets" not in self._headings:
            return self._amount("fwd_packets", _MAX_PACKETS), self._amount("bwd_packets", _MAX_PACKETS)
        total = self._amount("packets", _MAX_PACKETS)
        smallest = self._form.link_header + _IPV4_HEADER + TCP_HEADER
        most_forward, most_backward = (np.maximum(size // smallest, size > 0) for size in sizes)
        backward = np.minimum(np.maximum(total // 2, total - most_forward), most_backward)
        return total - backward, backward

    def _flags(self, side: str) -> Array:
        if f"{side}_flags" in self._headings:
            return self._short(f"{side}_flags")
        return self._word("state", lambda state: vocabulary.flag_bits(state, SIDES.index(side)))

    def _payload(self, flows: Array, side: str, size: Array, flags: Array) -> Array:
        """What is left of the size without headers. TCP options count as payload unless the file states it."""
        packets, is_tcp = flows[f"{side}_packets"].astype(np.int64), flows["protocol"] == TCP
        transport = np.where(
            is_tcp, TCP_HEADER, _DATAGRAM_HEADER * np.isin(flows["protocol"], (UDP, ICMP, ICMPV6))
        )
        headers = self._form.link_header + np.where(_is_ipv6(flows), _IPV6_HEADER, _IPV4_HEADER) + transport
        left = np.maximum(size - packets * headers, 0)
        left[is_tcp & (flags & PSH == 0) & (left <= packets * _TCP_OPTIONS)] = 0
        # Zeek takes TCP's payload from sequence numbers, which can jump, and gives none for a lone datagram.
        stated = self._amount(f"{side}_bytes", _MAX_BYTES)
        return np.nan_to_num(np.where(is_tcp | np.isnan(left), np.fmin(stated, left), left))


def _is_ipv6(flows: Array) -> Array:
    return flows["src_hi"] != 0


def _count_flags(flows: Array, side: str, flags: Array) -> None:
    """Each flag that was seen counts once, but SYN is on all that never got further, and ACK on the rest."""
    fin, syn, rst, psh, ack = (flags & bit != 0 for bit in (FIN, SYN, RST, PSH, ACK))
    packets, opens = flows[f"{side}_packets"], syn & (side == "fwd")
    flows["syn"] += syn * np.where(ack, 1, np.maximum(packets - fin - rst, 1))
    flows["ack"] += ack * np.maximum(packets - opens, 0)
    flows["fin"] += fin
    flows[f"{side}_rst"], flows[f"{side}_psh"] = rst, psh & (flows[f"{side}_bytes"] > 0)
    flows["handshake_seen"] |= opens


def _ratio(above: Array, below: Array, otherwise: int = 0) -> Array:
    return np.divide(above, below, out=np.full(len(above), float(otherwise)), where=below > 0)


def _derive(flows: Array) -> None:
    """The columns that follow from the totals."""
    packets, size, rst, psh = (
        flows[f"fwd_{name}"] + flows[f"bwd_{name}"] for name in ("packets", "bytes", "rst", "psh")
    )
    seconds = flows["duration"] / SECOND
    flows["rst"], flows["psh"] = rst, psh
    flows["length_mean"] = flows["size_mean"] = _ratio(size, packets)
    flows["byte_rate"], flows["packet_rate"] = _ratio(size, seconds, -1), _ratio(packets, seconds, -1)
    flows["gap_mean"] = _ratio(flows["duration"], packets - 1)
    flows["down_up_ratio"] = _ratio(flows["bwd_packets"], flows["fwd_packets"])
    for side in SIDES:
        own, sent = flows[f"{side}_packets"], flows[f"{side}_bytes"]
        flows[f"{side}_length_mean"] = flows[f"{side}_segment_mean"] = _ratio(sent, own)
        flows[f"{side}_packet_rate"] = _ratio(own, seconds)
        flows[f"{side}_gap_mean"] = flows["gap_mean"] * (own == packets)
        flows[f"{side}_data_packets"] = own * ((sent > 0) & (flows["protocol"] != TCP))
