"""Normal work that has an attack's outline, and that the public captures hardly hold."""

from flowsight.capture.packets import ACK, RST, SYN
from flowsight.capture.recording import Recording, Turn
from flowsight.training.simulated_attacks import HOST, SERVER, SERVICES, moments, ssh_opening, stranger


def _requests(r: Recording, count: int, asked: int, answered: int, wait: float) -> list[Turn]:
    def about(size: int) -> int:
        return min(max(round(size * r.between(0.3, 3)), 1), 20_000)

    return [(about(asked), about(answered), wait * r.random.expovariate(1)) for _ in range(count)]


def busy_web_server(r: Recording) -> None:
    server, clients, scanners = (
        (SERVER, r.random.choice([80, 443, 8080])),
        r.count(5, 3000),
        r.random.choice([0, 0.05]),
    )
    think = r.between(0.005, 5)
    for time in moments(r, 300, r.between(2e-4, 0.1)):
        host = stranger(r.random.randrange(clients))
        if r.random.random() < scanners:
            r.send(time, r.client(host), server, flags=SYN)
        else:
            r.connection(
                time, host, server, r.between(0.005, 0.2), _requests(r, r.count(1, 3), 400, 2000, think)
            )


def busy_udp_server(r: Recording) -> None:
    port, clients = r.random.choice([53, 53, 123, 514, 1812]), r.count(5, 5000)
    for time in moments(r, 800, r.between(3e-4, 0.05)):
        sizes = (
            (48, 48)
            if port == 123
            else (r.count(28, 70), r.count(50, 500))
            if port == 53
            else (r.count(70, 300), 40 * (port != 514))
        )
        r.exchange(
            time,
            r.client(stranger(r.random.randrange(clients))),
            (SERVER, port),
            *sizes,
            r.between(1e-4, 0.01),
        )


def resolver(r: Recording) -> None:
    """Asks one forwarder, or the name servers of the world. Some keep one socket for all queries."""
    socket = r.client(HOST) if r.random.random() < 0.4 else None
    servers, lost = r.random.choice([1, 2, 300]), r.random.choice([0, 0.02, 0.1])
    for time in moments(r, r.count(100, 800), r.between(1e-3, 1)):
        answered = r.count(60, 900) * (r.random.random() >= lost)
        r.exchange(
            time,
            socket or r.client(HOST),
            (stranger(r.random.randrange(servers)), 53),
            r.count(28, 75),
            answered,
            r.between(0.003, 0.2),
        )


def peer_to_peer(r: Recording) -> None:
    usual, share, alive = (
        r.random.choice([6346, 6881, 4662, 27015, 30303, 51413]),
        r.random.uniform(0, 0.8),
        r.random.uniform(0.15, 0.9),
    )
    own, over_udp, hello = r.client(HOST), r.random.choice([0, 0.6, 0.9, 1]), r.count(20, 150)
    known = [  # a client goes back to the peers that it has heard of
        (
            (stranger(number), usual if r.random.random() < share else r.random.randrange(1025, 65_536)),
            r.random.random() < alive,
        )
        for number in range(r.count(20, 1000))
    ]
    for time in moments(r, r.count(40, 400), r.between(1e-3, 2)):
        (peer, answers), round_trip = r.random.choice(known), r.between(0.02, 0.4)
        if r.random.random() < over_udp:
            r.exchange(
                time,
                own,
                peer,
                hello + r.random.choice([0, 0, 9, 40]),
                r.count(30, 600) * answers,
                round_trip,
            )
        elif answers:
            r.connection(time, HOST, peer, round_trip, _requests(r, r.count(1, 5), hello, 500, 0.5))
        else:
            client, refuses = r.client(HOST), r.random.random() < 0.3
            for delay in (0, 0.5, 1) if refuses else (0, 3, 9):
                r.send(time + delay, client, peer, flags=SYN)
                if refuses:  # Windows tries three times even so
                    r.send(time + delay + round_trip, peer, client, flags=RST | ACK)


def health_checks(r: Recording) -> None:
    """A few services, asked the same thing again and again."""
    targets = [
        (stranger(number), r.random.choice([22, 80, 502, 8080, 9100, 3306, 443]))
        for number in range(r.count(1, 20))
    ]
    turns, round_trip = _requests(r, r.random.choice([0, 1, 1]), 100, 500, 0.005), r.between(2e-4, 0.003)
    every, pings = r.between(1, 60), r.random.random() < 0.2
    for number in range(r.count(60, 300)):
        target, time = (
            targets[number % len(targets)],
            number // len(targets) * every + number % len(targets) * 0.01,
        )
        if pings:
            r.icmp(time, HOST, target[0], 8)
            r.icmp(time + round_trip, target[0], HOST, 0)
        else:
            r.connection(time, HOST, target, round_trip, turns)


def dead_service(r: Recording) -> None:
    server, refuses = (SERVER, r.random.choice(SERVICES)), r.random.random() < 0.5
    for time in moments(r, r.count(20, 200), r.between(0.5, 60)):
        client = r.client(HOST)
        for delay in (0,) if refuses else (0, 1, 3, 7):
            r.send(time + delay, client, server, flags=SYN)
        if refuses:
            r.send(time + 1e-3, server, client, flags=RST | ACK)


def application_client(r: Recording) -> None:
    """Short connections to a database, a mail server, an API or a package mirror."""
    server = (SERVER, r.random.choice([25, 80, 80, 110, 389, 443, 443, 993, 1433, 3306, 5432, 6379, 8080]))
    opening, round_trip, turns = (
        _requests(r, r.count(1, 3) - 1, 200, 300, 0.002),
        r.between(2e-4, 0.05),
        r.count(1, 6),
    )
    asked, answered = r.count(60, 800), r.count(300, 8000)
    for time in moments(r, r.count(20, 200), r.between(2e-3, 10)):
        r.connection(
            time,
            HOST,
            server,
            round_trip,
            opening + _requests(r, r.count(1, turns + 1), asked, answered, 0.01),
        )


def connection_pool(r: Recording) -> None:
    server, round_trip = (SERVER, r.random.choice([443, 3306, 5432, 6379, 8080])), r.between(2e-4, 0.03)
    for time in moments(r, r.count(20, 100), r.between(1e-3, 0.5)):
        r.connection(time, HOST, server, round_trip, _requests(r, r.count(4, 12), 200, 600, r.between(1, 10)))


def passive_ftp(r: Recording) -> None:
    round_trip, uploads = r.between(2e-4, 0.05), r.random.random() < 0.4
    for time in moments(r, r.count(20, 150), r.between(0.01, 3)):
        size = r.count(100, 15_000)
        r.connection(
            time,
            HOST,
            (SERVER, r.client(SERVER)[1]),
            round_trip,
            [(size, 0, 0) if uploads else (0, size, 0.002)],
        )


def ssh_automation(r: Recording) -> None:
    """Logins with a key, each followed by a command or a copy."""
    opening, round_trip, hosts = (
        [*ssh_opening(r), (68, 52, 0.005), (r.count(300, 1100), 28, 0.02)],
        r.between(2e-4, 0.05),
        r.count(1, 8),
    )
    for time in moments(r, r.count(6, 60), r.between(0.3, 60)):
        r.connection(
            time,
            HOST,
            (stranger(r.random.randrange(hosts)), 22),
            round_trip,
            opening + _requests(r, r.count(3, 10), 400, 800, 0.1),
        )


def windows_desktop(r: Recording) -> None:
    """Tickets and look-ups from a domain controller, and files from a server or two."""
    round_trip, over_udp = r.between(2e-4, 0.01), r.random.random() < 0.4
    for time in moments(r, r.count(4, 40), r.between(0.5, 120)):
        for _ in range(r.count(1, 4)):
            asked, granted = r.count(170, 1400), r.count(150, 1400)
            if over_udp:
                r.exchange(time := time + 0.01, r.client(HOST), (SERVER, 88), asked, granted, round_trip)
            else:
                time = r.connection(time, HOST, (SERVER, 88), round_trip, [(asked, granted, 0.002)])
        port = r.random.choice([135, 389, 445, 445, 49_667])
        server = SERVER if r.random.random() < 0.6 else stranger(r.random.randrange(2))
        turns = _requests(
            r, 2 if port == 135 else r.count(4, 30), 200, r.count(150, 3000), r.between(0.001, 1)
        )
        if port == 445:  # logs in with a ticket, and at times saves a document
            turns = [(250, 500, 0.001), (r.count(500, 3500), 260, 0.003), *turns]
            turns += [(r.count(5000, 60_000), 84, 0.01)] * (r.random.random() < 0.1)
        r.connection(time, HOST, (server, port), round_trip, turns)


def stub_resolver(r: Recording) -> None:
    """A desktop's or a device's look-ups: a few names again and again, in bursts, and some that fail."""
    names = [(size := r.count(26, 70), size + r.count(16, 300)) for _ in range(r.count(1, 200))]
    pairs, lost, round_trip = r.random.random() < 0.5, r.random.choice([0, 0, 0.05, 1]), r.between(1e-3, 0.1)
    for time in moments(r, r.count(50, 500), r.between(0.05 if len(names) > 20 else 1, 30)):
        asked, answered = names[int(len(names) * r.random.random() ** 2)]
        for extra in (0, r.count(12, 60))[: 1 + pairs]:  # A and AAAA
            answer = (answered + extra) * (r.random.random() >= lost)
            r.exchange(time, r.client(HOST), (SERVER, 53), asked, answer, round_trip * r.between(0.3, 3))


def browser(r: Recording) -> None:
    """Pages with parts from many hosts, and connections that are opened ahead and never used."""
    blocked, sites = r.random.choice([0, 0, 0.1, 0.4]), r.count(3, 200)
    for time in moments(r, r.count(40, 300), r.between(0.01, 1)):
        site, draw = (
            (stranger(int(sites * r.random.random() ** 2)), r.random.choice([443, 443, 443, 80])),
            r.random.random(),
        )
        if draw < blocked:
            client = r.client(HOST)
            for delay in (0, 1, 3):
                r.send(time + delay, client, site, flags=SYN)
        else:
            hello = [(r.count(517, 1900), r.count(150, 5000), 0.002)] * (site[1] == 443)
            fetches = _requests(r, r.count(1, 4) * (draw < 0.85), 600, r.count(300, 8000), r.between(0.01, 3))
            r.connection(time, HOST, site, r.between(0.005, 0.15), hello + fetches)


def mail_relay(r: Recording) -> None:
    """Delivers whole messages, mostly over TLS, to a few big providers and a tail of small ones."""
    domains = r.count(5, 300)
    for time in moments(r, r.count(30, 150), r.between(0.3, 30)):
        greeting = [
            (0, r.count(30, 120), 0.05),
            (25, r.count(100, 250), 0.01),
            (10, 30, 0.01),
            (r.count(250, 520), r.count(2500, 6000), 0.01),
        ]
        message = [*_requests(r, 3, 60, 60, 0.02), (r.count(2000, 40_000), 80, 0.3)]
        r.connection(
            time,
            HOST,
            (stranger(int(domains * r.random.random() ** 3)), 25),
            r.between(0.01, 0.2),
            greeting + message,
        )


def kerberos_logins(r: Recording) -> None:
    """A server or a script that gets ticket after ticket, at times after being told to authenticate first."""
    over_udp, round_trip, challenged = (
        r.random.random() < 0.6,
        r.between(2e-4, 0.01),
        r.random.choice([0, 0.5, 1]),
    )
    asked, granted = r.count(170, 330), r.count(550, 1500)
    for time in moments(r, r.count(15, 150), r.between(0.02, 5)):
        steps = [(asked, r.count(170, 260))] * (r.random.random() < challenged)
        steps += [(asked + r.random.choice([0, 20, 80]), granted), (granted + 150, granted - 100)][
            : r.count(1, 2)
        ]
        for sizes in steps:
            if over_udp:
                r.exchange(time := time + 0.01, r.client(HOST), (SERVER, 88), *sizes, round_trip)
            else:
                time = r.connection(time, HOST, (SERVER, 88), round_trip, [(*sizes, 0.002)])


def api_client(r: Recording) -> None:
    """Requests of about one size, mostly over TLS, whose answers are all different."""
    port, round_trip = r.random.choice([443, 443, 443, 80, 8080]), r.between(5e-4, 0.1)
    hello = [(r.count(200, 600), r.count(1500, 5500), 0.002), (r.count(60, 320), r.count(50, 290), 0.001)] * (
        port == 443
    )
    asked, spread, answered = r.count(120, 900), r.count(2, 300), r.count(400, 5000)
    for time in moments(r, r.count(30, 300), r.between(0.03, 10)):
        turn = (
            asked + r.random.randint(0, spread),
            round(answered * r.between(0.2, 5)),
            r.between(0.005, 0.1),
        )
        r.connection(time, HOST, (SERVER, port), round_trip, [*hello, turn])
