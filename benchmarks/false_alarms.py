"""Made-up work that the shipped network takes for attacks. Hosts differ in distance, sizes and pace."""

from flowsight.capture.recording import Recording


def heartbeat(r: Recording, host: str) -> None:
    """A device reports to its maker's cloud every half minute."""
    round_trip, asked, time = r.between(0.02, 0.06), r.count(205, 235), 0.0
    for _ in range(r.count(45, 70)):
        turn = (asked + r.random.randrange(6), r.count(150, 160), r.between(0.003, 0.02))
        time = r.connection(time, host, ("203.0.113.40", 8883), round_trip, [turn]) + r.random.uniform(29, 31)


def reputation_lookups(r: Recording, host: str) -> None:
    """A virus scanner asks about files' hashes over DNS."""
    round_trip, pause, time = r.between(0.01, 0.04), r.between(0.1, 0.6), 0.0
    for _ in range(r.count(120, 400)):
        asked, time = r.count(135, 165), time + pause * r.random.expovariate(1)
        r.exchange(
            time, r.client(host), ("10.1.0.53", 53), asked, asked + 16, round_trip * r.between(0.8, 1.5)
        )


def mailbox_polling(r: Recording, host: str) -> None:
    """A ticket system logs in to one empty mailbox after another."""
    round_trip, time = r.between(3e-4, 2e-3), 0.0
    for _ in range(r.count(30, 90)):
        turns = [(0, 38, 0.005), (r.count(18, 30), 5, 0.001), (r.count(15, 22), 16, r.between(0.1, 0.3))]
        time = r.connection(
            time, host, ("10.1.0.25", 110), round_trip, [*turns, (6, 9, 0.001), (6, 18, 0.001)]
        )
        time += r.between(0.05, 0.3)


def software_rollout(r: Recording, host: str) -> None:
    """An administrator's tool copies one package to a few machines."""
    round_trip, package, time = r.between(3e-4, 2e-3), r.count(90_000, 110_000), 0.0
    for number in range(r.count(4, 12)):
        calls = [(r.count(100, 200), r.count(90, 180), 0.001) for _ in range(r.count(10, 14))]
        turns = [
            (178, 252, 0.001),
            (r.count(1700, 1900), 260, 0.003),
            *calls,
            (package, 84, 0.01),
            *calls[:4],
        ]
        time = r.connection(time, host, (f"10.1.2.{number + 1}", 445), round_trip, turns) + r.between(1, 4)


def link_checker(r: Recording, host: str) -> None:
    """Asks an intranet server for the headers of every page."""
    round_trip, time = r.between(3e-4, 2e-3), 0.0
    for _ in range(r.count(200, 400)):
        turn = (r.count(140, 200), r.count(230, 290), r.between(0.002, 0.01))
        time = r.connection(time, host, ("10.1.0.80", 80), round_trip, [turn]) + r.between(0.005, 0.02)


def printer_discovery(r: Recording, host: str) -> None:
    """A driver asks a whole subnet over SNMP."""
    client, pause = r.client(host), r.between(0.005, 0.02)
    for number in range(1, 255):
        answered = r.count(90, 140) * (r.random.random() < 0.03)
        r.exchange(number * pause, client, (f"10.1.3.{number}", 161), 78, answered, 0.004)


MADE_UP = (heartbeat, reputation_lookups, mailbox_polling, software_rollout, link_checker, printer_discovery)
