import json
import shutil
from dataclasses import replace

import pytest
from support import flows_of, packets_of

from flowsight.capture.errors import ModelError
from flowsight.capture.meter import Meter
from flowsight.capture.recording import Recording
from flowsight.models.checkpoint import REFERENCE, SHIPPED
from flowsight.models.runtime import load_model
from flowsight.service import drift as module
from flowsight.service.drift import Drift
from flowsight.service.incidents.findings import Detector
from flowsight.training.manifest import read_manifests
from flowsight.training.material import flows_in
from flowsight.training.mixing import joined
from flowsight.training.reference import summaries, write_reference
from flowsight.training.variations import Traffic

HOUR = 3600


def office(largest=6000):
    r = Recording()
    for host in range(60):
        for at in range(16):
            turns = [(r.count(100, 900), r.count(100, largest), r.between(0.001, 0.3))] * r.count(1, 3)
            r.connection(at / 100, f"10.0.0.{host + 1}", (f"203.0.113.{at}", 443), 0.02, turns)
    return r.pcap()


def found(model, flows):
    return [finding for finding, _ in summaries(model, flows)]


def read(model, findings):
    drift = Drift(model)
    drift.add(findings, 0)
    return drift.reading()


def one_way(capture):
    traffic = Traffic.of(packets_of(capture))
    return joined(Meter("live").flows([traffic.packets[traffic.forward]]))


@pytest.fixture(scope="module")
def usual(model):
    return found(model, flows_of(office()))


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A checkpoint whose reference is the office."""
    folder = shutil.copytree(SHIPPED, tmp_path_factory.mktemp("drift") / "own")
    write_reference(folder, [("office", flows_of(office()))])
    return folder


def test_the_training_traffic_reads_as_none_and_a_lost_direction_as_drift(model, own, usual):
    mine = load_model(own)
    assert mine.hash == model.hash
    same, halved = read(mine, usual), read(mine, found(model, one_way(office())))
    assert (same.value, same.drifted, same.flows) == (0, False, 60 * 16)
    assert halved.drifted and halved.value == halved.features[0].value > 0.9
    assert "answered" in [feature.name for feature in halved.features]


def test_real_laptops_have_not_drifted_until_the_mirror_loses_a_direction(model, data):
    paths = [each.path for each in read_manifests([data / "captures"]) if each.source == "uclouvain"]
    assert not read(model, [f for path in paths for f in found(model, flows_in(path))]).drifted
    assert read(model, [f for path in paths for f in found(model, one_way(path.read_bytes()))]).drifted


def test_too_few_flows_give_no_value_and_other_findings_do_not_count(model, usual):
    others = [replace(each, detector=Detector.NETWORK) for each in usual]
    reading = read(model, [*others, *usual[:20]])
    assert (reading.value, reading.drifted, reading.flows, reading.features) == (None, False, 320, [])


def test_a_burst_from_one_host_counts_once(model, usual):
    assert read(model, usual + usual[:1] * 1000) == read(model, usual)


def test_it_reflects_the_last_day_even_when_traffic_stops(model, own, usual, monkeypatch):
    drift = Drift(load_model(own))
    drift.add(found(model, one_way(office())), 0)
    drift.add(usual, 23 * HOUR)
    assert drift.reading().drifted
    drift.add([], 24 * HOUR)
    assert (drift.reading().value, drift.reading().flows) == (0, 960)
    later = module.time.monotonic() + 24 * HOUR
    monkeypatch.setattr(module.time, "monotonic", lambda: later)
    assert drift.reading().flows == 0


def test_a_checkpoint_without_a_reference_uses_the_shipped_one(model, usual):
    assert model.reference is not None
    assert read(replace(model, reference=None), usual) == read(model, usual)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:100], "reference.json is damaged"),
        (lambda text: "[]", "reference.json is damaged"),
        (lambda text: text.replace("0.0", "NaN", 1), "reference.json is damaged"),
        (lambda text: json.dumps(json.loads(text) | {"format_version": 2}), "later release"),
    ],
)
def test_a_bad_reference_is_refused_by_name(own, tmp_path, change, message):
    folder = shutil.copytree(own, tmp_path / "bad")
    (folder / REFERENCE).write_text(change((folder / REFERENCE).read_text()))
    with pytest.raises(ModelError, match=message):
        load_model(folder)
