"""What the words of Zeek, Argus and the KDD Cup mean in the meter's numbers. Keys are in lower case."""

import re

from flowsight.capture.packets import ACK, FIN, ICMP, ICMPV6, PSH, RST, SCTP, SYN, TCP, UDP

_BITS = {"f": FIN, "s": SYN, "r": RST, "p": PSH, "a": ACK}

_PROTOCOLS = {
    "icmp": ICMP,
    "igmp": 2,
    "tcp": TCP,
    **dict.fromkeys(("udp", "rtp", "rtcp", "udt"), UDP),  # Argus names some of what UDP carries
    "ipv6": 41,
    "rsvp": 46,
    "gre": 47,
    "esp": 50,
    "ipv6-icmp": ICMPV6,
    "ospf": 89,
    "pim": 103,
    "sctp": SCTP,
}

# Each side's TCP flags, as Argus writes them. PSH stands for any payload.
_STATES = {
    "s_": ("s0", "req", "int", "3", "4"),  # the numbers are BoT-IoT's
    "s_sa": ("acc", "7"),
    "s_ra": ("rej",),
    "spa_spa": ("s1", "con", "2"),
    "fspa_fspa": ("sf", "fin", "clo", "6"),
    "fspa_spa": ("s2",),
    "spa_fspa": ("s3",),
    "srpa_spa": ("rsto",),
    "spa_srpa": ("rstr",),
    "spa_rpa": ("rst", "1"),  # Argus does not say who reset it; most often a port is closed
    "sr_": ("rstos0",),
    "_sra": ("rstrh",),
    "fs_": ("sh",),
    "_fsa": ("shr",),
    "pa_pa": ("oth",),
}
_FLAGS_OF_STATE = {state: flags for flags, states in _STATES.items() for state in states}

_SERVICES = (
    "echo=7 discard=9 systat=11 daytime=13 netstat=15 ftp-data=20 ftp_data=20 ftp=21 ssh=22 telnet=23 smtp=25 "
    "time=37 name=42 whois=43 dns=53 domain=53 domain_u=53 mtp=57 dhcp=67 tftp_u=69 gopher=70 remote_job=71 "
    "rje=77 finger=79 http=80 ctf=84 link=87 supdup=95 hostnames=101 iso_tsap=102 csnet_ns=105 pop_2=109 "
    "pop3=110 pop_3=110 sunrpc=111 auth=113 uucp_path=117 nntp=119 ntp_u=123 netbios_ns=137 netbios_dgm=138 "
    "netbios_ssn=139 imap4=143 sql_net=150 snmp=161 vmnet=175 bgp=179 z39_50=210 ldap=389 nnsp=433 ssl=443 "
    "http_443=443 exec=512 login=513 shell=514 printer=515 efs=520 courier=530 uucp=540 klogin=543 kshell=544 "
    "radius=1812 http_2784=2784 aol=5190 x11=6000 irc=6667 http_8001=8001"
)
_PORTS = {name: int(port) for name, port in re.findall(r"(\S+)=(\d+)", _SERVICES)}
_ICMP_TYPES = {"ecr_i": 0, "urh_i": 3, "urp_i": 3, "red_i": 5, "eco_i": 8, "tim_i": 13}


def protocol_number(name: str) -> int:
    """0 for what is not IP, such as ARP, and for the rare protocols, which no feature tells apart."""
    number = re.fullmatch(r"(\d{1,3})([.,]0*)?", name)
    return int(number[1]) if number and int(number[1]) < 256 else _PROTOCOLS.get(name, 0)


def flag_bits(state: str, side: int) -> int:
    """Side 0 is the originator. An unknown state has none."""
    forward, mark, backward = _FLAGS_OF_STATE.get(state.removesuffix(".0"), state).partition("_")
    return sum(bit for letter, bit in _BITS.items() if mark and letter in (forward, backward)[side])


def usual_port(service: str) -> int:
    return _PORTS.get(service, 0)


def icmp_type(service: str) -> int:
    return _ICMP_TYPES.get(service, -1)
