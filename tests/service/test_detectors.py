"""The statistical detectors, the evidence that an incident needs, and relays."""

from dataclasses import replace
from ipaddress import ip_network

import pytest
from scenes import HOST, OUTSIDE, SERVER, calls, login, scanned, upload, watched

from flowsight.capture.packets import SYN
from flowsight.service import demo as office
from flowsight.service.incidents.home import Layout, Role
from flowsight.service.incidents.store import Policy, Store

RESOLVER = office.RESOLVER


@pytest.fixture
def statistics(model):
    """A network that finds nothing."""
    return replace(model, threshold=1.1)


def named(incidents):
    return [(each.kind, each.attacker, each.victim) for each in incidents]


@pytest.mark.parametrize(("period", "jitter"), [(60, 0.01), (120, 0.3), (3600, 0.45)])
def test_a_beacon_is_found_through_its_jitter(statistics, period, jitter):
    [incident] = scanned(statistics, calls(period=period, jitter=jitter))
    assert (named([incident]), incident.detectors) == (
        [("command_and_control", HOST, OUTSIDE)],
        ["periodicity"],
    )
    assert (incident.severity, incident.flows) == ("high", 60)


@pytest.mark.parametrize(
    "steps",
    [
        [calls(jitter=None)],
        [calls(period=10)],
        [calls(peer=SERVER)],
        [calls(period=25), calls(period=25, start=2 * 86_400)],
    ],
    ids=["at random times", "for ten minutes", "within the site", "in two short runs"],
)
def test_other_repeated_calls_are_no_beacon(statistics, steps):
    assert scanned(statistics, *steps) == []


def test_a_bulk_upload_is_exfiltration_only_when_it_is_large_and_leaves_the_site(statistics):
    [incident] = scanned(statistics, upload(60))
    assert named([incident]) == [("exfiltration", HOST, OUTSIDE)]
    assert incident.reasons[0].startswith(
        "60.0 MB sent and 0 bytes received, with 203.0.113.9 on TCP port 443"
    )
    assert scanned(statistics, upload(40)) == scanned(statistics, upload(60, SERVER)) == []


@pytest.mark.parametrize(("rate", "expected"), [(10_000, [("flood", OUTSIDE, SERVER)]), (1000, [])])
def test_a_flood_that_is_one_flow_is_found_and_a_video_stream_is_not(statistics, rate, expected):
    def step(r):
        for number in range(15_000):
            r.send(number / rate, (OUTSIDE, 40_000), (SERVER, 5004), 1200)

    assert named(scanned(statistics, step)) == expected


@pytest.mark.parametrize(("hosts", "expected"), [(254, [("host_sweep", 254)]), (40, [])])
def test_failures_on_many_hosts_are_a_sweep_and_on_the_same_few_are_not(statistics, hosts, expected):
    def step(r):
        for number in range(254):
            r.send(60 * number, r.client(HOST), (f"192.168.2.{number % hosts}", 80), flags=SYN)

    assert [(each.kind, each.victims) for each in scanned(statistics, step)] == expected


@pytest.mark.parametrize(("rounds", "expected"), [(1, ["host_sweep"]), (20, [])])
def test_pinging_the_same_live_hosts_again_and_again_is_no_sweep(model, rounds, expected):
    def step(r):
        for number in range(100 * rounds):
            r.icmp(number / 20, HOST, f"192.168.2.{number % 100}", 8)
            r.icmp(number / 20 + 0.001, f"192.168.2.{number % 100}", HOST, 0)

    assert [each.kind for each in scanned(model.at(0.5), step)] == expected


def test_a_short_burst_is_no_flood_however_sure_the_network_is(model):
    def burst(count):
        return lambda r: [r.send(at / 5000, r.client(HOST), (SERVER, 80), flags=SYN) for at in range(count)]

    assert (scanned(model, burst(150)), named(scanned(model, burst(1000)))) == ([], [("flood", HOST, SERVER)])


def test_scan_calls_no_login_new_since_it_knows_no_site(model):
    assert scanned(model, login()) == []


def relayed_tunnel(r):
    client = r.client(HOST)
    for number in range(900):
        time, size = 100 + number / 6, r.random.randint(150, 240)
        r.exchange(time, client, (RESOLVER, 53), size, size + 60, 0.04)
        r.exchange(time + 0.001, r.client(RESOLVER), (OUTSIDE, 53), size + 11, size + 71, 0.038)


def upstream_half(r):
    for number in range(900):
        size = r.random.randint(150, 240)
        r.exchange(100 + number / 6, r.client(RESOLVER), (OUTSIDE, 53), size + 11, size + 71, 0.038)


def test_a_tunnel_through_the_resolver_blames_the_client(model):
    assert named(scanned(model, relayed_tunnel)) == [("dns_abuse", HOST, RESOLVER)]


def test_live_too_although_the_resolver_s_flows_come_first(model, tmp_path):
    store = Store(tmp_path, Policy(Layout()))
    for finding in watched(
        model, lambda r: [office.browse(r, f"192.168.1.{n}", 90) for n in range(20, 40)], relayed_tunnel
    ):
        store.apply([finding])
    assert store.query("SELECT kind, attacker FROM incidents") == [("dns_abuse", HOST)]


def test_a_resolver_whose_clients_are_unseen_is_named_with_a_caution(model):
    [incident] = scanned(model, upstream_half, layout=Layout(roles=[(Role.RESOLVER, ip_network(RESOLVER))]))
    assert incident.reasons[-1] == "192.168.1.1 is a resolver, so the source may be one of its clients"


@pytest.mark.parametrize("role", list(Role))
def test_only_a_scanner_may_scan_and_no_role_may_guess_passwords(model, role):
    layout = Layout(roles=[(role, ip_network(host)) for host in (office.SCANNER, office.GUESSER)])
    steps = (
        lambda r: office.scan_ports(r, 0),
        lambda r: office.scan_ports(r, 9, HOST),
        lambda r: office.guess_passwords(r, 20),
    )
    attackers = {each.attacker for each in scanned(model, *steps, layout=layout)}
    assert attackers == {HOST, office.GUESSER} | ({office.SCANNER} if role != Role.SCANNER else set())


def test_a_beacon_through_a_proxy_blames_the_client(statistics):
    steps = calls(peer=SERVER, jitter=0.01), calls(SERVER, jitter=0.01)
    assert named(scanned(statistics, *steps)) == [("command_and_control", SERVER, OUTSIDE)]
    layout = Layout(roles=[(Role.PROXY, ip_network(SERVER))])
    assert named(scanned(statistics, *steps, layout=layout)) == [("command_and_control", HOST, SERVER)]
