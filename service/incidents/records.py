"""The results that users get, as declared for JSON, the OpenAPI document and notebooks."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import ClassVar, Literal, TypeAlias

Judge: TypeAlias = Literal["rule", "network"]

_EPOCH = datetime.fromtimestamp(0, UTC)


def utc(microseconds: int) -> datetime:
    return _EPOCH + timedelta(0, 0, microseconds)


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


class Documented:
    """Has the notes under a record's fields appear in the OpenAPI document."""

    __pydantic_config__: ClassVar[dict[str, bool]] = {"use_attribute_docstrings": True}


@dataclass(frozen=True)
class Evidence(Documented):
    """One flow of an incident."""

    start: datetime
    end: datetime
    src_ip: str
    src_port: int | None
    """None for protocols without ports."""
    dest_ip: str
    dest_port: int | None
    protocol: str
    community_id: str
    packets_sent: int
    packets_received: int
    bytes_sent: int
    """Transport payload from the originator."""
    bytes_received: int


@dataclass(frozen=True)
class Incident(Documented):
    """Findings of one kind about one attacker, victim or pair."""

    id: str
    """Derived from its kind and hosts, so it is the same in every mode and when the incident reopens."""
    kind: str
    severity: str
    """critical, high, medium or low."""
    confidence: float
    """The highest attack probability that the network gave one of its frames, or a statistic's score up to 0.9."""
    attacker: str
    """The attacking or infected host; the busiest one when there are several."""
    attackers: int
    """How many there are; an estimate above 2,048."""
    victim: str
    """The victim or server; the busiest one when there are several."""
    victims: int
    direction: str
    """internal, outbound, inbound or external, by the home networks."""
    first_seen: datetime
    last_seen: datetime
    flows: int
    stage: str
    """Its APT stage: the one that its kind belongs to, or the stage network's choice."""
    technique: str
    """MITRE ATT&CK technique."""
    model: str
    """Hash of the checkpoint."""
    reasons: list[str]
    evidence: list[Evidence]
    """Its first five flows and its latest five."""
    detectors: list[str] = field(default_factory=lambda: ["network"])
    """What found it: the network, or the statistical detectors beside it."""


@dataclass(frozen=True)
class Peer(Documented):
    """A host that another has contacted."""

    address: str
    kind: str | None
    """What the flows to it look like; None for ordinary ones."""
    last_seen: datetime
    """The start of the latest of those flows that the profile holds."""


@dataclass(frozen=True)
class Step(Documented):
    """An APT stage that a host has reached."""

    stage: str
    first_seen: datetime
    last_seen: datetime
    incidents: list[str]


@dataclass(frozen=True)
class Host(Documented):
    address: str
    home: bool
    """It is in the home networks."""
    risk: float
    """From 0 to 1, that it is attacking or compromised. Live, it halves every 12 hours after the first hour."""
    judge: Judge
    """What gave the risk. The rule is the highest score of its frames."""
    kinds: list[str]
    """That its traffic resembled, strongest first, whether or not they made an incident."""
    peers: list[Peer]
    """Up to 16 from its profile, the suspicious ones first."""
    incidents: list[str]
    """That name it as the attacker, oldest first."""
    suffered: list[str]
    """Incidents that name it as the victim."""
    stages: list[Step]
    """In the order in which it reached them."""


@dataclass(frozen=True)
class Coverage(Documented):
    """What was looked at, and what was not."""

    inputs: int
    packets: int
    skipped_packets: dict[str, int]
    """By reason."""
    flows: int
    scored_flows: int
    """Flows that a scored frame spoke for. The others were too few or too plain to be any known kind."""
    first_seen: datetime | None
    last_seen: datetime | None
    counters: dict[str, int]
    """What each stage passed over or turned away."""
    warnings: list[str]
    errors: list[str]


@dataclass(frozen=True)
class Report(Documented):
    incidents: list[Incident]
    """Most severe first, then most confident."""
    leads: list[Incident]
    """The strongest single frames that made no incident."""
    coverage: Coverage
    model: str
    threshold: float
    kinds: list[str]
    """The kinds that the model knows."""
    hosts: list[Host] = field(default_factory=list, kw_only=True)
    """The riskiest first: up to 100 that have a finding or a lead against them."""
    allowed: dict[str, int] = field(default_factory=dict, kw_only=True)
    """Findings that the allow-list silenced, by the entry's reason."""
