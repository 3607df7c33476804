"""What a flow file's rows say of each other: the meter remembers a connection, and a file does not."""

import numpy as np

from flowsight.capture.dialects import Dialect
from flowsight.capture.flow_times import mixed
from flowsight.capture.jit import Array
from flowsight.capture.packets import IPV4_PREFIX, TCP
from flowsight.capture.schema import ARTEFACT, SECOND, grains_of

_LINGER = 120 * SECOND  # the two halves of a close can be this far apart
_MOST_CLOSING_PACKETS = 8
_CUT_BY_TIME = 115 * SECOND
# The Java tools read any frame as IPv4, so the source of such a row begins with the frame's type:
# ARP, RARP, VLAN, IPv6, PPPoE, EAPOL, LLDP and loop detection; or with the length of a short 802.3 frame.
_FRAME_TYPES = (0x0806, 0x8035, 0x8100, 0x86DD, 0x8863, 0x8864, 0x888E, 0x88CC, 0x9000)
_SHORT_FRAME = 0x200


def connection_keys(records: Array) -> Array:
    """Of flows or packets: the same in both directions."""
    src, dst = (mixed(*(records[f"{end}_{part}"] for part in ("hi", "lo", "port"))) for end in ("src", "dst"))
    return mixed(np.minimum(src, dst), np.maximum(src, dst), records["protocol"])


def _mark_phantoms(flows: Array) -> None:
    portless = np.flatnonzero(flows["protocol"] == 0)
    sources = flows["src_lo"][portless]
    frame_type = (sources ^ IPV4_PREFIX) >> 16
    is_phantom = np.isin(frame_type, _FRAME_TYPES) | ((frame_type >= 0) & (frame_type < _SHORT_FRAME))
    flows["marks"][portless[is_phantom & (flows["src_hi"][portless] == 0)]] |= ARTEFACT


def _neighbours(flows: Array) -> tuple[Array, Array]:
    """Each TCP row that follows another on its key, and that other. Rows that open come first in a tie."""
    keys = connection_keys(flows)
    by_key = np.argsort(keys)
    is_shared = np.diff(keys[by_key]) == 0
    shared = by_key[np.append(is_shared, False) | np.append(False, is_shared)]
    shared = shared[flows["protocol"][shared] == TCP]
    shared = shared[np.lexsort([shared, flows["syn"][shared] == 0, flows["start"][shared], keys[shared]])]
    follows = np.flatnonzero(np.diff(keys[shared]) == 0)
    return shared[follows + 1], shared[follows]


def _may_end_a_close(flows: Array) -> Array:
    is_bare = (flows["protocol"] == TCP) & (flows["fwd_bytes"] + flows["bwd_bytes"] + flows["syn"] == 0)
    return is_bare & (flows["fwd_packets"] + flows["bwd_packets"] <= _MOST_CLOSING_PACKETS)


def mark_leftovers(flows: Array, dialect: Dialect) -> None:
    """For rows that cannot be linked. The end of a close is then known by its shape alone: unlike a probe,
    it carries ACK or RST and is not refused. Attacks and ordinary connections leave the same one.
    """
    if dialect.is_original:
        is_no_probe = (flows["ack"] + flows["fwd_rst"] > 0) & (flows["bwd_rst"] == 0)
        flows["marks"][_may_end_a_close(flows) & is_no_probe] |= ARTEFACT


def link_rows(flows: Array, dialect: Dialect) -> None:
    """Marks the rows that are no flows, and the rows that go on from a handshake. Times are as written."""
    if not len(flows):
        return
    _mark_phantoms(flows)
    later, earlier = _neighbours(flows)
    goes_on = flows["syn"][later] == 0
    if dialect.is_original:
        pause = flows["start"][later] - flows["start"][earlier] - flows["duration"][earlier]
        is_leftover = (
            goes_on
            & (pause <= _LINGER + grains_of(flows)[later])
            & (flows["duration"][earlier] < _CUT_BY_TIME)
            & (flows["fwd_bytes"][earlier] + flows["bwd_bytes"][earlier] + flows["syn"][earlier] > 0)
            & _may_end_a_close(flows)[later]
        )
        flows["marks"][later[is_leftover]] |= ARTEFACT
        closed = earlier[is_leftover & (flows["rst"][earlier] == 0)]
        flows["fin"][closed] = 1 + (flows["bwd_packets"][closed] > 0)
    goes_on &= (flows["src_port"][later] == flows["src_port"][earlier]) & (
        flows["src_lo"][later] == flows["src_lo"][earlier]
    )
    run_starts = np.flatnonzero(~goes_on | (np.append(-1, later[:-1]) != earlier) | ~np.roll(goes_on, 1))
    first = earlier[run_starts[np.searchsorted(run_starts, np.arange(len(later)), "right") - 1]]
    flows["handshake_seen"][later] = goes_on & (flows["syn"][first] > 0)
