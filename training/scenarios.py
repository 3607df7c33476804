"""The simulated traffic that joins every training set. It is never tested on."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.random import Generator

from flowsight.capture.addresses import parse_address
from flowsight.capture.packets import PACKET
from flowsight.capture.recording import Recording
from flowsight.capture.sources import Captures
from flowsight.models.kinds import Kind
from flowsight.training import simulated_attacks as attacks
from flowsight.training import simulated_intrusions as intrusions
from flowsight.training import simulated_work as work
from flowsight.training.manifest import EVERY_FOLD, Labelled
from flowsight.training.variations import Traffic

Scenario: TypeAlias = Callable[[Recording], None]

SCENARIOS: dict[Scenario, Kind | None] = {
    attacks.port_scan: Kind.PORT_SCAN,
    attacks.host_sweep: Kind.HOST_SWEEP,
    attacks.direct_flood: Kind.FLOOD,
    attacks.spoofed_flood: Kind.FLOOD,
    attacks.reflected_flood: Kind.FLOOD,
    attacks.slow_requests: Kind.SLOW_DOS,
    attacks.password_guessing: Kind.PASSWORD_GUESSING,
    attacks.dns_tunnel: Kind.DNS_ABUSE,
    attacks.dns_download: Kind.DNS_ABUSE,
    attacks.generated_domains: Kind.DNS_ABUSE,
    attacks.service_sweep: Kind.HOST_SWEEP,
    intrusions.web_scan: Kind.WEB_ATTACK,
    intrusions.injection: Kind.WEB_ATTACK,
    intrusions.web_login_guessing: Kind.PASSWORD_GUESSING,
    intrusions.http_flood: Kind.FLOOD,
    intrusions.botnet_flood: Kind.FLOOD,
    intrusions.kerberos_spray: Kind.PASSWORD_GUESSING,
    intrusions.beacon: Kind.COMMAND_AND_CONTROL,
    intrusions.lateral_movement: Kind.LATERAL_MOVEMENT,
    work.stub_resolver: None,
    work.kerberos_logins: None,
    work.api_client: None,
    work.browser: None,
    work.mail_relay: None,
    work.busy_web_server: None,
    work.busy_udp_server: None,
    work.resolver: None,
    work.peer_to_peer: None,
    work.health_checks: None,
    work.dead_service: None,
    work.application_client: None,
    work.connection_pool: None,
    work.passive_ftp: None,
    work.ssh_automation: None,
    work.windows_desktop: None,
}
_FROM_MANY = (attacks.spoofed_flood, attacks.reflected_flood, intrusions.botnet_flood)


def simulate(scenario: Scenario, random: Generator) -> Traffic:
    recording = Recording(int(random.integers(1 << 62)))
    scenario(recording)
    return Traffic.of(np.concatenate(list(Captures([io.BytesIO(recording.pcap())])), dtype=PACKET))


def simulated_captures() -> Iterator[tuple[Labelled, Scenario]]:
    for scenario, kind in SCENARIOS.items():
        name, kinds = f"simulated {scenario.__name__}", () if kind is None else (kind,)
        host, server = (parse_address(attacks.HOST),), (parse_address(attacks.SERVER),)
        attackers, victims = ((), server) if scenario in _FROM_MANY else (host, ())
        yield Labelled(Path(), name, name, EVERY_FOLD, kinds, attackers, victims, is_tested=False), scenario
