"""The layouts of the published data sets, as data. Headings match whatever their case and punctuation."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from flowsight.capture.headings import LABELS, is_flow_header, names_for_flow
from flowsight.capture.schema import SECOND
from flowsight.training.datasets.dataset import BENIGN

Role: TypeAlias = Literal[
    "start",  # seconds since 1970
    "written_start",
    "src_ip",
    "dst_ip",
    "src_port",
    "dst_port",
    "protocol",
    "service",  # stands in for the ports
    "duration",
    "packets",  # of both directions
    "fwd_packets",
    "bwd_packets",
    "fwd_bytes",  # payload
    "bwd_bytes",
    "size",  # bytes with their headers, of both directions
    "fwd_size",
    "bwd_size",
    "fwd_gap_ms",
    "bwd_gap_ms",
    "state",
    "fwd_flags",  # the bits of all TCP flags that were seen
    "bwd_flags",
    "icmp_type",
    "icmp_code",
    "icmp_type_code",  # the type is the high byte
    "icmp_code_type",
]


@dataclass(frozen=True)
class Format:
    name: str
    signs: tuple[str, ...]  # these headings together give it away
    classes: tuple[str, ...]  # of these columns, the first that names a class is believed
    detail: str = ""  # a column that goes on where the class's leaves off
    rewrites: Mapping[str, str] = field(default_factory=dict)  # patterns in a label, replaced in turn
    stage: str = ""
    columns: Mapping[Role, str] = field(default_factory=dict)
    optional: tuple[Role, ...] = ()
    nominal: Sequence[str] = ()
    no_features: Sequence[str] = ()  # beyond the labels, addresses and times above
    headings: Sequence[str] = ()  # of the files that are published without any
    first_row: Mapping[str, str] = field(default_factory=dict)  # patterns that cells of such a file match
    duration_unit: int = SECOND
    duration_wraps_at: int = 0  # the meter wrote most durations as this less their value
    link_header: int = 0  # bytes of each packet's size that come before IP
    caveat: str = ""  # a clause for the report


def _words(text: str) -> list[str]:
    return text.split()


_ETHERNET = 14
_WORD, _NUMBER = r"[^\W\d].*", r"\d[\d.,e+-]*"

# The flow reader knows this one's headings and converts its rows.
CICFLOWMETER = Format(
    "CICFlowMeter",
    signs=(),
    classes=(*LABELS, "Attack", "Class"),
    stage="Stage",
    no_features=(
        *("Src MAC", "Dst MAC"),
        "SimillarHTTP",  # a URL, with the victim's address
        "Inbound",  # from the attacker's side of the firewall
    ),
)

_UNSW_PARTITION = Format(
    "UNSW-NB15",
    signs=("sttl", "ct_state_ttl"),
    classes=("attack_cat", "label"),
    rewrites={"^backdoors$": "Backdoor"},
    columns={
        "protocol": "proto",
        "service": "service",
        "state": "state",
        "duration": "dur",
        "fwd_packets": "spkts",
        "bwd_packets": "dpkts",
        "fwd_size": "sbytes",
        "bwd_size": "dbytes",
        "fwd_gap_ms": "sinpkt",
        "bwd_gap_ms": "dinpkt",
    },
    optional=("fwd_gap_ms", "bwd_gap_ms"),
    nominal=("proto", "service", "state"),
)
_UNSW_RAW = replace(
    _UNSW_PARTITION,
    signs=("srcip", "ct_state_ttl"),
    columns={
        **_UNSW_PARTITION.columns,
        "start": "stime",
        "src_ip": "srcip",
        "dst_ip": "dstip",
        "src_port": "sport",
        "dst_port": "dsport",
    },
    no_features=("ltime",),
    # Spelled as in the partitions, so that the two share all that they can.
    headings=_words(
        "srcip sport dstip dsport proto state dur sbytes dbytes sttl dttl sloss dloss service sload dload "
        "spkts dpkts swin dwin stcpb dtcpb smean dmean trans_depth response_body_len sjit djit stime ltime "
        "sinpkt dinpkt tcprtt synack ackdat is_sm_ips_ports ct_state_ttl ct_flw_http_mthd is_ftp_login "
        "ct_ftp_cmd ct_srv_src ct_srv_dst ct_dst_ltm ct_src_ltm ct_src_dport_ltm ct_dst_sport_ltm "
        "ct_dst_src_ltm attack_cat label"
    ),
    first_row={"srcip": r"[\d.]{7,}", "state": _WORD, "stime": _NUMBER},
)

_NSL_KDD = Format(
    "NSL-KDD",
    signs=("protocol_type", "dst_host_count"),
    classes=("label", "class", "attack"),
    rewrites={
        "^(apache2|back|land|mailbomb|neptune|pod|processtable|smurf|teardrop|udpstorm)$": "DoS",
        "^(ipsweep|mscan|nmap|portsweep|saint|satan)$": "Probe",
        "^(ftp_write|guess_passwd|imap|multihop|named|phf|sendmail|snmpgetattack|snmpguess|spy"
        "|warezclient|warezmaster|worm|xlock|xsnoop)$": "R2L",
        "^(buffer_overflow|httptunnel|loadmodule|perl|ps|rootkit|sqlattack|xterm)$": "U2R",
    },
    columns={
        "duration": "duration",
        "protocol": "protocol_type",
        "service": "service",
        "state": "flag",
        "fwd_bytes": "src_bytes",
        "bwd_bytes": "dst_bytes",
    },
    nominal=("protocol_type", "service", "flag"),
    no_features=("difficulty", "difficulty_level", "level"),
    headings=_words(
        "duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot "
        "num_failed_logins logged_in num_compromised root_shell su_attempted num_root num_file_creations "
        "num_shells num_access_files num_outbound_cmds is_host_login is_guest_login count srv_count "
        "serror_rate srv_serror_rate rerror_rate srv_rerror_rate same_srv_rate diff_srv_rate "
        "srv_diff_host_rate dst_host_count dst_host_srv_count dst_host_same_srv_rate dst_host_diff_srv_rate "
        "dst_host_same_src_port_rate dst_host_srv_diff_host_rate dst_host_serror_rate "
        "dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate label difficulty"
    ),
    first_row={
        "duration": _NUMBER,
        "protocol_type": _WORD,
        "flag": _WORD,
        "label": _WORD,
        "difficulty": _NUMBER,
    },
    caveat="it counts no packets",
)

_TON_IOT = Format(
    "ToN-IoT",
    signs=("conn_state", "src_ip_bytes"),
    classes=("type", "label"),
    columns={
        "start": "ts",
        "src_ip": "src_ip",
        "dst_ip": "dst_ip",
        "src_port": "src_port",
        "dst_port": "dst_port",
        "icmp_type": "src_port",
        "icmp_code": "dst_port",
        "protocol": "proto",
        "state": "conn_state",
        "duration": "duration",
        "fwd_packets": "src_pkts",
        "bwd_packets": "dst_pkts",
        "fwd_bytes": "src_bytes",
        "bwd_bytes": "dst_bytes",
        "fwd_size": "src_ip_bytes",
        "bwd_size": "dst_ip_bytes",
    },
    optional=("start",),
    nominal=_words(
        "proto service conn_state dns_query dns_AA dns_RD dns_RA dns_rejected ssl_version ssl_cipher "
        "ssl_resumed ssl_established ssl_subject ssl_issuer http_trans_depth http_method http_uri "
        "http_referrer http_version http_user_agent http_orig_mime_types http_resp_mime_types weird_name "
        "weird_addl weird_notice"
    ),
    no_features=("uid",),
)

_IOT_23 = Format(
    "IoT-23",
    signs=("id.orig_h", "conn_state"),
    classes=("label", "tunnel_parents label detailed-label"),  # in the logs, spaces part these three
    detail="detailed-label",
    rewrites={".*benign.*": BENIGN, ".*(?=malicious)|[ -]+$": "", "^malicious[ -]+": "", " ": "-"},
    columns={
        "start": "ts",
        "src_ip": "id.orig_h",
        "dst_ip": "id.resp_h",
        "src_port": "id.orig_p",
        "dst_port": "id.resp_p",
        "icmp_type": "id.orig_p",
        "icmp_code": "id.resp_p",
        "protocol": "proto",
        "state": "conn_state",
        "duration": "duration",
        "fwd_packets": "orig_pkts",
        "bwd_packets": "resp_pkts",
        "fwd_bytes": "orig_bytes",
        "bwd_bytes": "resp_bytes",
        "fwd_size": "orig_ip_bytes",
        "bwd_size": "resp_ip_bytes",
    },
    nominal=("proto", "service", "conn_state", "local_orig", "local_resp", "history"),
    no_features=("uid", "tunnel_parents"),
)

_BOT_IOT_TEN_BEST = Format(
    "BoT-IoT",
    signs=("saddr", "srate"),
    classes=("category", "attack"),
    columns={
        "src_ip": "saddr",
        "dst_ip": "daddr",
        "src_port": "sport",
        "dst_port": "dport",
        "icmp_code_type": "sport",
        "protocol": "proto",
        "state": "state_number",
    },
    nominal=("proto", "state", "flgs"),
    no_features=("pkSeqID", "subcategory", "ltime", "smac", "dmac", "soui", "doui", "sco", "dco"),
    caveat="its ten best features include no packets, bytes or duration, so the flows say very little",
)
_BOT_IOT_FULL = replace(
    _BOT_IOT_TEN_BEST,
    signs=("saddr", "srate", "spkts"),
    columns={
        **_BOT_IOT_TEN_BEST.columns,
        "start": "stime",
        "state": "state",
        "duration": "dur",
        "fwd_packets": "spkts",
        "bwd_packets": "dpkts",
        "fwd_size": "sbytes",
        "bwd_size": "dbytes",
    },
    headings=_words(
        "pkSeqID stime flgs proto saddr sport daddr dport pkts bytes state ltime seq dur mean stddev smac "
        "dmac sum min max soui doui sco dco spkts dpkts sbytes dbytes rate srate drate attack category "
        "subcategory"
    ),
    first_row={"stime": _NUMBER, "proto": _WORD, "attack": "[01]", "category": _WORD},
    link_header=_ETHERNET,
    caveat="",
)

_NETFLOW = Format(
    "NetFlow v2",
    signs=("IPV4_SRC_ADDR", "IN_PKTS"),
    classes=("Attack", "Label"),
    columns={
        "src_ip": "IPV4_SRC_ADDR",
        "dst_ip": "IPV4_DST_ADDR",
        "src_port": "L4_SRC_PORT",
        "dst_port": "L4_DST_PORT",
        "icmp_type_code": "ICMP_TYPE",
        "protocol": "PROTOCOL",
        "duration": "FLOW_DURATION_MILLISECONDS",
        "fwd_packets": "IN_PKTS",
        "bwd_packets": "OUT_PKTS",
        "fwd_size": "IN_BYTES",
        "bwd_size": "OUT_BYTES",
        "fwd_flags": "CLIENT_TCP_FLAGS",
        "bwd_flags": "SERVER_TCP_FLAGS",
    },
    no_features=("Dataset", "FLOW_START_MILLISECONDS", "FLOW_END_MILLISECONDS"),
    duration_unit=SECOND // 1000,
    duration_wraps_at=2**32 // 1000,
    caveat="durations just under 2^32 microseconds are taken for that less the true duration",
)

_CTU_13 = Format(
    "CTU-13",
    signs=("SrcAddr", "TotPkts"),
    classes=("Label",),
    # What others sent to a bot or to a normal host is as little known as the background.
    rewrites={"^flow=": "", "^to-.*|.*background.*": "", ".*botnet.*": "Botnet", ".*normal.*": BENIGN},
    columns={
        "written_start": "StartTime",
        "src_ip": "SrcAddr",
        "dst_ip": "DstAddr",
        "src_port": "Sport",
        "dst_port": "Dport",
        "icmp_code_type": "Sport",
        "protocol": "Proto",
        "state": "State",
        "duration": "Dur",
        "packets": "TotPkts",
        "size": "TotBytes",
        "fwd_size": "SrcBytes",
    },
    nominal=("Proto", "Dir", "State"),
    link_header=_ETHERNET,
    caveat="it counts the packets of both directions together, so they are shared out evenly",
)

# The first that fits is taken.
FORMATS = (
    _UNSW_RAW,
    _UNSW_PARTITION,
    _NSL_KDD,
    _TON_IOT,
    _IOT_23,
    _BOT_IOT_FULL,
    _BOT_IOT_TEN_BEST,
    _NETFLOW,
    _CTU_13,
)


def key(name: str) -> str:
    """What the spellings of one heading or class have in common."""
    return re.sub(r"[\W_]", "", name.casefold())


def format_of(headings: list[str]) -> Format | None:
    keys = set(map(key, headings))
    fitting = (each for each in FORMATS if keys.issuperset(map(key, each.signs)))
    return next(fitting, CICFLOWMETER if is_flow_header(headings) else None)


def headings_for(cells: list[str]) -> Sequence[str] | None:
    """Those of the set whose files have no header and rows such as this."""
    for each in FORMATS:
        rest = cells[len(each.headings) :]
        if each.headings and len(cells) >= len(each.headings) and not any(rest):
            row = dict(zip(each.headings, cells, strict=False))
            if all(re.fullmatch(pattern, row[name]) for name, pattern in each.first_row.items()):
                return [*each.headings, *rest]
    return names_for_flow(cells)
