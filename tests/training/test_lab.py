import csv
from pathlib import Path

import pytest
from support import flows_of

from flowsight.training.lab import record
from flowsight.training.lab.scene import SCENARIOS, LabError, Scenario


@pytest.fixture
def ready():
    if problem := record.lacking(["web_clients"]):
        pytest.skip(problem)


def test_a_recording_holds_answered_wire_sized_flows_and_its_label(ready, tmp_path):
    record.record(tmp_path, ["web_clients"], seconds=3)
    flows = flows_of((tmp_path / "web_clients.pcap").read_bytes())
    assert len(flows) >= 10
    assert set(flows["dst_port"]) == {80}
    assert flows["bwd_bytes"].min() > 0
    assert 1400 < flows["bwd_length_max"].max() <= 1460
    rows = list(csv.reader((tmp_path / "manifest.csv").read_text().splitlines()))
    assert rows[1:] == [["web_clients.pcap", "lab_web_clients", "benign", "", "", "", "train"]]


def test_a_failed_scenario_leaves_nothing_behind(ready, tmp_path, monkeypatch):
    seen = {}

    def broken(scene):
        SCENARIOS["web_clients"].play(scene)
        seen.update(scene=scene, pids=scene.hosts[0].processes())
        scene.repeat(lambda _: scene.run(scene.hosts[0], "false"), 0.1)

    monkeypatch.setitem(SCENARIOS, "broken", Scenario(broken, 2, []))
    with pytest.raises(LabError, match="broken: 'false' ended with 1"):
        record.record(tmp_path, ["broken"], seconds=30)
    assert not any(tmp_path.iterdir())
    assert not seen["scene"].folder.exists()
    assert not any(Path("/run/netns", host.namespace).exists() for host in seen["scene"].hosts)
    assert seen["pids"]
    assert not any(Path(f"/proc/{pid}/ns/net").exists() for pid in seen["pids"])


def test_missing_programs_are_named_with_their_packages(tmp_path, monkeypatch):
    monkeypatch.setattr(record, "SEARCH_PATH", str(tmp_path))
    with pytest.raises(LabError, match=r"curl, ethtool, ip, nginx, .*apt-get install .*iproute2 nginx-light"):
        record.record(tmp_path, ["web_clients"])
