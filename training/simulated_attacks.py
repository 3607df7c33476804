"""Attacks whose shape on the wire follows from their purpose, drawn at random over tools' usual settings.

Public captures hold some kinds from one source only, and a network learns that source instead of the kind.
"""

from collections.abc import Iterator

from flowsight.capture.packets import ACK, FIN, PSH, RST, SYN, URG
from flowsight.capture.recording import End, Recording, Turn

HOST, SERVER = "10.0.0.1", "10.0.0.2"
MAX_PACKETS = 4000
SERVICES = (21, 22, 23, 25, 80, 110, 135, 139, 443, 445, 1433, 3306, 3389, 5900, 8080)
_AMPLIFIERS = (19, 53, 111, 123, 137, 161, 389, 500, 1900, 3702, 11211, 47808)


def stranger(number: int) -> str:
    return f"198.18.{number >> 8 & 0xFF}.{number & 0xFF}"


def moments(r: Recording, count: int, gap: float, most: int = MAX_PACKETS) -> Iterator[float]:
    """Steady, random or in bursts."""
    jitter, burst, time = r.random.choice([0.02, 0.3, None]), r.random.choice([1, 1, 1, 5, 20]), 0.0
    for number in range(count):
        step = gap * (r.random.uniform(1 - jitter, 1 + jitter) if jitter else r.random.expovariate(1))
        time += min(gap, 1e-4) if number % burst else step * burst
        if len(r) < most:
            yield time


class _Prober:
    def __init__(self, r: Recording, refused: float, opened: float) -> None:
        self.r, self.refused, self.opened = r, refused, opened
        self.flags = r.random.choice([*[SYN] * 9, None, None, ACK, FIN, 0, FIN | PSH | URG])
        self.source = (
            r.client(HOST) if r.random.random() < 0.5 else None
        )  # scanners on raw sockets keep one port
        self.retries, self.round_trip = r.random.choice([0, 0, 1, 2]), r.between(2e-4, 0.15)
        self.size = r.random.choice([0, r.count(1, 100)]) if self.flags is None else 0

    def probe(self, time: float, target: End) -> None:
        r, draw, back = self.r, self.r.random.random(), time + self.round_trip
        source = self.source or r.client(HOST)
        r.send(time, source, target, self.size, self.flags)
        if draw < self.opened and self.flags == SYN:
            r.send(back, target, source, flags=SYN | ACK)
            if not self.source:
                r.send(back + 1e-4, source, target, flags=ACK)
            r.send(back + 2e-4, source, target, flags=RST if self.source else RST | ACK)
        elif draw < self.opened + self.refused and self.flags is None:
            r.icmp(back, target[0], HOST, 3, 3)
        elif draw < self.opened + self.refused:
            r.send(back, target, source, flags=RST if self.flags == ACK else RST | ACK)
        else:
            for retry in range(self.retries):
                r.send(time + 2**retry, source, target, self.size, self.flags)


def port_scan(r: Recording) -> None:
    prober = _Prober(r, r.random.choice([0, 0.1, 1, 1]), r.between(0.002, 0.1))
    ports = r.random.sample(range(1, r.random.choice([1025, 10_000, 65_536])), r.count(20, 400))
    ports = sorted(ports) if r.random.random() < 0.3 else ports
    hosts = r.random.choice([1, 1, 1, 2, 4])
    for number, time in enumerate(moments(r, hosts * len(ports), r.between(5e-5, 15))):
        prober.probe(time, (stranger(number % hosts), ports[number // hosts]))


def host_sweep(r: Recording) -> None:
    alive = r.random.choice([0, 0, 0.05, 0.2, 0.6])
    alive = alive if r.random.random() < 0.8 else 0.8  # on its own network, ARP has weeded out the absent
    prober, pings = _Prober(r, alive * 0.7, alive * 0.3), r.random.random() < 0.2
    wanted = [*SERVICES, 80, 80, 443, *(r.random.randrange(1025, 60_000) for _ in range(6))]
    ports = r.random.sample(wanted, r.random.choice([1, 1, 1, 2, 3]))
    if prober.flags is None:
        ports = [r.random.choice((*_AMPLIFIERS[2:], 1434, 5060))]
    for number, time in enumerate(
        moments(r, r.count(*r.random.choice([(8, 60), (150, 600)])) * len(ports), r.between(1e-4, 30))
    ):
        target = stranger(number // len(ports))
        if not pings:
            prober.probe(time, (target, ports[number % len(ports)]))
        elif number % len(ports) == 0:
            r.icmp(time, HOST, target, 8)
            if r.random.random() < alive:
                r.icmp(time + prober.round_trip, target, HOST, 0)


def _flood(r: Recording, sources: int) -> None:
    flags = r.random.choice([SYN, SYN, SYN, SYN, ACK, RST, None, None, None, None])
    port = r.random.choice([80, 80, 443, 22, 53, r.random.randrange(1, 60_000), 0])
    size, answered = (
        r.random.choice([r.count(1, 1400), 512, 1024]) if flags is None else 0,
        r.random.choice([0, 0, 0.3, 1]),
    )
    port = port or (
        0 if sources > 1 or size > 200 else 80
    )  # little from one source to random ports is a scan
    socket = r.client(HOST) if sources == 1 and not port and r.random.random() < 0.5 else None
    for time in moments(r, r.count(300, 1500), r.between(2e-6, 5e-3)):
        source = socket or r.client(stranger(r.random.randrange(sources)) if sources > 1 else HOST)
        target = (SERVER, port or r.random.randrange(1, 65_536))
        r.send(time, source, target, size, flags)
        if flags in (SYN, ACK) and r.random.random() < answered:
            r.send(time + 1e-4, target, source, flags=SYN | ACK if flags == SYN and port else RST | ACK)


def direct_flood(r: Recording) -> None:
    _flood(r, 1)


def spoofed_flood(r: Recording) -> None:
    _flood(r, r.count(100, 65_000))


def reflected_flood(r: Recording) -> None:
    is_tcp, port, sources = r.random.random() < 0.25, r.random.choice([0, 0, 80, 4444]), r.count(15, 20_000)
    service, size, spread = (
        r.random.choice((80, 443) if is_tcp else _AMPLIFIERS),
        r.count(100, 1400),
        r.random.choice([0, 0.5]),
    )
    count = 12_000 if port and sources < 500 else r.count(300, 1500)  # each reflector is then one long flow
    for time in moments(r, count, r.between(2e-6, 2e-3), count):
        source, target = (
            (stranger(r.random.randrange(sources)), service),
            (SERVER, port or r.client(SERVER)[1]),
        )
        if is_tcp:
            r.send(time, source, target, flags=SYN | ACK)
        else:
            r.send(time, source, target, round(size * (1 - spread * r.random.random())))


def slow_requests(r: Recording) -> None:
    server, round_trip = (SERVER, r.random.choice([80, 80, 443, 8080])), r.between(2e-4, 0.1)
    first, drip, every, drips = r.count(20, 400), r.count(4, 40), r.between(3, 30), r.count(3, 10)
    for time in moments(r, r.count(50, 250), r.between(5e-4, 0.1)):
        client = r.client(HOST)
        time = r.handshake(time, client, server, round_trip)
        for number in range(drips):
            r.send(
                time + number * every,
                client,
                server,
                drip + r.random.randrange(3) if number else first,
                PSH | ACK,
            )
            r.send(time + number * every + round_trip, server, client, flags=ACK)


def ssh_opening(r: Recording) -> list[Turn]:
    sizes = (
        (r.count(20, 45), r.count(21, 45)),
        (r.count(500, 1500), r.count(700, 1100)),
        (r.count(48, 280), r.count(280, 900)),
    )
    return [*((asked, answered, 0.005) for asked, answered in sizes), (16, 0, 0), (44, 44, 0)]


def password_guessing(r: Recording) -> None:
    is_ssh = r.random.random() < 0.5
    port = r.random.choice([22, 22, 22, 2222] if is_ssh else [21, 21, 23, 25, 110, 143, 1433, 3306, 5432])
    port = port if r.random.random() < 0.8 else r.random.randrange(1025, 30_000)
    opening = ssh_opening(r) if is_ssh else [(0, r.count(20, 120), 0.005)]
    if not is_ssh and r.random.random() < 0.3:  # over TLS, as RDP and mail are
        port = r.random.choice([3389, 3389, 465, 993, 995, 1433])
        hello = [(r.count(150, 520), r.count(850, 3000), 0.005), (r.count(80, 330), 51, 0.001)]
        opening = [(r.count(20, 50), 19, 0.001), *hello, (r.count(60, 600), r.count(50, 350), 0.001)]
    tries, penalty, refusal = r.count(1, 6), r.random.choice([0.002, 0.3, 2, 3]), r.count(22, 80)
    round_trip, pause, secret = (
        r.between(2e-4, 0.1),
        r.between(1e-3, 5),
        r.count(11, 600 if len(opening) > 1 else 20),
    )
    workers = [r.random.random() * 0.1 for _ in range(r.random.choice([1, 1, 4, 8, 16]))]
    for number in range(r.count(12, 120)):
        turns = list(opening)
        for _ in range(tries):
            turns += [] if is_ssh else [(12, 34, 0.001)]
            turns += [
                (
                    84 if is_ssh else secret + r.random.randint(0, 8),
                    refusal,
                    penalty * r.random.uniform(0.8, 1.2),
                )
            ]
        worker = number % len(workers)
        workers[worker] = r.connection(workers[worker], HOST, (SERVER, port), round_trip, turns) + pause


def dns_tunnel(r: Recording) -> None:
    client, keeps_port, round_trip = r.client(HOST), r.random.random() < 0.5, r.between(1e-3, 0.2)
    largest, spread, reply = r.count(110, 280), r.random.choice([0, 0.1, 0.4]), r.count(20, 900)
    for time in moments(r, r.count(100, 1200), r.between(0.01, 1.5)):
        asked = round(largest * (1 - spread * r.random.random()))
        answered = asked + round(reply * (1 - spread * r.random.random()))
        r.exchange(time, client if keeps_port else r.client(HOST), (SERVER, 53), asked, answered, round_trip)


def dns_download(r: Recording) -> None:
    """Short questions, and answers that are filled to the brim."""
    asked, answered, round_trip = r.count(35, 70), r.count(220, 1100), r.between(1e-3, 0.2)
    other = r.random.choice([0, 0, r.count(35, 60)])  # some tools ask something else before each part
    for time in moments(r, r.count(60, 600), r.between(0.02, 1.5)):
        if other:
            r.exchange(
                time, r.client(HOST), (SERVER, 53), other, other + r.random.choice([0, 30]), round_trip
            )
        r.exchange(
            time + 2 * round_trip,
            r.client(HOST),
            (SERVER, 53),
            asked + r.random.randrange(2),
            answered,
            round_trip,
        )


def generated_domains(r: Recording) -> None:
    """Names of about one length, none of which exists: each answer is the question and the zone's SOA record."""
    length, spread, round_trip = r.count(30, 55), r.random.choice([0, 0, 2, 8, 16]), r.between(1e-3, 0.1)
    zones, lost = [r.count(55, 80) for _ in range(r.count(1, 5))], r.random.choice([0, 0, 0.05, 0.25])
    zones = zones if r.random.random() < 0.8 else [0]  # some resolvers leave the record out
    resolvers = [SERVER, stranger(1)][: r.random.choice([1, 1, 2])]
    for time in moments(r, r.count(100, 900), r.between(0.02, 1)):
        client, asked = r.client(HOST), length + r.random.randint(0, spread)
        for attempt, resolver in enumerate(resolvers):
            answered = (asked + r.random.choice(zones)) * (r.random.random() >= lost)
            r.exchange(time + attempt, client, (resolver, 53), asked, answered, round_trip)
            if answered:
                break


def service_sweep(r: Recording) -> None:
    """A worm or a spam bot: a few words with each of many hosts, on one port."""
    port, alive = (
        r.random.choice([21, 22, 23, 25, 25, 25, 445, 1433, 3389, 5900, 6379]),
        r.random.uniform(0.4, 1),
    )
    words, hosts = r.count(1, 4), r.count(40, 2000)
    for time in moments(r, r.count(40, 300), r.between(5e-3, 1)):
        target = (stranger(r.random.randrange(hosts)), port)
        if r.random.random() < alive:
            turns = [
                (r.count(15, 60), r.count(20, 150), r.between(0.001, 0.5))
                for _ in range(r.count(1, words + 1))
            ]
            r.connection(time, HOST, target, r.between(0.02, 0.3), [(0, r.count(20, 130), 0.05), *turns])
        else:
            r.send(time, r.client(HOST), target, flags=SYN)
