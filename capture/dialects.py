"""CICFlowMeter's revisions, which give the same headings to different quantities, and how to tell them apart."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flowsight.capture import conversions
from flowsight.capture.conversions import FLAGS, SIDES, Columns
from flowsight.capture.headings import field_of, squashed
from flowsight.capture.packets import TCP
from flowsight.capture.schema import MEASURES, SECOND


def _both(*names: str) -> tuple[str, ...]:
    return tuple(f"{side}_{name}" for side in SIDES for name in names)


def _having(*parts: str) -> tuple[str, ...]:
    return tuple(column.field for column in MEASURES if any(part in column.field for part in parts))


TIME_FIELDS = _having("duration", "gap", "active", "idle")
SIGNS = (  # the columns by whose values a dialect is known
    *("protocol", "duration", "packet_rate", "fwd_header_min", "fwd_length_min", "syn", "ack", "psh"),
    *_both("packets", "window"),
)
_ALWAYS = (
    *("dst_port", "duration", "gap_mean", "gap_std", "gap_max", "syn", "fin", "ack"),
    *_both("packets", "bytes", "length_max", "length_std"),
)
_EXACT = (*_ALWAYS, "fwd_data_packets", *_both("length_mean", "gap_mean", "rst"))
_ORIGINAL = (*_ALWAYS, "rst", "bwd_window", *_both("length_min", "gap_mean"))
_FIRST_FLAGS = (*_ORIGINAL, *_both("header_bytes"))
_OF_PYTHON = (*_ALWAYS, "rst", "bwd_window", *_both("length_min", "gap_total", "psh"))
_UNLIKE = (*_having("bulk", "subflow"), "bwd_header_min")
_UNLIKE_IN_JAVA = (*_UNLIKE, "bwd_window", *_both("psh", "urg"))
_ESTIMATED = "the counts of data packets and the side that sent a reset"
_FLAGS_ESTIMATED = "the counts of flags and of data packets"


class Dialect(NamedTuple):
    name: str
    title: str
    convert: Callable[[Columns], None] | None
    needs: tuple[str, ...]  # without these its flows cannot be scored
    uses: tuple[str, ...] = ()  # these improve its estimates
    masked: tuple[str, ...] = ()  # these mean something that cannot be converted, and read as 0
    estimated: str = ""
    time_unit: int = 1  # microseconds
    is_original: bool = False  # writes local times, day first, and makes a second row of the end of a close
    has_bare_hours: bool = False  # from 1 to 12, without AM or PM

    @property
    def unread(self) -> set[str]:
        return set(self.masked) - {*self.needs, *self.uses}


CORRECTED = Dialect("corrected", "the corrected CICFlowMeter", None, (*_EXACT, "bwd_data_packets"))
CORRECTED_2022 = Dialect(
    "corrected-2022",
    "the corrected CICFlowMeter of 2022",
    conversions.from_2022,
    _EXACT,
    ("rst", "fwd_header_min", *_both("psh", "length_min")),
    (*_having("subflow"), "bwd_window"),
)
MASTER = Dialect(
    "master",
    "the original CICFlowMeter of 2020 or later",
    conversions.from_master,
    _ORIGINAL,
    ("fwd_data_packets", "psh"),
    _UNLIKE_IN_JAVA,
    _ESTIMATED,
    is_original=True,
)
V2019 = Dialect(
    "v2019",
    "the original CICFlowMeter of 2019 (DAPT2020)",
    conversions.from_2019,
    (*_FIRST_FLAGS, "size_mean", *_both("gap_total")),
    ("fwd_data_packets", "bwd_gap_min"),
    _UNLIKE_IN_JAVA,
    _FLAGS_ESTIMATED,
    is_original=True,
)
V2017 = Dialect(
    "v2017",
    "the original CICFlowMeter of 2017 (CIC-IDS2017, CSE-CIC-IDS2018, CIC-DDoS2019)",
    conversions.from_2017,
    (*(field for field in _FIRST_FLAGS if field not in ("syn", "rst")), "psh", "urg"),
    ("fwd_data_packets", "fwd_header_min", *FLAGS),
    _UNLIKE_IN_JAVA,
    _FLAGS_ESTIMATED,
    is_original=True,
    has_bare_hours=True,
)
PYTHON = Dialect(
    "python",
    "the Python cicflowmeter",
    conversions.from_python,
    _OF_PYTHON,
    ("fwd_data_packets", "fwd_window", "psh"),
    (*_UNLIKE, *_having("active", "idle"), "cwr", "gap_min", *_both("gap_min", "gap_std")),
    f"payload lengths, {_ESTIMATED}",
    time_unit=SECOND,
)
EARLY_PYTHON = PYTHON._replace(
    name="python-0.2", title="the Python cicflowmeter 0.2", convert=conversions.from_early_python, time_unit=1
)
DIALECTS = {
    dialect.name: dialect
    for dialect in (CORRECTED, CORRECTED_2022, MASTER, V2019, V2017, PYTHON, EARLY_PYTHON)
}


def _python_release(values: Columns) -> Dialect:
    """A rate is per second in both, so with the duration it gives the unit of time."""
    packets, spans = values["fwd_packets"] + values["bwd_packets"], values["duration"] * values["packet_rate"]
    is_early = (spans > 1000 * packets) | (packets == 1)
    return EARLY_PYTHON if is_early.sum() > ((spans > 0) & ~is_early).sum() else PYTHON


def dialect_by_headings(names: list[str]) -> Dialect | None:
    """None where the values must tell."""
    keys, fields = set(map(squashed, names)), set(map(field_of, names))
    if fields & {"bwd_data_packets", "bwd_header_min"}:
        return CORRECTED
    if fields & {"fwd_rst", "bwd_rst"} or "totaltcpflowtime" in keys:
        return CORRECTED_2022
    return V2017 if "totalbackwardpackets" in keys else None


def recognise(names: list[str], values: Columns) -> Dialect:
    """``values`` has those of SIGNS that the file has, for some of its rows, as written."""
    if dialect := dialect_by_headings(names):
        return dialect
    keys, rows = set(map(squashed, names)), len(next(iter(values.values()), ()))
    has_windows, values = "fwd_window" in values, dict.fromkeys(SIGNS, np.zeros(rows)) | values
    has_short_names = "totfwdpkts" in keys
    holds_frames = (values["fwd_length_min"] >= 28) & (values["fwd_window"] >= 0)
    is_like_the_port = "cwrflagcount" in keys or ("srcip" in keys and holds_frames.all())
    if has_short_names and "flowid" not in keys and is_like_the_port:
        return _python_release(values)
    if max(values[flag].max(initial=0) for flag in ("syn", "ack", "psh")) > 1:
        return MASTER
    lacks_windows = (values["fwd_window"] < 0) & (values["bwd_packets"] > 0) & (values["fwd_header_min"] == 0)
    has_ports = (values["protocol"] >= TCP).any()
    if (values["fwd_packets"] == 0).any() or (has_windows and has_ports and lacks_windows.all()):
        return V2019
    return V2017 if has_short_names else MASTER
