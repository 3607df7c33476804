"""What earlier releases stored still opens. Never regenerate these files: add a folder for a new version."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scenes import HOST, OUTSIDE, SERVER, calls, scanned
from support import captures_of, flows_of

from flowsight.capture.addresses import parse_address
from flowsight.models.checkpoint import read_checkpoint
from flowsight.models.runtime import OnnxRuntime, load_model
from flowsight.models.torch_runtime import TorchRuntime, load_network
from flowsight.service import demo as office
from flowsight.service.flow_by_flow import flow_network, verdicts_alone
from flowsight.service.flow_scores import SCALE
from flowsight.service.hosts.outlook import Outlook
from flowsight.service.incidents.details import details_of
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.packing import unpack_findings
from flowsight.service.incidents.schema import MIGRATIONS
from flowsight.service.incidents.store import DOCUMENT, Policy, Store
from flowsight.service.inference.devices import trial_frames
from flowsight.service.live.batches import unpack_batch
from flowsight.service.live.watch import Watch
from flowsight.service.pipeline import Analysis
from flowsight.service.scanning import scan_captures
from flowsight.service.triage.desk import Desk
from flowsight.service.triage.listing import Filters, Listing
from flowsight.service.triage.verdicts import read_verdicts

VERSION_1 = Path(__file__).parent / "formats/1"
VERSION_2, VERSION_3, VERSION_4 = map(VERSION_1.with_name, "234")
SHARD = 4  # the scanner's


def test_a_shard_of_version_1_goes_on_from_its_snapshot_into_its_database(tmp_path):
    """The samples are a 1,000-port scan, stopped after 500 flows: the state then, and the batch of the rest."""
    model = load_model(VERSION_1 / "checkpoint")
    batch = unpack_batch((VERSION_1 / "batch").read_bytes())
    assert (len(batch.rows), batch.sequence, batch.ended) == (500, 2, True)
    assert np.unique(batch.rows[["protocol", "fwd_packets", "bwd_packets"]]).tolist() == [(6, 1, 1)]

    shutil.copy(VERSION_1 / "incidents.sqlite", tmp_path)
    store = Store(tmp_path, Policy(Layout()))
    store.apply(unpack_findings((VERSION_1 / "findings").read_bytes()))  # stored already, so they add nothing
    watch = Watch(model, SHARD)
    assert watch.restore((VERSION_1 / "snapshot").read_bytes()) == "1-0"
    watch.add(batch)
    store.apply(watch.take()[0])

    [(document,)] = store.query("SELECT document FROM incidents")
    incident = DOCUMENT.validate_json(document)
    assert (incident.attacker, incident.model) == ("192.168.1.66", model.hash)
    assert incident.reasons == ["1,000 ports on 192.168.1.10 in 1.2 s, 99% refused"]
    assert incident.confidence == pytest.approx(1, abs=0.005)


def test_a_checkpoint_of_version_1_computes_the_same_in_today_s_network():
    checkpoint, frames = read_checkpoint(VERSION_1 / "checkpoint"), trial_frames().pixels
    exported, migrated = OnnxRuntime(checkpoint), TorchRuntime(load_network(checkpoint))
    np.testing.assert_allclose(migrated.encode(frames)[0], exported.encode(frames)[0], atol=1e-3)


def test_a_site_of_version_2_keeps_its_habits_and_finishes_a_case_that_was_not_ripe(tmp_path):
    """The database holds the first 30 MB of an upload, and the findings the rest. The calibration knows a poller."""
    shutil.copy(VERSION_2 / "incidents.sqlite", tmp_path)
    store = Store(tmp_path, Policy(Layout()))
    [incident] = store.apply(unpack_findings((VERSION_2 / "findings").read_bytes()))
    assert (incident.detectors, incident.reasons[0][:12]) == (["bulk_upload"], "60.0 MB sent")
    assert store.query("SELECT host, suspect FROM habits WHERE detector = 'bulk_upload'") == [
        (HOST, incident.id)
    ]

    model = load_model(VERSION_2 / "checkpoint")
    assert scanned(model, calls()) == []
    assert [each.kind for each in scanned(model, calls(peer="203.0.113.66"))] == ["command_and_control"]


def test_a_site_of_version_2_gains_hosts_and_a_posture(tmp_path):
    shutil.copy(VERSION_2 / "incidents.sqlite", tmp_path)
    store = Store(tmp_path, Policy(Layout()))
    assert (store.query("PRAGMA user_version"), Outlook(store).ranking) == ([(len(MIGRATIONS),)], [])
    store.apply(unpack_findings((VERSION_2 / "findings").read_bytes()))
    outlook = Outlook(store)
    assert (outlook.posture.hosts, outlook.posture.level) == ([HOST], "medium")


def test_a_site_of_version_3_keeps_its_hosts_and_their_history(tmp_path):
    """The database holds a port scan, stored 13 hours before this clock; the findings are a summary of five calls."""
    shutil.copy(VERSION_3 / "incidents.sqlite", tmp_path)
    store = Store(tmp_path, Policy(Layout()), lambda: 1_800_000_000 + 13 * 3600)
    store.apply(unpack_findings((VERSION_3 / "findings").read_bytes()))
    outlook = Outlook(store)
    scanner, caller = map(outlook.describe, outlook.ranking)
    assert (scanner.address, scanner.kinds, scanner.peers[0].address) == (
        "192.168.1.66",
        ["port_scan"],
        SERVER,
    )
    assert (caller.address, caller.risk, caller.peers[0].address) == (HOST, 0, OUTSIDE)
    [then] = outlook.risk_history(scanner.address)
    assert (then.value, scanner.risk) == pytest.approx((1, 0.5), abs=0.005)
    assert [point.value for point in outlook.posture_history(24)] == [0.4]


def test_parts_of_version_1_still_rank_hosts_and_score_single_flows(tmp_path, demo):
    for version in (VERSION_2, VERSION_3):
        shutil.copytree(version / "checkpoint", tmp_path, dirs_exist_ok=True)
    (tmp_path / "normal.sqlite").unlink()
    model = load_model(tmp_path)
    riskiest = scan_captures(captures_of(demo), Analysis(model)).hosts[:3]
    assert {(host.address, host.judge, host.risk > 0.9) for host in riskiest} == {
        (address, "network", True) for address in (office.SCANNER, office.GUESSER, office.TUNNELLER)
    }
    flows = flows_of(demo)
    scores = verdicts_alone(flow_network(model), flows)["score"] / SCALE
    is_probe = flows["src_lo"] == parse_address(office.SCANNER)[1]
    assert np.median(scores[is_probe]) > 0.9 > 0.5 > np.median(scores[flows["dst_port"] == 443])


def test_an_incident_of_version_3_can_be_searched_shown_and_judged(tmp_path, model):
    shutil.copy(VERSION_3 / "incidents.sqlite", tmp_path)
    store = Store(tmp_path, Policy(Layout()), lambda: 1_800_000_000)
    desk, listing = Desk(store), Listing(store)
    [incident], _ = listing.page(Filters(q="scan refused T1046"), 10, 0)
    details = details_of(desk.case(incident.id), model)
    assert (incident.triage, details.frame, details.activity[0].flows) == ("new", None, incident.flows)
    desk.decide(incident.id, "false", "analyst")
    assert [entry.kind for entry in store.rules.entries(store.now())] == ["port_scan"]


def test_a_site_of_version_4_keeps_its_verdicts_entries_and_audit_trail(tmp_path, model):
    """10.0.0.1's scan was marked false, and 10.0.1.0/24 is allowed. The findings are scans by both, and a third."""
    shutil.copy(VERSION_4 / "incidents.sqlite", tmp_path)
    store = Store(tmp_path, Policy(Layout()), lambda: 1_800_000_060)
    [new] = store.apply(unpack_findings((VERSION_4 / "findings").read_bytes()))
    assert new.attacker == "10.0.2.5" and details_of(Desk(store).case(new.id), model).frame.drivers
    assert all(entry.hits for entry in store.rules.entries(store.now()))
    assert [action.action for action in store.audit.latest(9)] == ["entry_added", "entry_added", "false"]
    [verdict] = read_verdicts(tmp_path)
    assert (verdict.state, verdict.exhibits[0].members.sum()) == ("false", 50)
    assert [each.id for each in Listing(store).page(Filters(q="inventory"), 9, 0)[0]] == [verdict.incident]
