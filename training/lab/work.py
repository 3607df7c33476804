"""Normal work that looks hostile: crowds, polling, bulk copies, repeated logins and retries."""

import json
from collections.abc import Sequence
from functools import partial
from random import Random

from flowsight.training.lab import servers
from flowsight.training.lab.network import Host
from flowsight.training.lab.scene import LabError, Scene, scenario
from flowsight.training.lab.servers import PASSWORD, SMBCLIENT, SSH, USER, ZONE

CURL = "--silent --show-error --fail --insecure"  # the certificates are self-signed
WGET = "wget --no-config --no-verbose --no-hsts --tries=1"
_SSH_NEEDS = "sshd ssh ssh-keygen openssl"
_SMB_NEEDS = "smbd smbpasswd smbclient openssl"


def _browse(
    scene: Scene, host: Host, sources: Sequence[str], sites: Sequence[str], gap: float, tls: bool = True
) -> None:
    """Visits ``gap`` seconds apart. One curl makes several, since starting it costs more than they do."""
    pages, assets = servers.files(scene, "pages"), servers.files(scene, "assets")
    together = 5

    def visit(random: Random) -> str:
        site = f"{'https' if tls and random.random() < 0.6 else 'http'}://{random.choice(sites)}"
        options, paths = random.choices(
            [
                ("", [random.choice(pages), *random.sample(assets, random.randint(0, 5))]),
                ("-H 'Connection: close'", random.sample(assets, random.randint(1, 3))),
                (f"-u {USER}:{PASSWORD}", ["private/"]),
                (f"-d user={USER}&password={PASSWORD}", ["login"]),
                ("--no-fail", ["favicon.ico"]),
            ],
            (10, 6, 1, 2, 1),
        )[0]
        urls = " ".join(f"-o /dev/null {site}/{path}" for path in paths)
        return f"{CURL} --interface {random.choice(sources)} {options} {urls}"

    def visits(random: Random) -> None:
        batch = " --next ".join(visit(random) for _ in range(together))
        scene.run(host, f"curl --fail-early --rate {random.randint(15, 100)}/s {batch}")

    for _ in range(3):
        scene.repeat(visits, 3 * together * gap)


def _look_up(
    scene: Scene, host: Host, sources: Sequence[str], server: str, names: list[str], gap: float
) -> None:
    """Bursts of queries, each from a new port. A few names are popular, and one in ten does not exist."""

    def query(random: Random) -> str:
        name = names[int(len(names) * random.random() ** 3)]
        if random.random() < 0.1:
            name = random.choice((f"wpad.{ZONE}", f"{name}.{ZONE}", f"{random.randbytes(5).hex()}.{ZONE}"))
        record = random.choices(("A", "AAAA", "TXT", "MX"), (12, 6, 1, 1))[0]
        style = random.choices(("+noedns", "+nocookie", "+cookie"), (6, 3, 1))[0]
        return f"@{server} -b {random.choice(sources)} {name} {record} {style}\n"

    def burst(random: Random) -> None:
        transport = "+tcp" if random.random() < 0.05 else "+notcp"  # dig ignores this within a batch
        queries = "".join(query(random) for _ in range(random.randint(1, 25)))
        scene.run(host, f"dig -r {transport} -f -", queries)

    scene.repeat(burst, gap)


@scenario("nginx curl")
def web_clients(scene: Scene) -> None:
    server, client = scene.hosts
    servers.nginx(scene, server)
    sources = scene.addresses(client, 6)
    scene.capture(server)
    _browse(scene, client, sources, [server.address], 0.2, tls=False)


@scenario("nginx openssl curl")
def busy_web(scene: Scene) -> None:
    server, crowd = scene.hosts
    servers.nginx(scene, server, tls=True)
    sources = scene.addresses(crowd, 250)
    scene.capture(server)
    _browse(scene, crowd, sources, [server.address], 0.05)


@scenario("nginx openssl curl", hosts=3)
def reverse_proxy(scene: Scene) -> None:
    proxy, backend, crowd = scene.hosts
    servers.nginx(scene, backend)
    servers.nginx(scene, proxy, tls=True, backend=backend)
    sources = scene.addresses(crowd, 120)
    scene.capture(proxy)
    _browse(scene, crowd, sources, [proxy.address], 0.14)


@scenario("dnsmasq dig dnsperf")
def busy_dns(scene: Scene) -> None:
    server, crowd = scene.hosts
    names = servers.dns_authority(scene, server)
    cache, *sources = scene.addresses(crowd, 200)
    scene.write("queries", "".join(f"{name} A\n" for name in names))
    scene.capture(server)
    _look_up(scene, crowd, sources, server.address, names, 0.3)
    steady = f"dnsperf -s {server.address} -a {cache} -d queries -c 4"
    scene.repeat(lambda random: scene.run(crowd, f"{steady} -l 1 -Q {random.randint(30, 200)}"), 10)


@scenario("dnsmasq dig", hosts=3)
def forwarding_resolver(scene: Scene) -> None:
    resolver, upstream, office = scene.hosts
    names = servers.dns_authority(scene, upstream)
    servers.dns_forwarder(scene, resolver, upstream)
    sources = scene.addresses(office, 25)
    scene.capture(resolver)
    _look_up(scene, office, sources, resolver.address, names, 0.4)


@scenario("nginx openssl curl dnsmasq dig nft", hosts=3)
def nat_gateway(scene: Scene) -> None:
    outside, gateway, office = scene.hosts
    sites, sources = scene.addresses(outside, 60), scene.addresses(office, 40)
    servers.nginx(scene, outside, tls=True)
    names = servers.dns_authority(scene, outside)
    scene.route(office, sites, gateway)
    # All share one link, so a redirect would send the clients around the gateway.
    for setting, value in (("eth0/forwarding", 1), ("all/send_redirects", 0), ("eth0/send_redirects", 0)):
        scene.run(gateway, f"tee /proc/sys/net/ipv4/conf/{setting}", str(value))
    rules = "table ip lab { chain out { type nat hook postrouting priority srcnat; masquerade; }; }\n"
    scene.run(gateway, f"nft -f {scene.write('rules', rules)}")
    scene.capture(outside)
    _browse(scene, office, sources, sites + sites[:5] * 8, 0.1)
    _look_up(scene, office, sources, sites[0], names, 1.2)


@scenario("nginx openssl sshd ssh-keygen redis-server check_http check_tcp check_ssh fping")
def health_checks(scene: Scene) -> None:
    monitor, fleet = scene.hosts
    targets = scene.addresses(fleet, 24)
    servers.nginx(scene, fleet, tls=True)
    servers.sshd(scene, fleet)
    servers.redis(scene, fleet)
    scene.capture(monitor)

    def check(command: str, hosts: list[str], _: Random) -> None:
        for target in hosts:
            scene.run(monitor, f"{command} {target}")

    for command in (
        "check_http -u /health -I",
        "check_http --ssl -I",
        "check_tcp -p 6379 -H",
        "check_tcp -p 8080 -H",
        "check_ssh -H",
    ):
        hosts = scene.random.sample(targets, scene.random.randint(10, len(targets)))
        scene.repeat(partial(check, command, hosts), scene.random.choice((5, 10, 15)), regular=True)
    scene.repeat(lambda _: scene.run(monitor, f"fping -c 2 {' '.join(targets)}"), 5, regular=True)


@scenario("nginx prometheus curl")
def metric_scrapes(scene: Scene) -> None:
    monitor, fleet = scene.hosts
    targets = scene.addresses(fleet, 40)
    servers.nginx(scene, fleet)
    job = {"job_name": "node", "static_configs": [{"targets": [f"{target}:9100" for target in targets]}]}
    scene.write("prometheus.yml", json.dumps({"global": {"scrape_interval": "5s"}, "scrape_configs": [job]}))
    scene.capture(monitor)
    scene.start(monitor, "prometheus --config.file=prometheus.yml --storage.tsdb.path=tsdb", 9090)
    for gap, hosts in ((1, targets[:1]), (3, targets[1:13])):
        command = f"curl {CURL} " + " ".join(f"http://{host}:8080/health" for host in hosts)
        scene.repeat(partial(lambda line, _: scene.run(monitor, line), command), gap, regular=True)


def _rsync(scene: Scene, host: Host, options: str, destination: str, random: Random) -> None:
    """Some copies find their files already there, as an incremental backup does."""
    source = f"www/pool/{random.randrange(10)} www/assets/{random.randrange(10)} www/pages"
    rate = random.randint(500, 8000)
    scene.run(host, f"rsync -rt --bwlimit={rate} {options} {source} {destination}/{random.randrange(5)}/")


@scenario(f"{_SSH_NEEDS} rsync")
def rsync_backups(scene: Scene) -> None:
    server, client = scene.hosts
    servers.sshd(scene, server)
    servers.rsyncd(scene, server)
    first, second = scene.addresses(client, 2)
    scene.capture(server)
    scene.repeat(partial(_rsync, scene, client, f"-e '{SSH} -b {first}'", f"{server.address}:."), 7)
    daemon = f"--address={second} --password-file=rsync_password"
    scene.repeat(partial(_rsync, scene, client, daemon, f"rsync://{USER}@{server.address}/backup"), 7)


@scenario(_SMB_NEEDS)
def smb_backup(scene: Scene) -> None:
    server, client = scene.hosts
    servers.smbd(scene, server)
    scene.capture(server)

    def copy(random: Random) -> None:
        steps = f"prompt; recurse; lcd www/pool; mput {random.randrange(10)}; mput {random.randrange(10)}"
        scene.run(client, f"{SMBCLIENT} //{server.address}/backup -c '{steps}'")

    scene.repeat(copy, 6)


@scenario("nginx openssl wget curl")
def mirror_fetch(scene: Scene) -> None:
    server, client = scene.hosts
    servers.nginx(scene, server, tls=True)
    packages, sources = servers.files(scene, "pool"), scene.addresses(client, 2)
    scene.capture(server)

    def fetch(random: Random) -> None:
        site = f"{random.choice(('http', 'https'))}://{server.address}"
        urls = [f"{site}/{path}" for path in random.sample(packages, random.randint(8, 50))]
        wget = f"{WGET} --no-check-certificate --bind-address={sources[0]} -O /dev/null --limit-rate=3m"
        curl = f"curl {CURL} --interface {sources[1]} --parallel --parallel-max 6 --remote-name-all"
        command = random.choice((wget, f"{wget} --no-http-keep-alive", curl))
        scene.run(client, f"{command} {' '.join(urls)}")

    scene.repeat(fetch, 3)


@scenario("nginx wget")
def crawl(scene: Scene) -> None:
    server, client = scene.hosts
    servers.nginx(scene, server)
    sources = scene.addresses(client, 2)
    scene.capture(server)

    def walk(source: str, style: str, random: Random) -> None:
        pace = f"--level={random.randint(2, 5)} --wait={random.uniform(0.01, 0.1):.3f} --random-wait"
        command = f"{WGET} -r --delete-after -P {source} --bind-address={source} {pace} {style}"
        # The time limit ends a long crawl, and the site's dead link makes wget report failure.
        scene.run(client, f"{command} http://{server.address}/", check=False, limit=min(scene.seconds, 10))
        if not (scene.folder / source).exists():
            raise LabError("wget fetched nothing")

    for source, style in zip(sources, ("", "--no-http-keep-alive"), strict=True):
        scene.repeat(partial(walk, source, style), 4)


@scenario(_SSH_NEEDS)
def ssh_automation(scene: Scene) -> None:
    controller, fleet = scene.hosts
    servers.sshd(scene, fleet)
    poller, *targets = scene.addresses(fleet, 13)
    scene.capture(controller)

    def task(target: str, random: Random) -> None:
        command = random.choice(("true", "uptime", "ls -lR www/pool/1", "sleep 0.3", "cat www/metrics", "wc"))
        script = random.randbytes(random.randint(200, 30_000)).hex() if command == "wc" else ""
        scene.run(controller, f"{SSH} {target} {command}", script)

    def roll_out(random: Random) -> None:
        for target in random.sample(targets, random.randint(4, len(targets))):
            if scene.running:
                task(target, random)

    scene.repeat(roll_out, 8)
    scene.repeat(partial(task, poller), 2, regular=True)


@scenario("vsftpd openssl curl")
def ftp_sessions(scene: Scene) -> None:
    server, client = scene.hosts
    servers.vsftpd(scene, server)
    paths, sources = servers.files(scene, "assets"), scene.addresses(client, 3)
    scene.capture(server)

    def session(random: Random) -> None:
        home, chosen = f"ftp://{server.address}", random.sample(paths, random.choice((1, 1, 2, 12)))
        downloads = " ".join(f"-o /dev/null {home}/www/{path}" for path in chosen)
        uploads = " ".join(f"-T www/{path} {home}/" for path in chosen)
        work = random.choice((downloads, uploads, f"{home}/www/pool/{random.randrange(10)}/"))
        mode = random.choice(("", "--disable-epsv", "--ftp-port -"))
        source = random.choice(sources)
        scene.run(client, f"curl {CURL} --interface {source} -u {USER}:{PASSWORD} {mode} {work}")

    scene.repeat(session, 0.7)


@scenario(_SMB_NEEDS)
def smb_sessions(scene: Scene) -> None:
    client, server = scene.hosts
    servers.smbd(scene, server)
    paths, shares = servers.files(scene, "assets"), scene.addresses(server, 3)
    scene.capture(client)

    def session(random: Random) -> None:
        steps = [f"get {path} /dev/null" for path in random.sample(paths, random.randint(0, 4))]
        steps.insert(0, random.choice(("ls", "ls pages/*", "allinfo index.html")))
        scene.run(client, f"{SMBCLIENT} //{random.choice(shares)}/files -c '{'; '.join(steps)}'")

    scene.repeat(session, 1)


@scenario("redis-server redis-cli")
def redis_clients(scene: Scene) -> None:
    server, client = scene.hosts
    servers.redis(scene, server)
    scene.capture(server)

    def requests(random: Random) -> None:
        for _ in range(random.randint(1, 12)):
            key, value = f"key{random.randrange(40)}", random.randbytes(random.randint(4, 1500)).hex()
            command = random.choice((f"get {key}", f"get {key}", f"set {key} {value}", "incr hits", "ping"))
            scene.run(client, f"redis-cli -e -h {server.address} -a {PASSWORD} {command}")

    scene.repeat(requests, 0.8)


@scenario("curl nft")
def dead_service(scene: Scene) -> None:
    server, client = scene.hosts
    rules = (
        "table ip lab { chain in { type filter hook input priority 0; tcp dport { 443, 5432 } drop; }; }\n"
    )
    scene.run(server, f"nft -f {scene.write('rules', rules)}")
    sources = scene.addresses(client, 6)
    scene.capture(server)

    def retry(source: str, port: int, tries: int, patience: int, _: Random) -> None:
        urls = f" http://{server.address}:{port}/" * tries
        options = f"--interface {source} --connect-timeout {patience} --rate 20/s"
        scene.run(client, f"curl {CURL} {options}{urls}", check=False)

    for source, port, tries in zip(
        sources, (80, 8080, 6379, 3306, 443, 5432), (1, 3, 30, 1, 1, 1), strict=True
    ):
        action = partial(retry, source, port, tries, scene.random.choice((2, 4, 8)))
        scene.repeat(action, scene.random.choice((1, 2, 3)), regular=scene.random.random() < 0.7)
