"""Verdicts and the allow-list on a stored site."""

import subprocess
from datetime import timedelta

import numpy as np
import pytest
from scenes import HOST, OUTSIDE, calls, recorded, watched
from services import program
from sites import Clock, scan_by

from flowsight.models.scoring import score_alone
from flowsight.service import demo as office
from flowsight.service.allowlist.rules import read_rule
from flowsight.service.hosts.outlook import Outlook
from flowsight.service.incidents.details import details_of
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.notices import DAY
from flowsight.service.incidents.store import Policy, Store
from flowsight.service.outputs.alertmanager import Alertmanager
from flowsight.service.triage.desk import Desk
from flowsight.service.triage.errors import ConflictError
from flowsight.service.triage.listing import Filters, Listing
from flowsight.service.triage.verdicts import read_verdicts

OURS = read_rule({"address": office.SCANNER, "reason": "ours"})
ATTACKS = {
    "scan": scan_by(),
    "guessing": lambda recording: office.guess_passwords(recording, 10),
    "flood": lambda recording: office.flood(recording, 200),
    "beacon": calls(start=300),
}


class Site:
    def __init__(self, folder, model):
        self.model, self.clock = model, Clock()
        self.store = Store(folder, Policy(Layout(), learning_hours=0), self.clock)
        self.desk, self.listing = Desk(self.store), Listing(self.store)

    def sees(self, *steps, after=1):
        self.clock.time += after
        return [incident.id for incident in self.store.apply(watched(self.model, *steps))]

    def state(self, incident):
        found = self.listing.one(incident)
        return found.triage, found.status

    @property
    def entries(self):
        return self.store.rules.entries(self.clock())


@pytest.fixture
def site(tmp_path, model):
    return Site(tmp_path, model)


def test_an_entry_ends_its_open_incident_at_once_with_its_risk_and_counts_hits(site):
    [ours], [other] = site.sees(scan_by()), site.sees(scan_by("10.0.0.2"))
    site.desk.allow(OURS, "analyst")
    assert [site.state(ours), site.state(other)] == [("allowed", "ended"), ("new", "open")]
    assert [each.id for each in site.listing.page(Filters(), 10, 0)[0]] == [other]
    assert site.entries[0].hits == 1
    assert site.sees(scan_by(at=100)) == []
    assert site.entries[0].hits > 5
    posture = Outlook(site.store).posture
    assert (posture.hosts, posture.incidents) == (["10.0.0.2"], [other])


def test_allowed_traffic_is_not_learnt_and_alerts_afresh_once_the_entry_expires(site):
    [incident] = site.sees(calls())
    site.desk.decide(incident, "authorised", "analyst", allow_days=2)
    site.store.normal.habits.reset(HOST)
    assert site.sees(calls(start=10_000), after=DAY) == []
    assert not site.store.query("SELECT 1 FROM habits WHERE detector = 'periodicity'")
    assert site.sees(calls(start=20_000), after=DAY) == [incident]
    reopened = site.listing.one(incident)
    assert reopened.triage == "new" and reopened.flows <= 60


@pytest.mark.parametrize(
    ("attack", "scope"),
    [
        ("scan", {"address": office.SCANNER, "kind": "port_scan"}),
        ("guessing", {"address": office.GUESSER, "kind": "password_guessing", "protocol": "tcp", "port": 22}),
        (
            "flood",
            {
                "address": office.WEB_SERVER,
                "direction": "destination",
                "kind": "flood",
                "protocol": "tcp",
                "port": 80,
            },
        ),
        (
            "beacon",
            {"address": HOST, "peer": OUTSIDE, "kind": "command_and_control", "protocol": "tcp", "port": 443},
        ),
    ],
)
def test_a_false_alarm_gets_a_narrow_entry_that_expires(site, attack, scope):
    [incident] = site.sees(ATTACKS[attack])
    site.desk.decide(incident, "false", "analyst")
    [entry] = site.entries
    assert entry.id == read_rule(scope | {"reason": "?"}).key
    assert entry.expires - entry.created == timedelta(days=30)
    site.store.query("DELETE FROM findings")
    assert site.sees(ATTACKS[attack]) == []


def test_taking_back_a_verdict_or_an_entry_brings_the_incident_back(site, tmp_path):
    [incident] = site.sees(scan_by())
    site.desk.decide(incident, "false", "analyst")
    site.desk.decide(incident, "new", "analyst")
    assert (site.entries, read_verdicts(tmp_path)) == ([], [])
    assert site.sees(scan_by(at=50)) == [incident]
    site.desk.allow(OURS, "analyst")
    site.desk.disallow(OURS.key, "analyst")
    assert site.state(incident)[0] == "new"
    assert [each.action for each in site.store.audit.latest(20)][::-1] == [
        *("false", "entry_added", "new", "entry_removed"),
        *("entry_added", "allowed", "entry_removed", "new"),
    ]


def test_acknowledged_holds_while_it_goes_on_and_closed_does_not(site):
    [incident] = site.sees(scan_by())
    site.desk.decide(incident, "acknowledged", "analyst")
    assert site.sees(scan_by(at=10)) == [] and site.state(incident) == ("acknowledged", "open")
    site.desk.decide(incident, "closed", "analyst")
    assert site.state(incident) == ("closed", "ended")
    assert site.sees(scan_by(at=20)) == [incident] and site.state(incident) == ("new", "open")


def test_a_verdict_keeps_its_frames_after_the_incident_is_gone(site, model, tmp_path):
    [incident] = site.sees(scan_by())
    site.desk.decide(incident, "false", "analyst")
    site.clock.time += 200 * DAY
    assert site.store.prune() == 1
    [verdict] = read_verdicts(tmp_path)
    assert (verdict.incident, verdict.state, len(verdict.exhibits)) == (incident, "false", 4)
    frames, kinds = (
        np.array([getattr(each, name) for each in verdict.exhibits]) for name in ("pixels", "open_kinds")
    )
    assert score_alone(model, frames, kinds.astype(np.uint16))[0].min() > model.threshold


def test_entries_from_the_config_follow_the_file_and_keep_their_hits(site):
    site.sees(scan_by())
    site.desk.configure([OURS])
    with pytest.raises(ConflictError):
        site.desk.disallow(OURS.key, "analyst")
    site.desk.configure([OURS.model_copy(update={"reason": "better words"})])
    assert [(entry.reason, entry.hits) for entry in site.entries] == [("better words", 1)]
    site.desk.configure([])
    assert site.entries == [] and site.sees(scan_by(at=100))


def test_search_filters_order_and_paging_agree(site):
    scanners = ["10.0.0.1", "10.0.0.10", "203.0.113.5", "10.0.0.11"]
    first, second, outside, last = (site.sees(scan_by(scanner))[0] for scanner in scanners)
    site.desk.decide(second, None, "analyst", "100% the_printer")

    def found(**filters):
        pages = [site.listing.page(Filters(**filters), 3, offset) for offset in (0, 3)]
        ids = [each.id for page, _ in pages for each in page]
        assert ids == [each.id for chunk in site.listing.everything(Filters(**filters)) for each in chunk]
        assert [total for _, total in pages] == [len(ids)] * 2
        return ids

    assert found() == found(q="Port SCAN t1046") == [last, outside, second, first]
    assert found(sort="severity") == [last, second, first, outside]
    assert found(sort="severity", severity="low") == found(q="203.0.") == [outside]
    assert found(q="10.0.0.1") == found(q=first[:8]) == [first]
    assert found(q="the_printer scan") == [second]
    assert found(q="the%printer") == found(q="'; --") == found(triage=["closed"]) == []


def test_a_verdict_resolves_the_alert_at_once_and_the_alert_links_to_the_incident(services, site):
    real = services.alertmanager()
    output = Alertmanager(real.url, "https://ids.example")
    [incident] = site.sees(scan_by(), after=-60)
    output.update(site.store)
    [alert] = real.http.get("/api/v2/alerts").json()
    assert alert["generatorURL"] == f"https://ids.example/#/incidents/{incident}"
    site.clock.time += 1
    site.desk.allow(OURS, "analyst")
    output.update(site.store)
    assert real.http.get("/api/v2/alerts").json() == []


def test_an_uncertain_incident_that_reopens_quietly_does_not_fire_its_old_alert(services, site):
    real = services.alertmanager()
    output = Alertmanager(real.url, "https://ids.example")
    [incident] = site.sees(calls(), after=-3 * DAY)
    output.update(site.store)
    assert site.sees(calls(start=10_000), after=3 * DAY) == [incident]
    output.update(site.store)
    assert real.http.get("/api/v2/alerts").json() == []


def test_the_details_name_what_drove_the_score_and_account_for_every_flow(site, model):
    [incident] = site.sees(*(scan_by(at=at) for at in range(0, 200, 10)))
    details = details_of(site.desk.case(incident), model)
    assert "ports_on_peer" in [driver.feature for driver in details.frame.drivers[:3]]
    assert np.shape(details.frame.levels) == (50, 50)
    assert sum(spell.flows for spell in details.activity) == site.listing.one(incident).flows
    assert len(details.activity) <= 64


@pytest.mark.parametrize("attack", ["scan", "flood"])
def test_the_wireshark_filter_selects_the_attack_s_packets_alone(site, model, attack, tmp_path):
    alone, among_others = recorded(ATTACKS[attack]), recorded(*ATTACKS.values())
    [incident] = site.sees(ATTACKS[attack])
    shown = details_of(site.desk.case(incident), model).wireshark

    def packets(capture, *filter_):
        command = [program("tshark"), "-n", "-r", "-", "-T", "fields", "-e", "frame.number", *filter_]
        return subprocess.run(command, input=capture, capture_output=True, check=True).stdout.count(b"\n")

    assert packets(among_others, "-Y", shown) == packets(alone) >= 2000
