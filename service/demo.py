"""A made-up ten minutes of a small office: browsing and look-ups, with four attacks among them."""

from flowsight.capture.packets import ACK, RST, SYN
from flowsight.capture.recording import End, Recording

RESOLVER, SERVER, WEB_SERVER = "192.168.1.1", "192.168.1.10", "192.168.1.80"
SCANNER, GUESSER, TUNNELLER = "192.168.1.66", "203.0.113.7", "192.168.1.23"


def look_up(recording: Recording, time: float, client: End, asked: int, answered: int) -> None:
    recording.exchange(time, client, (RESOLVER, 53), asked, answered, recording.random.uniform(0.002, 0.04))


def browse(recording: Recording, host: str, seconds: float = 600) -> None:
    draw = recording.random
    time = draw.uniform(0, 20)
    while time < seconds:
        for _ in range(draw.randint(1, 6)):
            time += draw.expovariate(5)
            look_up(recording, time, recording.client(host), draw.randint(28, 50), draw.randint(60, 220))
            hello = (draw.randint(500, 700), draw.randint(3000, 6000), 0.002)
            fetches = [
                (draw.randint(80, 900), int(draw.lognormvariate(8, 1.2)), draw.expovariate(1))
                for _ in range(draw.randint(1, 4))
            ]
            site = (f"198.51.100.{draw.randint(1, 120)}", 443)
            recording.connection(time + 0.05, host, site, draw.uniform(0.01, 0.08), [hello, *fetches])
        time += draw.expovariate(1 / 45)


def scan_ports(recording: Recording, time: float, scanner: str = SCANNER, target: str = SERVER) -> None:
    client = recording.client(scanner)
    for port in recording.random.sample(range(1, 1001), 1000):
        time += 0.0012
        recording.send(time, client, (target, port), flags=SYN)
        recording.send(
            time + 3e-4, (target, port), client, flags=SYN | ACK if port in (22, 80, 445) else RST | ACK
        )


def guess_passwords(recording: Recording, time: float) -> None:
    key_exchange = [(23, 41, 0.008), (904, 1080, 0.002), (48, 292, 0.006), (16, 0, 0), (52, 52, 0)]
    for _ in range(60):
        refusals = [(84, 52, recording.random.uniform(1.8, 2.4)) for _ in range(3)]
        recording.connection(
            time := time + recording.random.uniform(0.5, 2.5),
            GUESSER,
            (SERVER, 22),
            0.03,
            key_exchange + refusals,
        )


def tunnel(recording: Recording, time: float) -> None:
    client = recording.client(TUNNELLER)
    for _ in range(900):
        time += recording.random.uniform(0.05, 0.25)
        look_up(
            recording,
            time,
            client,
            size := recording.random.randint(150, 240),
            size + recording.random.randint(40, 90),
        )


def flood(recording: Recording, time: float) -> None:
    for _ in range(3000):
        spoofed = f"198.18.{recording.random.randrange(256)}.{recording.random.randrange(1, 255)}"
        recording.send(
            time := time + recording.random.expovariate(2000),
            recording.client(spoofed),
            (WEB_SERVER, 80),
            flags=SYN,
        )


def demo_capture() -> bytes:
    recording = Recording()
    for number in range(20, 26):
        browse(recording, f"192.168.1.{number}")
    scan_ports(recording, 60)
    guess_passwords(recording, 150)
    tunnel(recording, 300)
    flood(recording, 500)
    return recording.pcap()
