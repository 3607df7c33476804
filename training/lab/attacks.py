"""The attacks that public captures are thin on, by the usual tools, against the scene's own servers."""

from collections.abc import Sequence
from functools import partial
from random import Random
from string import ascii_lowercase

from flowsight.models.kinds import Kind
from flowsight.training.lab import servers
from flowsight.training.lab.network import Host
from flowsight.training.lab.scene import Label, Scene, scenario
from flowsight.training.lab.servers import PASSWORD, SMBCLIENT, USER, ZONE

_word = partial(servers.word, letters=ascii_lowercase)


def _attack(
    scene: Scene, kinds: Sequence[Kind], commands: Sequence[str], victims: Sequence[str] = ()
) -> None:
    """The last host runs the commands in turn, each for its share of the time. Most end by being cut off."""
    attacker, waiting = scene.hosts[-1], list(commands)
    scene.label = Label(kinds, [attacker.address], victims or [scene.hosts[0].address])
    scene.capture(attacker)

    def next_command(_: Random) -> None:
        if waiting:
            scene.run(attacker, waiting.pop(0), check=False, limit=scene.seconds / len(commands))

    scene.repeat(next_command, 0.5)


def _hydra(
    scene: Scene, server: Host, service: str, guesses: int, tasks: Sequence[int], user: bool = True
) -> None:
    scene.write("words", "".join(f"{_word(scene.random, 4, 12)}\n" for _ in range(guesses)))
    login = f"-l {USER}" if user else ""
    commands = [f"hydra -I {login} -P words -t {count} {server.address} {service}" for count in tasks]
    _attack(scene, [Kind.PASSWORD_GUESSING, *[Kind.WEB_ATTACK] * service.startswith("http")], commands)


@scenario("hydra sshd ssh-keygen openssl")
def guess_ssh(scene: Scene) -> None:
    servers.sshd(scene, scene.hosts[0])
    _hydra(scene, scene.hosts[0], "ssh", 400, (4, 16))


@scenario("hydra vsftpd openssl")
def guess_ftp(scene: Scene) -> None:
    servers.vsftpd(scene, scene.hosts[0])
    _hydra(scene, scene.hosts[0], "ftp", 600, (4, 16))


@scenario("hydra nginx")
def guess_web_form(scene: Scene) -> None:
    servers.nginx(scene, scene.hosts[0])
    _hydra(scene, scene.hosts[0], "http-post-form /login:user=^USER^&password=^PASS^:S=302", 400, (2, 16))


@scenario("hydra nginx")
def guess_basic_auth(scene: Scene) -> None:
    servers.nginx(scene, scene.hosts[0])
    _hydra(scene, scene.hosts[0], "http-get /private/", 500, (2, 16))


@scenario("hydra redis-server")
def guess_redis(scene: Scene) -> None:
    servers.redis(scene, scene.hosts[0])
    _hydra(scene, scene.hosts[0], "redis", 500, (2, 16), user=False)


@scenario("smbd smbpasswd smbclient openssl")
def guess_smb(scene: Scene) -> None:
    server, attacker = scene.hosts
    servers.smbd(scene, server)
    scene.label = Label([Kind.PASSWORD_GUESSING], [attacker.address], [server.address])
    scene.capture(attacker)

    def guess(random: Random) -> None:
        client = SMBCLIENT.replace(PASSWORD, _word(random, 4, 12))
        scene.run(attacker, f"{client} //{server.address}/files -c exit", check=False)

    scene.repeat(guess, 0.4, regular=True)


@scenario("dirb nginx")
def guess_paths(scene: Scene) -> None:
    servers.nginx(scene, scene.hosts[0])
    site = f"http://{scene.hosts[0].address}/"
    _attack(
        scene,
        [Kind.WEB_ATTACK],
        [f"dirb {site} -S -r -z 3", f"dirb {site} -S -r -z 40 -H 'Connection: close'"],
    )


@scenario("nmap nginx")
def scan_web_server(scene: Scene) -> None:
    servers.nginx(scene, scene.hosts[0])
    scripts = (
        "default",
        "http-enum",
        "'http-vuln-* and not external'",
        "http-backup-finder,http-config-backup",
    )
    nmap = f"nmap -n -Pn -sV -p 80 {scene.hosts[0].address} --script"
    _attack(scene, [Kind.WEB_ATTACK], [f"{nmap} {script}" for script in scripts])


@scenario("sqlmap nginx")
def inject_sql(scene: Scene) -> None:
    servers.nginx(scene, scene.hosts[0])
    site, sqlmap = f"http://{scene.hosts[0].address}", "sqlmap --batch --flush-session --level 2"
    commands = [
        f"{sqlmap} -u {site}/pages/3.html?id=1",
        f"{sqlmap} -u {site}/login --data user=a&password=b --ignore-code 401 --delay 0.1",
    ]
    _attack(scene, [Kind.WEB_ATTACK], commands)


@scenario("ab nginx")
def flood_web_server(scene: Scene) -> None:
    servers.nginx(scene, scene.hosts[0])
    site = f"http://{scene.hosts[0].address}"
    _attack(
        scene, [Kind.FLOOD], [f"ab -n 2000 -c 50 {site}/health", f"ab -n 1500 -c 200 {site}/pages/1.html"]
    )


@scenario("ab nginx")
def flood_with_keep_alive(scene: Scene) -> None:
    servers.nginx(scene, scene.hosts[0])
    _attack(
        scene,
        [Kind.FLOOD],
        [f"ab -k -n 9000 -c {count} http://{scene.hosts[0].address}/health" for count in (20, 100)],
    )


def _hold_connections(scene: Scene, options: str) -> None:
    servers.nginx(scene, scene.hosts[0])
    _attack(scene, [Kind.SLOW_DOS], [f"slowhttptest {options} -u http://{scene.hosts[0].address}/login"])


@scenario("slowhttptest nginx")
def slow_headers(scene: Scene) -> None:
    _hold_connections(scene, "-H -c 300 -r 50 -i 10")


@scenario("slowhttptest nginx")
def slow_bodies(scene: Scene) -> None:
    _hold_connections(scene, "-B -c 150 -r 20 -i 5 -s 8192")


@scenario("nmap nginx")
def sweep_hosts(scene: Scene) -> None:
    """Every address that is probed belongs to the first host."""
    servers.nginx(scene, scene.hosts[0])
    targets = scene.addresses(scene.hosts[0], 120)
    scene.write("targets", "\n".join(targets))
    ways = ("-sn -PE", "-sn", "-Pn -sS -p 445", "-Pn -sT -p 22,80,443", "-Pn -sS -p 3389 --max-rate 20")
    commands = [f"nmap -n --disable-arp-ping {way} -iL targets" for way in ways]
    _attack(scene, [Kind.HOST_SWEEP, Kind.PORT_SCAN], commands, targets)


@scenario("dnsmasq dig")
def generated_domains(scene: Scene) -> None:
    server, bot = scene.hosts
    servers.dns_authority(scene, server)
    scene.label = Label([Kind.DNS_ABUSE], [bot.address], [server.address])
    scene.capture(bot)

    def look_up(random: Random) -> None:
        names = "".join(f"@{server.address} {_word(random, 12, 14)}.{ZONE} A +noedns\n" for _ in range(8))
        scene.run(bot, "dig -r -f -", names)

    scene.repeat(look_up, 0.6, regular=True)


@scenario("iodine iodined fping")
def dns_tunnel(scene: Scene) -> None:
    server, client = scene.hosts
    scene.start(server, f"iodined -f -c -P {PASSWORD} 10.79.0.1 t.{ZONE}", 53)
    scene.label = Label([Kind.DNS_ABUSE], [client.address], [server.address])
    scene.capture(client)
    scene.start(client, f"iodine -f -r -P {PASSWORD} {server.address} t.{ZONE}")
    scene.repeat(
        lambda random: scene.run(
            client, f"fping -q -c 5 -p 100 -b {random.randint(20, 900)} 10.79.0.1", check=False
        ),
        1,
    )


@scenario("nginx curl")
def beacon(scene: Scene) -> None:
    server, bot = scene.hosts
    servers.nginx(scene, server)
    scene.label = Label([Kind.COMMAND_AND_CONTROL], [bot.address], [server.address])
    scene.capture(bot)

    def call_home(random: Random) -> None:
        scene.run(bot, f"sleep {random.uniform(0.6, 1):.2f}")
        scene.run(
            bot, f"curl --silent --cookie id={random.randbytes(48).hex()} http://{server.address}:8080/health"
        )

    scene.repeat(call_home, 0.01, regular=True)


@scenario("smbd smbpasswd smbclient rpcclient openssl")
def spread_over_smb(scene: Scene) -> None:
    """Looks each host over, drops a program on it, and asks for its services."""
    server = scene.hosts[0]
    targets = scene.addresses(server, 8)
    servers.smbd(scene, server)
    scene.write("program", scene.random.randbytes(90_000))
    rpcclient = SMBCLIENT.replace("smbclient", "rpcclient")
    steps = (
        f"{SMBCLIENT} -L {{}}",
        f"{SMBCLIENT} //{{}}/backup -c 'put program'",
        f"{rpcclient} {{}} -c 'srvinfo;enumdomusers'",
    )
    _attack(
        scene, [Kind.LATERAL_MOVEMENT], [step.format(target) for target in targets for step in steps], targets
    )
