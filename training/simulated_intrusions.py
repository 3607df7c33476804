"""Attacks that complete their connections, and so differ from work only in size, order and pace."""

from flowsight.capture.recording import Recording, Turn
from flowsight.training.simulated_attacks import HOST, SERVER, moments, stranger

_WEB_PORTS = (80, 80, 80, 443, 443, 8080, 8000)


def _web(r: Recording) -> tuple[tuple[str, int], float, list[Turn]]:
    """A server, the round trip to it, and the TLS handshake if there is one."""
    port = r.random.choice(_WEB_PORTS)
    hello = [(r.count(200, 520), r.count(1200, 5000), 0.002), (r.count(80, 320), r.count(50, 290), 0.001)]
    return (SERVER, port), r.between(2e-4, 0.1), hello if port == 443 else []


def web_scan(r: Recording) -> None:
    """Many paths, nearly all of which get the same error page."""
    server, round_trip, opening = _web(r)
    asked, missing, front_page = r.count(90, 350), r.count(150, 600), r.count(600, 9000)
    each, odd = r.random.choice([1, 1, 1, r.count(5, 100)]), r.between(0.02, 0.5)
    for time in moments(r, r.count(25, 300), r.between(3e-3, 0.3) * each):
        turns = [
            (asked + r.random.randint(0, 40), missing, 0.001)
            if r.random.random() > odd
            else (r.count(18, 700), r.random.choice([front_page, front_page, r.count(150, 900)]), 0.002)
            for _ in range(each)
        ]
        r.connection(time, HOST, server, round_trip, opening + turns)


def injection(r: Recording) -> None:
    """One address with ever other payloads. The answers are a few pages, and some are made to wait."""
    server, round_trip, opening = _web(r)
    asked, pages, time = r.count(180, 520), [r.count(300, 6000) for _ in range(r.count(2, 4))], 0.0
    pause, longest = r.between(0.005, 10), r.count(60, 400)
    for _ in range(r.count(10, 200)):
        turn = (asked + r.count(1, longest), r.random.choice(pages), 5 if r.random.random() < 0.03 else 0.01)
        time = r.connection(time, HOST, server, round_trip, [*opening, turn]) + pause * r.between(0.5, 2)


def web_login_guessing(r: Recording) -> None:
    server, round_trip, opening = _web(r)
    asked, refusal, wait = r.count(150, 700), r.count(200, 5000), r.between(0.002, 0.3)
    form = [(asked - 60, r.count(800, 5000), 0.005)] if r.random.random() < 0.3 else []
    for time in moments(r, r.count(60, 300), r.between(0.01, 0.5)):
        r.connection(
            time, HOST, server, round_trip, [*opening, *form, (asked + r.random.randint(0, 9), refusal, wait)]
        )


def _http_flood(r: Recording, sources: int) -> None:
    server, round_trip, opening = _web(r)
    asked, page, overloaded = r.count(20, 400), r.count(200, 6000), r.between(0.001, 3)
    spread = r.random.choice([0, 0, 10, 100])
    for time in moments(r, 400, r.between(2e-4, 0.01 if sources == 1 else 0.004)):
        turn = (asked + r.random.randint(0, spread), page, overloaded * r.random.random())
        host = HOST if sources == 1 else stranger(r.random.randrange(sources))
        r.connection(time, host, server, round_trip, [*opening, turn])


def http_flood(r: Recording) -> None:
    _http_flood(r, 1)


def botnet_flood(r: Recording) -> None:
    _http_flood(r, r.count(20, 3000))


def kerberos_spray(r: Recording) -> None:
    """Short requests for many names, answered with short errors and hardly a ticket."""
    asked, over_udp, round_trip = r.count(140, 240), r.random.random() < 0.6, r.between(2e-4, 0.02)
    for time in moments(r, r.count(12, 300), r.between(5e-4, 0.2)):
        sizes = asked + r.random.randint(0, 14), r.random.choice([r.count(95, 110)] * 3 + [r.count(160, 210)])
        if over_udp:
            r.exchange(time, r.client(HOST), (SERVER, 88), *sizes, round_trip)
        else:
            r.connection(time, HOST, (SERVER, 88), round_trip, [(*sizes, 0.001)])


def beacon(r: Recording) -> None:
    """A small call at a jittered interval, now and then with a task or its result."""
    port = r.random.choice(
        [80, 443, 443, 8080, 8443, r.random.randrange(1025, 30_000), r.random.randrange(1025, 30_000)]
    )
    period, jitter, round_trip = (
        r.between(1, 120),
        r.random.choice([0.01, 0.1, 0.2, 0.5]),
        r.between(0.01, 0.2),
    )
    asked, idle, busy, time = r.count(60, 450), r.count(40, 450), r.random.choice([0, 0.02, 0.1]), 0.0
    for _ in range(r.count(40, 300)):
        turn = (asked + r.random.choice([0, 0, 0, 4]), idle, 0.005)
        if r.random.random() < busy:
            turn = r.random.choice(
                [(asked, r.count(500, 20_000), 0.005), (r.count(500, 20_000), idle, 0.005)]
            )
        time = r.connection(time, HOST, (SERVER, port), round_trip, [turn]) + period * (
            1 - jitter * r.random.random()
        )


def _calls(r: Recording, count: int, asked: int, answered: int) -> list[Turn]:
    return [
        (r.count(asked // 2, 2 * asked), r.count(answered // 2, 2 * answered), 0.001) for _ in range(count)
    ]


def _remote_execution(
    r: Recording, time: float, host: str, way: str, program: int, round_trip: float
) -> float:
    login: list[Turn] = [
        (r.count(70, 250), r.count(200, 450), 0.001),
        (r.count(500, 3500), r.count(100, 350), 0.003),
    ]
    if way == "winrm":
        for _ in range(r.count(1, 4)):
            time = r.connection(
                time, HOST, (host, 5985), round_trip, login + _calls(r, r.count(2, 6), 2500, 1200)
            )
        return time
    if way == "exploit":  # looks for the flaw, then sends far more than it gets
        for _ in range(r.count(2, 4)):
            time = r.connection(
                time + r.between(0.1, 3), HOST, (host, 445), round_trip, _calls(r, r.count(2, 4), 110, 130)
            )
        return r.connection(
            time, HOST, (host, 445), round_trip, [*_calls(r, 4, 110, 130), (program, 50, 0.5)]
        )
    if way == "service":
        copy = [
            *login,
            *_calls(r, r.count(4, 12), 150, 130),
            (program, 84, 0.01),
            *_calls(r, r.count(4, 30), 150, 130),
        ]
        time = r.connection(time, HOST, (host, 445), round_trip, copy)
    time = r.connection(
        time, HOST, (host, 135), round_trip, _calls(r, r.count(2, 4), 150 if way == "service" else 700, 200)
    )
    answers = 120 if way == "service" else 2500
    return r.connection(
        time,
        HOST,
        (host, r.random.randrange(49_152, 49_800)),
        round_trip,
        _calls(r, r.count(6, 30), 220, answers),
    )


def lateral_movement(r: Recording) -> None:
    """A service, WMI, WinRM or an SMB exploit, on one host after another."""
    way, program = (
        r.random.choice(["service", "service", "wmi", "winrm", "exploit"]),
        r.count(15_000, 200_000),
    )
    round_trip, pause, time = r.between(2e-4, 0.005), r.between(0.01, 30), 0.0
    tickets = r.random.choice([0, 1, 3])  # in a domain, for each host
    for number in range(r.count(2 if way == "wmi" else 1, 10)):
        for _ in range(tickets):
            time = r.connection(time, HOST, (SERVER, 88), round_trip, _calls(r, 1, 1500, 1500))
        time = _remote_execution(r, time, stranger(number), way, program, round_trip) + pause
