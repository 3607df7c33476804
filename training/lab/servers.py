"""Debian's servers, configured within a scene's folder. Each listens on every address of its host."""

import os
import shlex
from random import Random
from string import ascii_lowercase, digits

from flowsight.training.lab.network import Host
from flowsight.training.lab.scene import Scene

USER, PASSWORD = "alice", "correct-horse-7"  # for every service
USER_ID = 61_000  # in a range that Debian does not hand out
ZONE = "lab.test"
SSH = "ssh -F ssh_config"
SMBCLIENT = f"smbclient -s smb.conf -U {USER}%{PASSWORD}"
PAGES = 150


def word(random: Random, shortest: int, longest: int, letters: str = ascii_lowercase + digits) -> str:
    return "".join(random.choices(letters, k=random.randint(shortest, longest)))


def files(scene: Scene, area: str) -> list[str]:
    """Paths under www/, made on first use. The areas are pages, assets and pool."""
    root, random = scene.folder / "www", scene.random
    if not root.exists():
        for name, count, median, largest in (("assets", 200, 4_000, 200_000), ("pool", 150, 25_000, 800_000)):
            for number in range(count):
                size = min(int(median * random.lognormvariate(0, 1.3)), largest)
                scene.write(f"www/{name}/{number % 10}/{word(random, 4, 30)}.bin", random.randbytes(size))
        assets = files(scene, "assets")
        for number in range(PAGES):
            links = [(number + 1) % PAGES, *random.sample(range(PAGES), 5)]
            parts = [f'<a href="/pages/{link}.html">more</a>' for link in links]
            parts += [f'<img src="/{asset}">' for asset in random.sample(assets, 3)]
            parts += [word(random, 2, 9) for _ in range(random.randint(50, 2000))]
            scene.write(f"www/pages/{number}.html", " ".join(parts))
        scene.write("www/index.html", '<a href="/pages/0.html">start</a> <a href="/pages/moved">old</a>')
        scene.write("www/private/index.html", random.randbytes(900).hex())
        scene.write("www/metrics", "".join(f"m_{word(random, 9, 40)} {value}\n" for value in range(200)))
    return sorted(str(path.relative_to(root)) for path in (root / area).rglob("*") if path.is_file())


def nginx(scene: Scene, host: Host, tls: bool = False, backend: Host | None = None) -> None:
    """Serves www/ on 80, 8080 and 9100, and on 443 with ``tls``, which needs openssl; or else passes to a backend.

    /private/ wants basic authentication. /login takes the form user=&password= and answers 302 or 401.
    """
    files(scene, "pages")
    own = scene.write(f"nginx-{host.address}/users", f"{USER}:{{PLAIN}}{PASSWORD}\n").parent
    secure = f"listen 443 ssl; ssl_certificate {own}/cert; ssl_certificate_key {own}/key;" if tls else ""
    if tls:
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {own}/key"
        scene.run(host, f"openssl req -x509 {key} -subj /CN={ZONE} -out {own}/cert")
    site = f"""
        location /private/ {{ auth_basic lab; auth_basic_user_file {own}/users; }}
        location = /health {{ return 200 "ok"; }}
        # nginx reads a body only to pass it on, so a second server judges the form.
        location = /login {{ proxy_set_header X-Form $request_body; proxy_pass http://unix:{own}/form; }}
    """
    if backend:
        site = f"location / {{ proxy_pass http://{backend.address}:8080; }}"
    spools = " ".join(
        f"{name}_temp_path {own}/{name};" for name in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
    )
    config = f"""
        daemon off; pid {own}/pid;
        events {{ worker_connections 1000; }}
        http {{
            access_log off; {spools}
            types {{ text/html html; application/octet-stream bin; }}
            server {{ listen 80; listen 8080; listen 9100; {secure} root {scene.folder}/www; {site} }}
            server {{
                listen unix:{own}/form;
                if ($http_x_form = "user={USER}&password={PASSWORD}") {{ return 302 /pages/0.html; }}
                return 401;
            }}
        }}
    """
    scene.start(host, f"nginx -e stderr -c {scene.write(f'{own}/nginx.conf', config)}", 80)


_DNSMASQ = (
    "dnsmasq --keep-in-foreground --conf-file=/dev/null --pid-file --log-facility=- --no-resolv --no-hosts"
)


def dns_authority(scene: Scene, host: Host) -> list[str]:
    """The names in its zone. Some are as long and as random as those of content networks."""
    random = scene.random
    names = [
        ".".join([*(word(random, 2, longest) for _ in range(random.randint(1, 3))), ZONE])
        for longest in random.choices((8, 16, 50), (6, 3, 1), k=1500)
    ]
    records = [f"{one.address} {name}\n" for name in names for one in scene.hosts[: random.randint(1, 3)]]
    zone = scene.write("zone", "".join(records))
    authority = f"--auth-server=ns.{ZONE},eth0 --auth-zone={ZONE} --auth-ttl=10"
    scene.start(host, f"{_DNSMASQ} {authority} --addn-hosts={zone}", 53)
    return names


def dns_forwarder(scene: Scene, host: Host, upstream: Host) -> None:
    scene.start(host, f"{_DNSMASQ} --server={upstream.address} --cache-size=300", 53)


def _with_account(scene: Scene, host: Host, script: str) -> str:
    """A command that runs the script where USER exists, and where /run and /var/log are its own."""
    home = scene.folder / "home"
    if not home.exists():
        files(scene, "pool")
        home.mkdir()
        os.chown(home, USER_ID, USER_ID)
        (home / "www").symlink_to(scene.folder / "www")
        digest = scene.run(host, f"openssl passwd -6 {PASSWORD}").strip()
        ids = {"root": 0, "sshd": USER_ID + 1, "ftp": USER_ID + 2, "nobody": 65_534, USER: USER_ID}
        scene.write("etc/passwd", "".join(f"{name}:x:{n}:{n}::{home}:/bin/sh\n" for name, n in ids.items()))
        scene.write("etc/group", "".join(f"{name}:x:{n}:\n" for name, n in ids.items()))
        scene.write("etc/shadow", f"{USER}:{digest}:19000::::::\n")
    steps = [f"mount --bind etc/{name} /etc/{name}" for name in ("passwd", "group", "shadow")]
    steps += ["mount -t tmpfs -o mode=755 lab /run", "mount -t tmpfs lab /var/log", script]
    return f"unshare --mount --propagation private sh -c {shlex.quote(' && '.join(steps))}"


def sshd(scene: Scene, host: Host) -> None:
    """Takes USER's password, or the key that the command SSH offers. Needs openssl and ssh-keygen."""
    folder = scene.folder
    if not (folder / "user_key").exists():
        for name in ("host_key", "user_key"):
            scene.run(host, f"ssh-keygen -q -t ed25519 -N '' -f {name}")
        scene.write("known_hosts", f"* {(folder / 'host_key.pub').read_text()}")
        # The default key exchange costs ten times the CPU.
        client = f"""
            User {USER}
            IdentityFile {folder}/user_key
            UserKnownHostsFile {folder}/known_hosts
            UpdateHostKeys no
            BatchMode yes
            KexAlgorithms curve25519-sha256
        """
        scene.write("ssh_config", client)
    config = f"""
        HostKey {folder}/host_key
        AuthorizedKeysFile {folder}/user_key.pub
        StrictModes no
        PermitRootLogin no
        MaxStartups 100
        Subsystem sftp internal-sftp
    """
    script = f'mkdir /run/sshd && exec "$(command -v sshd)" -D -e -f {scene.write("sshd_config", config)}'
    scene.start(host, _with_account(scene, host, script), 22)


def vsftpd(scene: Scene, host: Host) -> None:
    """USER's home is writable and has www/ in it. Needs openssl."""
    settings = "listen=YES anonymous_enable=NO local_enable=YES write_enable=YES pam_service_name=vsftpd"
    config = scene.write("vsftpd.conf", "\n".join([*settings.split(), "secure_chroot_dir=/run/empty\n"]))
    scene.start(host, _with_account(scene, host, f"mkdir /run/empty && exec vsftpd {config}"), 21)


def smbd(scene: Scene, host: Host) -> None:
    """Shares www/ as files, to read, and USER's home as backup, to write. Needs openssl and smbpasswd."""
    own = scene.folder / "samba"
    own.mkdir()
    places = ("private dir", "lock dir", "state directory", "cache directory", "pid directory", "ncalrpc dir")
    lines = ["[global]", "smb ports = 445", "load printers = no", "disable netbios = yes"]
    lines += [f"{place} = {own}" for place in places]
    lines += ["[files]", f"path = {scene.folder}/www"]
    lines += ["[backup]", f"path = {scene.folder}/home", "read only = no"]
    config = scene.write("smb.conf", "\n".join(lines))
    scene.run(host, _with_account(scene, host, f"smbpasswd -c {config} -s -a {USER}"), f"{PASSWORD}\n" * 2)
    script = f"exec smbd --foreground --no-process-group --debug-stdout -s {config}"
    scene.start(host, _with_account(scene, host, script), 445)


def redis(scene: Scene, host: Host) -> None:
    scene.start(host, f"redis-server --bind 0.0.0.0 --save '' --requirepass {PASSWORD}", 6379)


def rsyncd(scene: Scene, host: Host) -> None:
    """The module files is www/, for anyone to read. The module backup is writable, for USER."""
    files(scene, "pool")
    (scene.folder / "backup").mkdir()
    os.chown(scene.folder / "backup", USER_ID, USER_ID)
    scene.write("rsync_secrets", f"{USER}:{PASSWORD}\n").chmod(0o600)
    scene.write("rsync_password", f"{PASSWORD}\n").chmod(0o600)
    config = f"""
        uid = {USER_ID}
        gid = {USER_ID}
        reverse lookup = no
        log file = /dev/stderr
        [files]
        path = {scene.folder}/www
        [backup]
        path = {scene.folder}/backup
        read only = no
        auth users = {USER}
        secrets file = {scene.folder}/rsync_secrets
    """
    scene.start(host, f"rsync --daemon --no-detach --config={scene.write('rsyncd.conf', config)}", 873)
