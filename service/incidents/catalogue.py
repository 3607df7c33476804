"""What each kind of incident means to an analyst."""

from enum import IntEnum
from typing import Literal, NamedTuple

from flowsight.models.kinds import Kind


class Severity(IntEnum):
    """Numbered as in Suricata."""

    CRITICAL = 1
    HIGH = 2
    MEDIUM = 3
    LOW = 4

    @property
    def label(self) -> str:
        return self.name.lower()


class Entry(NamedTuple):
    title: str
    stage: str
    technique: str  # MITRE ATT&CK
    one_per: Literal["attacker", "victim", "pair"]
    from_home: Severity  # when the attacker is inside the home networks
    from_outside: Severity
    quiet_minutes: int = 30  # without a finding, after which a live incident ends
    needs_normal: bool = (
        False  # it looks like daily work, so it does not notify while the site is being learnt
    )


CRITICAL, HIGH, MEDIUM, LOW = Severity

CATALOGUE = {
    Kind.PORT_SCAN: Entry("Port scan", "reconnaissance", "T1046", "attacker", HIGH, LOW),
    Kind.HOST_SWEEP: Entry("Host sweep", "reconnaissance", "T1018", "attacker", HIGH, LOW),
    Kind.FLOOD: Entry("Flood", "impact", "T1498", "victim", HIGH, HIGH, 10),
    Kind.SLOW_DOS: Entry("Slow denial of service", "impact", "T1499", "victim", HIGH, HIGH, 10),
    Kind.PASSWORD_GUESSING: Entry("Password guessing", "foothold", "T1110", "attacker", HIGH, MEDIUM),
    Kind.WEB_ATTACK: Entry("Web attack", "foothold", "T1190", "attacker", HIGH, MEDIUM),
    Kind.COMMAND_AND_CONTROL: Entry(
        "Command and control", "command_and_control", "T1071", "pair", CRITICAL, MEDIUM, 1440, True
    ),
    Kind.DNS_ABUSE: Entry("DNS abuse", "command_and_control", "T1071.004", "attacker", HIGH, MEDIUM, 120),
    Kind.LATERAL_MOVEMENT: Entry(
        "Lateral movement", "lateral_movement", "T1021", "attacker", CRITICAL, HIGH, 120, True
    ),
    Kind.EXFILTRATION: Entry("Exfiltration", "exfiltration", "T1041", "pair", CRITICAL, MEDIUM, 120, True),
    Kind.ANOMALY: Entry("Anomaly", "unknown", "", "attacker", MEDIUM, LOW, 30, True),
}
