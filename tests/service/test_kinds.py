"""The shipped model names each kind, and keeps quiet on its look-alike. These shapes shaped its training too."""

import pytest
from scenes import HOST, OUTSIDE, SERVER, scanned

from flowsight.capture.packets import ACK, RST, SYN
from flowsight.service import demo as office


def connections(count, gap, port, turns, peer=SERVER, round_trip=0.001):
    def step(r):
        for number in range(count):
            host = peer(number) if callable(peer) else peer
            r.connection(
                gap * (number + r.random.uniform(0, 0.2)), HOST, (host, port), round_trip, turns(r.random)
            )

    return step


def look_ups(count, gap, sizes):
    return lambda r: [
        r.exchange(gap * at, r.client(HOST), (SERVER, 53), *sizes(r.random), 0.02) for at in range(count)
    ]


def ping_sweep(r):
    for number in range(1, 255):
        r.icmp(number / 100, HOST, f"192.168.2.{number}", 8)


def slow_sweep(r):
    for number in range(1, 255):
        r.send(600 * number, r.client(HOST), (f"192.168.2.{number}", 445), flags=SYN)


def udp_flood(r):
    for number in range(3000):
        r.send(number / 2000, r.client(HOST), (SERVER, 5000), 1024)


def reflection(r):
    for number in range(4000):
        r.send(number / 2000, (f"198.18.0.{r.random.randrange(200)}", 53), r.client(SERVER), 1400)


def slowloris(r):
    for number in range(150):
        client = r.client(HOST)
        time = r.handshake(number / 50, client, (SERVER, 80), 0.001)
        for drip in range(5):
            r.send(time + 15 * drip, client, (SERVER, 80), 12 if drip else 180, ACK)
            r.send(time + 15 * drip + 0.001, (SERVER, 80), client, flags=ACK)


def dead_service(r):
    for second in range(600):
        r.send(second, client := r.client(HOST), (SERVER, 5432), flags=SYN)
        r.send(second + 0.001, (SERVER, 5432), client, flags=RST | ACK)


def busy_web_server(r):
    for number in range(2000):
        visit = [(r.count(200, 600), r.count(300, 9000), 0.003)]
        r.connection(
            number / 200, f"198.18.{number % 4}.{r.random.randrange(250)}", (SERVER, 80), 0.03, visit
        )


SSH = [(21, 41, 0.01), (1200, 1080, 0.01), (48, 500, 0.01), (68, 52, 0), (84, 52, 2)]
PUSH = [(200, 400, 0), (600, 300, 0), (150, 100, 0), (60_000, 84, 0), (200, 120, 0)]
ATTACKS = {
    "ping sweep": ("host_sweep", ping_sweep),
    "sweep over two days": ("host_sweep", slow_sweep),
    "UDP flood": ("flood", udp_flood),
    "reflection": ("flood", reflection),
    "HTTP flood": ("flood", connections(3000, 0.002, 80, lambda q: [(q.randint(80, 120), 850, 0.001)])),
    "slowloris": ("slow_dos", slowloris),
    "SSH on another port": ("password_guessing", connections(60, 2, 2200, lambda _: SSH)),
    "database logins": (
        "password_guessing",
        connections(200, 0.05, 3306, lambda q: [(0, 78, 0), (q.randint(100, 110), 75, 0)]),
    ),
    "path guessing": (
        "web_attack",
        connections(600, 0.05, 80, lambda q: [(q.randint(130, 160), q.choice([320] * 30 + [5000]), 0)]),
    ),
    "beacon": (
        "command_and_control",
        connections(120, 60, 443, lambda q: [(q.randint(280, 320), 120, 0.01)], OUTSIDE, 0.05),
    ),
    "generated domains": ("dns_abuse", look_ups(500, 0.2, lambda q: (size := q.randint(36, 40), size + 73))),
    "program pushed over SMB": (
        "lateral_movement",
        connections(15, 3, 445, lambda _: PUSH, lambda n: f"192.168.1.{100 + n}"),
    ),
}
WORK = {
    "health checks": connections(700, 5, 80, lambda _: [(90, 150, 0.001)]),
    "industrial polling": connections(1000, 1, 502, lambda _: [(12, 29, 0.001)]),
    "dead service": dead_service,
    "busy web server": busy_web_server,
    "NAT gateway": lambda r: [office.browse(r, HOST, 200) for _ in range(40)],
    "package mirror": connections(
        400, 0.05, 80, lambda q: [(q.randint(130, 170), int(q.lognormvariate(9, 1)), 0)], OUTSIDE, 0.02
    ),
}


@pytest.mark.parametrize("name", ATTACKS)
def test_an_attack_is_named(model, name):
    kind, step = ATTACKS[name]
    named = {each.kind: each.victim if kind == "flood" else each.attacker for each in scanned(model, step)}
    assert named[kind] == (SERVER if kind == "flood" else HOST)


@pytest.mark.parametrize("name", WORK)
def test_work_that_looks_hostile_raises_nothing(model, name):
    assert scanned(model, WORK[name]) == []
