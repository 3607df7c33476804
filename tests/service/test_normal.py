"""The site's own normal: learnt live, and by ``calibrate``."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scenes import HOST, HOUR, OUTSIDE, SERVER, calls, hours_of_work, login, recorded, upload, watched
from support import flows_of, run

from flowsight.capture.addresses import parse_address
from flowsight.capture.schema import SECOND
from flowsight.models.kinds import Kind
from flowsight.service import demo as office
from flowsight.service.incidents.findings import Detector, Subject
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.notices import HELD, NOTIFIED, REPEATED, SILENT, WHILE_LEARNING
from flowsight.service.incidents.store import Policy, Store
from flowsight.service.normal.calibration import calibrate
from flowsight.service.normal.habits import MEMORY
from flowsight.service.normal.inspection import overview

OTHER = "192.168.1.6"


class Site:
    """A live site whose wall clock is the packets'."""

    def __init__(self, model, folder):
        self.model, self.folder, self.time = model, folder, 0

    @property
    def store(self):
        """Opened anew each time, since all of it must persist."""
        return Store(self.folder, Policy(Layout()), lambda: self.time)

    def tell(self, findings):
        store, news = self.store, []
        store.query("PRAGMA synchronous = OFF")
        for finding in findings:
            self.time = max(self.time, finding.rows["clock"].max() / SECOND)
            news += store.apply([finding])
        return [(each.kind, each.attacker) for each in news]

    def see(self, *steps):
        return self.tell(watched(replace(self.model, threshold=1.1), *steps))

    @property
    def notices(self):
        return self.store.query(
            "SELECT kind, notice FROM events JOIN incidents ON id = incident ORDER BY number"
        )


@pytest.fixture
def site(model, tmp_path):
    return Site(model, tmp_path / "state")


@pytest.fixture(scope="module")
def guess(model):
    """Makes the network's finding of any confidence, against a threshold of 0.9."""
    [first, *_] = watched(model, lambda r: office.scan_ports(r, 0))

    def finding(confidence, hour, host=HOST, **changes):
        rows = first.rows.copy()
        rows["src_lo"], rows["dst_port"] = parse_address(host)[1], 80
        for name in ("start", "clock"):
            rows[name] += hour * HOUR * SECOND
        subject = Subject(changes.pop("kind", Kind.PASSWORD_GUESSING), parse_address(host), None)
        return [
            replace(first, subject=subject, rows=rows, confidence=confidence, **{"threshold": 0.9} | changes)
        ]

    return finding


def test_a_new_administrative_session_is_an_incident_once_the_site_is_known_and_notifies_when_it_spreads(
    site,
):
    assert site.see(hours_of_work(0, 26), login(start=HOUR)) == []
    assert site.see(login(start=27 * HOUR), login(OTHER, start=28 * HOUR)) == [("lateral_movement", OTHER)]
    assert site.notices == [("lateral_movement", SILENT)]
    site.see(*(login(OTHER, f"192.168.1.{number}", 28 * HOUR + number) for number in (31, 32)))
    assert site.notices[1:] == [("lateral_movement", NOTIFIED)]


def test_a_common_server_takes_new_clients_and_an_administrator_new_hosts(site):
    clients = [login(f"192.168.1.{number}", start=HOUR) for number in (21, 22, 23)]
    rounds = [login(peer=f"192.168.1.{number}", start=HOUR) for number in (31, 32, 33)]
    site.see(hours_of_work(0, 26), *clients, *rounds)
    assert site.see(login(OTHER, start=27 * HOUR), login(peer="192.168.1.34", start=27 * HOUR)) == []


def test_what_an_intruder_does_while_the_site_learns_does_not_become_normal(site, model):
    site.tell(watched(model, lambda r: office.scan_ports(r, 0, HOST), login(start=600)))
    site.see(hours_of_work(1, 30))
    assert site.see(login(start=31 * HOUR)) == [("lateral_movement", HOST)]


def test_a_beacon_under_way_is_recorded_at_once_told_of_when_learning_ends_and_never_trusted(site):
    site.see(hours_of_work(0, 20), calls(count=100, period=600))
    assert site.notices == [("command_and_control", WHILE_LEARNING)]
    site.see(hours_of_work(20, 50), calls(start=20 * HOUR, count=180, period=600))
    assert site.notices == [("command_and_control", HELD)]
    [habit] = overview(site.store.review, 0.9, OUTSIDE, 9).habits
    assert (habit.host, habit.status) == (HOST, "suspect")


def test_overt_attacks_notify_while_learning(site, model):
    site.tell(watched(model, lambda r: office.scan_ports(r, 0)))
    assert site.notices == [("port_scan", NOTIFIED)]


def test_a_peer_that_several_hosts_polled_from_the_start_is_no_controller_but_a_new_one_is(site):
    hosts = [f"192.168.1.{number}" for number in range(20, 24)]
    site.see(hours_of_work(0, 26), *(calls(host) for host in hosts[:3]))
    assert site.see(calls(hosts[3], start=27 * HOUR)) == []
    assert len(site.see(*(calls(host, "203.0.113.66", 30 * HOUR) for host in hosts))) == 4


def test_a_look_alike_is_excused_up_to_a_point_and_never_beyond_by_degrees(site, guess):
    assert site.tell(guess(0.6, 0)) == site.see(hours_of_work(0, 26)) == []
    assert site.tell(guess(0.93, 27)) == []
    assert site.tell(guess(0.93, 27, OTHER)) == [("password_guessing", OTHER)]
    assert site.tell(guess(0.97, 28)) == [("password_guessing", HOST)]


def test_an_unused_habit_is_forgotten(site, guess):
    site.tell(guess(0.6, 0))
    site.see(hours_of_work(0, MEMORY + 2))
    assert site.tell(guess(0.93, MEMORY + 3)) == [("password_guessing", HOST)]


def test_many_look_alikes_raise_their_kind_s_threshold_but_not_to_where_findings_are_certain(site, guess):
    for number, confidence in enumerate((0.91, 0.92, 0.95, 0.96, 0.9999, 0.9999)):
        site.tell(guess(confidence, 0, f"192.168.1.{30 + number}"))
    site.see(hours_of_work(0, 26))
    assert site.store.normal.thresholds(0.9) == {"password_guessing": 0.95}
    assert site.tell(guess(0.94, 27)) == []
    assert site.tell(guess(0.94, 27, kind=Kind.COMMAND_AND_CONTROL)) == [("command_and_control", HOST)]


def test_an_uncertain_incident_that_keeps_coming_back_notifies_weekly_and_at_once_when_certain(site, guess):
    for confidence, hour in ((0.95, 0), (0.95, 24), (0.95, 48), (0.999, 48.1), (0.95, 240)):
        site.tell(guess(confidence, int(hour), fresh=round(hour % 1 * 10) + 1))
    assert [notice for _, notice in site.notices] == [NOTIFIED, REPEATED, NOTIFIED, NOTIFIED]


def test_a_sustained_run_with_an_embedding_unlike_the_site_s_is_an_anomaly(site, guess):
    def shape(embedding, hour, host):
        changes = {"kind": Kind.ANOMALY, "detector": Detector.NOVELTY, "threshold": 0, "fresh": 50}
        return [
            *guess(0.45, hour, host, embedding=np.float32(embedding), **changes),
            *guess(0.45, hour, host, embedding=np.float32(embedding), window=(1,), **changes),
        ]

    assert site.tell(shape([1, 0, 0], 0, HOST)) == site.see(hours_of_work(0, 26)) == []
    assert site.tell(shape([5, 1, 0], 27, OTHER)) == []
    assert site.tell(shape([0, 0, 1], 28, OTHER)) == [("anomaly", OTHER)]


def test_a_running_site_can_be_inspected_taught_and_reset(site):
    site.see(hours_of_work(0, 26), calls())
    shown = json.loads(run("normal", "--state", site.folder, "--json").stdout)
    assert (shown["hours"], shown["learning"], shown["suggested_roles"]) == (
        26,
        False,
        {"192.168.1.1": ["resolver"]},
    )
    assert site.store.hosts.load(parse_address(HOST)).marks
    assert run("normal", "accept", shown["habits"][0]["incident"], "--state", site.folder).returncode == 0
    assert not site.store.hosts.load(parse_address(HOST)).marks
    assert site.see(calls(start=100 * HOUR)) == []
    assert "Forgot" in run("normal", "reset", HOST, "--state", site.folder).stdout
    assert site.see(calls(start=200 * HOUR)) == [("command_and_control", HOST)]
    run("normal", "reset", "--state", site.folder)
    assert (
        run("normal", "--state", site.folder).stdout == "0 habits from 0 hours of traffic, still learning\n"
    )


def scan(capture, *options):
    result = run("scan", capture, "--json", *options)
    return sorted((each["kind"], each["attacker"]) for each in json.loads(result.stdout)["incidents"])


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibration")
    (folder / "benign.pcap").write_bytes(
        recorded(calls(), upload(60), login(), lambda r: office.scan_ports(r, 50))
    )
    return folder / "out", run("calibrate", folder / "benign.pcap", "-o", folder / "out")


def test_calibration_excuses_the_site_s_habits_but_not_an_attack_that_it_held(calibrated, tmp_path):
    folder, result = calibrated
    accepted, refused = result.stdout.split("were not learnt")
    assert "Command and control: 192.168.1.5" in accepted and "Port scan: 192.168.1.66" in refused
    later, start = tmp_path / "later.pcap", 400 * 24 * HOUR
    steps = calls(start=start), upload(60, start=start), login(start=start), login(OTHER, start=start)
    later.write_bytes(
        recorded(*steps, calls(OTHER, "203.0.113.66", start), lambda r: office.scan_ports(r, start))
    )
    kept = [("command_and_control", OTHER), ("port_scan", office.SCANNER)]
    assert scan(later) == sorted([*kept, ("command_and_control", HOST), ("exfiltration", HOST)])
    before = (folder / "normal.sqlite").read_bytes()
    assert scan(later, "--model", folder) == sorted([*kept, ("lateral_movement", OTHER)])
    assert ((folder / "normal.sqlite").read_bytes(), (folder / "normal.sqlite").stat().st_mode & 0o777) == (
        before,
        0o600,
    )


def test_a_server_starts_from_a_calibration_and_shows_it(calibrated, services):
    serve = services.flowsight("serve", "--model", calibrated[0]).ready()
    answer = serve.http.get("/v1/normal", params={"host": SERVER}).json()
    assert [
        (each["host"], each["detector"], each["status"]) for each in answer["habits"] if each["peer"]
    ] == [(HOST, "first_seen", "trusted")]


def test_calibrate_writes_nothing_from_bad_input_or_over_another_checkpoint(demo_file, tmp_path):
    (tmp_path / "bad.pcap").write_text("not a capture, and long enough to tell")
    assert run("calibrate", demo_file, tmp_path / "bad.pcap", "-o", tmp_path / "out").returncode == 1
    assert not (tmp_path / "out").exists()
    (tmp_path / "manifest.json").write_text("{}")
    assert "it holds another checkpoint" in run("calibrate", demo_file, "-o", tmp_path).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["demo", "--role", "printer=10.0.0.1"], "is not ROLE=CIDR"),
        (["demo", "--role", "scanner=nowhere"], "does not appear to be"),
        (["normal", "--state", "absent"], "nothing has been learnt"),
        (["normal", "--calibration", "absent"], "holds no calibration"),
    ],
)
def test_a_mistake_is_named(arguments, cause, tmp_path):
    assert cause in run(*arguments, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_the_internet_s_guessers_raise_no_threshold(site, guess):
    for number in range(6):
        site.tell(guess(0.95, 0, f"203.0.113.{number}"))
    site.see(hours_of_work(0, 26))
    assert site.store.normal.thresholds(0.9) == {}


def test_small_uploads_do_not_make_a_large_one_normal(site):
    assert site.see(hours_of_work(0, 26), upload(2)) == []
    assert site.see(upload(60, start=27 * HOUR)) == [("exfiltration", HOST)]


def test_accepting_an_incident_does_not_excuse_its_host_s_other_attacks(site, guess):
    site.tell([*guess(0.6, 0), *guess(0.95, 0, kind=Kind.COMMAND_AND_CONTROL)])
    [(incident,)] = site.store.query("SELECT id FROM incidents")
    assert site.store.normal.habits.accept(incident) == 2
    assert site.tell([*guess(0.9999, 5), *guess(0.9999, 5, kind=Kind.COMMAND_AND_CONTROL)]) == [
        ("password_guessing", HOST)
    ]


def test_calibration_learns_no_overt_attack_however_unsure_the_network_is(model):
    flows = flows_of(recorded(lambda r: office.tunnel(r, 0)))
    [confidence] = {each.confidence for each in calibrate(model, [flows], Layout()).refused}
    result = calibrate(model.at(confidence - 0.01), [flows], Layout())
    assert ([each.kind for each in result.refused], result.accepted) == (["dns_abuse"], [])
