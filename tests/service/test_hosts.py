"""Host risk, APT stages and posture, by the rules and by small networks, in every mode."""

import io
import json
import shutil
import time
from dataclasses import replace
from ipaddress import ip_network

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import HOUR, calls, recorded, watched
from services import is_drained, until
from support import captures_of, flows_of, run

from flowsight.capture.addresses import parse_address
from flowsight.capture.errors import ModelError
from flowsight.capture.recording import Recording
from flowsight.models.checkpoint import SHIPPED
from flowsight.models.features import to_rows
from flowsight.models.flagged import FLAGGED_FEATURES
from flowsight.models.kinds import Kind
from flowsight.models.parts import PartManifest
from flowsight.models.runtime import load_model
from flowsight.models.views import SHARDS, shard_bits
from flowsight.service import demo as office
from flowsight.service.hosts import outlook as limits
from flowsight.service.hosts import stored
from flowsight.service.hosts.book import HostBook
from flowsight.service.hosts.graph import BETA, HOST_FEATURES, link
from flowsight.service.hosts.networks import site_networks
from flowsight.service.hosts.outlook import Outlook
from flowsight.service.hosts.posture import LEVELS, NODE_FEATURES, NODES, level_of, severity_count
from flowsight.service.incidents.catalogue import CRITICAL, HIGH, LOW, MEDIUM
from flowsight.service.incidents.findings import Detector
from flowsight.service.incidents.home import PRIVATE_NETWORKS, Layout, Role
from flowsight.service.incidents.packing import pack_findings, unpack_findings
from flowsight.service.incidents.stages import stage_of
from flowsight.service.incidents.store import Policy, Store
from flowsight.service.library import read_flows
from flowsight.service.live.batches import Batch
from flowsight.service.live.watch import Watch
from flowsight.service.normal.review import Outcome
from flowsight.service.pipeline import Analysis
from flowsight.service.scanning import scan_captures

RULES = [(part, "rule") for part in ("hosts", "stage", "posture")]
BROWSER, STRANGER = "192.168.1.20", "203.0.113.77"
STAGES = ["benign", "reconnaissance", "exfiltration"]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """The shipped detector with untrained parts, whose answers depend on every input. The stage is exfiltration."""
    import torch

    from flowsight.models.mig import Mig
    from flowsight.models.posture import Posture
    from flowsight.models.torch_runtime import save_part

    torch.manual_seed(0)
    folder = shutil.copytree(SHIPPED, tmp_path_factory.mktemp("parts") / "checkpoint")
    stage = torch.nn.Linear(len(FLAGGED_FEATURES), len(STAGES))
    stage.bias.data = torch.tensor([9.0, 0, 5])
    ends = [(0, at % 2) for at in range(7)], [(1, at % 3) for at in range(7)]
    graph = link(np.ones((7, len(HOST_FEATURES)), np.float32), *ends)[1]._asdict()
    window = {
        "nodes": np.ones((3, NODES, len(NODE_FEATURES)), "f4"),
        "adjacency": np.ones((3, NODES, NODES), "f4"),
    }
    for name, network, inputs, classes, features in (
        ("hosts", Mig(len(HOST_FEATURES)), graph, ["benign", "attacker"], HOST_FEATURES),
        ("stage", stage, {"features": np.ones((3, len(FLAGGED_FEATURES)), "f4")}, STAGES, FLAGGED_FEATURES),
        ("posture", Posture(len(NODE_FEATURES), len(LEVELS)), window, LEVELS, NODE_FEATURES),
    ):
        free = {key: (torch.from_numpy(each), {0: torch.export.Dim.DYNAMIC}) for key, each in inputs.items()}
        save_part(network, free, PartManifest(classes, features, {}), folder / name)
    return folder


@pytest.fixture(scope="module")
def ruled(model):
    return model.judging(RULES)


@pytest.fixture(scope="module")
def networked(checkpoint):
    return load_model(checkpoint)


@pytest.fixture(params=["ruled", "networked"])
def either(request):
    return request.getfixturevalue(request.param)


def scan(scanner=office.SCANNER, at=0):
    return lambda recording: office.scan_ports(recording, at, scanner)


def browse(recording):
    office.browse(recording, BROWSER)


def report_of(model, *steps, layout=None):
    return scan_captures(captures_of(recorded(*steps)), Analysis(model, layout))


class Site:
    def __init__(self, folder, model, layout=None):
        self.folder, self.model, self.layout, self.time = folder, model, layout or Layout(), time.time()

    def open(self):
        """Anew each time, since all of it must survive a restart."""
        return Store(self.folder, Policy(self.layout), lambda: self.time, site_networks(self.model))

    def see(self, *steps):
        self.open().apply(watched(self.model, *steps))
        return self.after(0)

    def after(self, hours):
        self.time += hours * HOUR
        outlook = Outlook(self.open())
        outlook.refresh()
        return outlook


def risk(outlook, address):
    return outlook.host(parse_address(address)).risk


def test_scan_ranks_the_attackers_and_blames_no_address_of_a_forged_flood(ruled, demo):
    report = scan_captures(captures_of(demo), Analysis(ruled))
    single = {each.attacker: each for each in report.incidents if each.attackers == 1}
    assert {host.address for host in report.hosts if host.risk > 0.9} == set(single) and len(single) == 3
    for host in report.hosts[:3]:
        incident = single[host.address]
        assert (host.risk, host.judge, host.incidents) == (incident.confidence, "rule", [incident.id])
        assert (host.peers[0].address, host.peers[0].kind) == (incident.victim, incident.kind)
    assert [host.risk for host in report.hosts] == sorted((host.risk for host in report.hosts), reverse=True)


def test_a_host_s_stages_are_in_the_order_in_which_it_reached_them(ruled):
    def stages(*steps):
        return [step.stage for step in report_of(ruled, *steps).hosts[0].stages]

    beacon = calls(office.SCANNER, start=100)
    assert stages(scan(), beacon) == ["reconnaissance", "command_and_control"]
    assert stages(scan(at=3000), beacon) == ["command_and_control", "reconnaissance"]


def test_a_lead_raises_risk_without_an_incident(ruled):
    report = report_of(replace(ruled, threshold=1.1), scan())
    [host] = report.hosts
    assert (report.incidents, host.kinds[0], host.stages) == ([], "port_scan", []) and host.risk > 0.9


@pytest.mark.parametrize("threshold", [0.9, 1.1])
def test_what_a_role_excuses_raises_neither_risk_nor_posture(either, tmp_path, threshold):
    model, layout = (
        replace(either, threshold=threshold),
        Layout(roles=[(Role.SCANNER, ip_network(office.SCANNER))]),
    )
    assert report_of(model, scan(), layout=layout).hosts == []
    outlook = Site(tmp_path, model, layout).see(scan())
    assert (risk(outlook, office.SCANNER), outlook.posture.value) == (0, 0)
    assert risk(Site(tmp_path, model, layout).see(scan("192.168.1.67")), "192.168.1.67") > 0


def test_risk_holds_for_an_hour_then_halves_twice_a_day_and_is_forgotten(either, tmp_path):
    site = Site(tmp_path, either)
    first = risk(site.see(scan(), browse), office.SCANNER)
    assert risk(site.after(1), office.SCANNER) == first > 0.1
    assert risk(site.after(12), office.SCANNER) == pytest.approx(first / 2, abs=1e-3)
    outlook = site.after(12)
    assert outlook.host(parse_address(BROWSER)) is None
    history = [point.value for point in outlook.risk_history(office.SCANNER)]
    assert history == pytest.approx([first, first / 2, first / 4], abs=1e-3)
    outlook = site.after(100)
    gone = outlook.host(parse_address(office.SCANNER))
    assert (outlook.ranking, gone.risk, len(gone.incidents)) == ([], 0, 1)
    assert risk(site.see(scan(at=10**6)), office.SCANNER) == pytest.approx(first, abs=0.05)


def test_posture_follows_the_open_incidents_and_keeps_a_capped_history(ruled, tmp_path, monkeypatch):
    site = Site(tmp_path, ruled)
    assert site.see(browse).posture.level == site.see(scan(STRANGER)).posture.level == "safe"
    posture = site.see(scan()).posture
    assert (posture.level, posture.judge, posture.open_incidents["high"]) == ("medium", "rule", 1)
    assert set(posture.hosts[:2]) == {office.SCANNER, STRANGER} and len(posture.incidents) == 2
    assert [point.value for point in site.after(1).posture_history(2)] == [posture.value, 0]
    monkeypatch.setattr(limits, "MAX_POSTURE_POINTS", 14)
    assert [point.value for point in site.after(1).posture_history(720)] == [0, 0]


def test_the_posture_network_leaves_the_internet_s_scans_to_the_rule(networked, tmp_path):
    posture = Site(tmp_path, networked).see(scan(STRANGER)).posture
    assert (posture.value, posture.judge) == (severity_count({LOW: 1}), "network")


@given(st.dictionaries(st.sampled_from([CRITICAL, HIGH, MEDIUM, LOW]), st.integers(0, 40)), st.data())
def test_another_incident_never_lowers_the_severity_count(counts, data):
    more = data.draw(st.sampled_from([CRITICAL, HIGH, MEDIUM, LOW]))
    assert 0 <= severity_count(counts) <= severity_count(counts | {more: counts.get(more, 0) + 1}) <= 1


@pytest.mark.parametrize(
    ("counts", "level"),
    [
        ({LOW: 3}, "safe"),
        ({MEDIUM: 1}, "low"),
        ({LOW: 9999}, "low"),
        ({HIGH: 1}, "medium"),
        ({MEDIUM: 9999, LOW: 9999}, "medium"),
        ({HIGH: 3}, "high"),
        ({CRITICAL: 1}, "high"),
        ({CRITICAL: 3}, "emergency"),
        ({CRITICAL: 999}, "emergency"),
    ],
)
def test_the_documented_levels(counts, level):
    assert LEVELS[level_of(severity_count(counts))] == level


def test_the_stage_network_overrides_the_table_only_for_a_stage_that_it_knows(networked, ruled, tmp_path):
    steps = scan(), lambda recording: office.guess_passwords(recording, 5)
    for model, stage in ((networked, "exfiltration"), (ruled, "reconnaissance")):
        expected = {"port_scan": stage, "password_guessing": "foothold"}
        assert {each.kind: each.stage for each in report_of(model, *steps).incidents} == expected
        news = Site(tmp_path / stage, model).open().apply(watched(model, *steps))
        assert {each.kind: each.stage for each in news} == expected


def test_a_stage_is_the_likeliest_on_average_and_not_that_of_the_surest_flow():
    def logits(features):
        return np.where(features[:, [FLAGGED_FEATURES.index("fin")]] > 0, [0.0, 0, 50], [0, 3, 0])

    rows = to_rows(flows_of(recorded(scan())))[:1].repeat(3)
    rows["own"]["fin"] = 255, 0, 0
    assert stage_of(logits, STAGES, rows[:2], 0.9, Kind.PORT_SCAN) == STAGES[2]
    assert stage_of(logits, STAGES, rows, 0.9, Kind.PORT_SCAN) == STAGES[1]


def test_a_part_with_other_features_is_refused(networked):
    part = networked.parts["hosts"]
    other = replace(part, manifest=replace(part.manifest, features=FLAGGED_FEATURES))
    with pytest.raises(ModelError, match="hosts network was trained on other features"):
        Analysis(replace(networked, parts={"hosts": other}))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(3, 5), st.floats(-1, 1)), min_size=1, max_size=20))
def test_the_shares_are_the_inference_layer_unrolled(flows):
    def fold(values):
        first, *rest = values
        for value in rest:
            first = BETA * value + (1 - BETA) * first
        return first

    pairs = {}
    for source, target, value in flows:
        pairs[source, target] = [*pairs.pop((source, target), []), value]
    *ends, values = zip(*flows, strict=True)
    nodes, graph = link(np.array(values), *ends)
    for end, hosts in enumerate(ends):
        profiles = np.bincount(graph.ends[:, end], graph.shares[:, end] * graph.flows)
        for host in hosts:
            expected = fold(fold(each) for pair, each in pairs.items() if pair[end] == host)
            assert profiles[nodes[host]] == pytest.approx(expected, abs=1e-5)


def test_past_the_caps_idle_hosts_go_first_and_then_outsiders(ruled, tmp_path, monkeypatch):
    steps = scan(), scan(STRANGER, 5), scan("203.0.113.78", 10), browse
    book, site = HostBook(PRIVATE_NETWORKS, capacity=1), Site(tmp_path, ruled)
    for each in watched(ruled, *steps):
        if each.detector in (Detector.SUMMARY, Detector.NETWORK):
            book.add(each, Outcome.ADMITTED if each.confidence else Outcome.SUMMARY, False)
    assert (list(book.profiles()), book.dropped) == ([parse_address(office.SCANNER)], 3)
    store = site.open()
    store.apply(watched(ruled, *steps))
    for cap, left in ((3, {office.SCANNER, STRANGER, "203.0.113.78"}), (1, {office.SCANNER})):
        monkeypatch.setattr(stored, "MAX_STORED", cap)
        store.hosts.prune(site.time)
        assert ({host for (host,) in store.query("SELECT address FROM hosts")}, store.hosts.dropped) == (
            left,
            4 - cap,
        )


@pytest.mark.parametrize("seed", range(3))
def test_shards_that_change_hands_and_report_twice_in_any_order_give_scan_s_hosts(
    either, demo, tmp_path, seed
):
    random, rows = np.random.default_rng(seed), to_rows(flows_of(demo))
    site, parts = Site(tmp_path, either), np.split(rows, np.sort(random.choice(len(rows) - 1, 3, False) + 1))
    store = site.open()
    store.query("PRAGMA synchronous = OFF")
    for shard in random.permutation(SHARDS).tolist():
        watch = Watch(either, shard)
        for part in parts:
            watch.add(
                Batch(part[shard_bits(part) >> shard & 1 == 1], int(part["clock"][-1]), part is parts[-1])
            )
            parcel, snapshot, watch = pack_findings(watch.take()[0]), watch.snapshot(0), Watch(either, shard)
            watch.restore(snapshot)
            store.apply(2 * unpack_findings(parcel))
    expected, outlook = scan_captures(captures_of(demo), Analysis(either)).hosts, site.after(0)
    assert list(map(outlook.describe, outlook.ranking[: len(expected)])) == expected != []
    assert len(outlook.ranking) > 5


def listed(server, **filters):
    return server.http.get("/v1/hosts", params=filters).raise_for_status().json()["hosts"]


@pytest.mark.parametrize("judge", ["rule", "network"])
def test_workers_and_serve_give_scan_s_hosts_and_keep_them_over_a_restart(
    services, checkpoint, demo_file, judge
):
    options = ["--model", checkpoint, *(f"--judge={part}={judge}" for part, _ in RULES)]
    store = services.redis()
    server = services.flowsight("serve", "--redis", store.url, *options)
    services.flowsight("worker", "--redis", store.url)
    assert run("agent", "-r", demo_file, "--redis", store.url).returncode == 0
    expected = json.loads(run("scan", demo_file, "--json", *options).stdout.replace('+00:00"', 'Z"'))["hosts"]
    assert {host["judge"] for host in expected} == {judge}
    until(lambda: is_drained(store.client) and listed(server.ready(), limit=len(expected)) == expected)
    assert server.http.post("/v1/score", content=demo_file.read_bytes()).json()["hosts"] == expected
    until(lambda: sum(server.http.get("/v1/posture").json()["open_incidents"].values()) == 4)
    posture = server.http.get("/v1/posture").json()
    assert server.stop() == 0
    assert listed(server.start().ready(), limit=len(expected)) == expected
    again = server.http.get("/v1/posture").json()
    assert (again["judge"], again["value"], server.metric("posture")) == (
        judge,
        posture["value"],
        posture["value"],
    )


def test_the_embedded_server_s_host_and_posture_pages(services):
    server = services.flowsight("serve", "--judge=hosts=rule", "--judge=posture=rule").ready()
    assert (listed(server), server.http.get("/v1/posture").json()["level"]) == ([], "safe")
    recording = Recording()
    scan()(recording), scan(STRANGER, 5)(recording), browse(recording)
    flows = read_flows(io.BytesIO(recording.pcap()), expiry="live").to_pylist()
    server.http.post("/v1/flows", content=json.dumps(flows, default=str)).raise_for_status()
    until(lambda: len(listed(server)) == 3 and server.http.get("/v1/posture").json()["level"] == "medium")

    def addresses(**filters):
        return [host["address"] for host in listed(server, **filters)]

    assert (addresses(home=False), addresses(home=True, min_risk=0.9)) == ([STRANGER], [office.SCANNER])
    assert (addresses(offset=2), len(addresses(limit=2))) == ([BROWSER], 2)
    page = until(lambda: (each := server.http.get(f"/v1/hosts/{office.SCANNER}").json())["history"] and each)
    assert page["history"][-1]["value"] == pytest.approx(page["risk"], abs=0.05)
    victim = server.http.get(f"/v1/hosts/::ffff:{office.SERVER}").json()
    assert (victim["risk"], len(victim["suffered"]), victim["incidents"]) == (0, 2, [])
    until(lambda: server.http.get("/v1/posture").json()["history"][-1]["value"] >= 0.4)
    paths = "hosts/10.9.9.9", "hosts/nobody", "hosts?limit=0", "hosts?min_risk=nan", "posture?hours=-1"
    assert [server.http.get(f"/v1/{path}").status_code for path in paths] == [404, 422, 422, 422, 422]
    assert server.metric("ranked_hosts") == 3


def test_scan_prints_the_ranking(demo_file):
    lines = run("scan", demo_file, "--judge=hosts=rule", "--judge=stage=rule").stdout.splitlines()
    ranking = lines[lines.index("Riskiest hosts, by highest frame score:") :][1:4]
    assert f"{office.SCANNER} home 1 incident: reconnaissance" in [
        " ".join(line.split()[1:]) for line in ranking
    ]


def test_calibration_keeps_a_checkpoint_s_own_parts(checkpoint, tmp_path):
    (tmp_path / "benign.pcap").write_bytes(recorded(browse))
    assert (
        run("calibrate", tmp_path / "benign.pcap", "--model", checkpoint, "-o", tmp_path / "out").returncode
        == 0
    )
    assert load_model(tmp_path / "out").parts == load_model(checkpoint).parts != load_model().parts
