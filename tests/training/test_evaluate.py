import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow import parquet
from scenes import calls, recorded
from support import run

from flowsight.service import demo as office
from flowsight.service.library import read_flows


@pytest.fixture
def folder(tmp_path):
    captures = {
        "scan": (lambda r: office.scan_ports(r, 0), f"attack,port_scan,{office.SCANNER}"),
        "mislabelled<b>": (lambda r: office.scan_ports(r, 0), "attack,port_scan,10.9.9.9"),
        "beacon": (calls(), "attack,command_and_control,192.168.1.5"),
        "work": (lambda r: office.browse(r, "192.168.1.5"), "benign,,"),
        "audit": (lambda r: office.scan_ports(r, 0), "benign,,"),
    }
    for name, (step, _) in captures.items():
        (tmp_path / f"{name}.pcap").write_bytes(recorded(step))
    rows = [f"{name}.pcap,{label}" for name, (_, label) in captures.items()]
    (tmp_path / "manifest.csv").write_text("\n".join(["file,group,kind,attacker_ips", *rows]))
    return tmp_path


def test_a_checkpoint_is_measured_without_pytorch(folder):
    script = "import sys; sys.modules['torch'] = None; from flowsight.service.cli import main; main()"
    subprocess.run([sys.executable, "-c", script, "evaluate", folder, "-o", folder / "out"], check=True)
    report, page = (
        json.loads((folder / "out/report.json").read_text()),
        (folder / "out/report.html").read_text(),
    )
    assert report["totals"] == {
        "attack_captures": 3,
        "found": 2,
        "right_kind": 2,
        "benign_captures": 2,
        "false_alarms": 1,
    }
    assert report["by_kind"]["port_scan"] == {
        "captures": 2,
        "found": 1,
        "recall": 0.5,
        "median_seconds_to_detect": 2.1,
    }
    false = report["false_incidents"]
    assert (false["per_capture"], false["per_million_flows"]) == (0.5, round(1e6 / false["benign_flows"], 1))
    assert (page.count("<svg"), "mislabelled&lt;b&gt;" in page, "<b>" in page) == (2, True, False)


def test_a_labelled_flow_file_is_scanned_whole_and_judged_label_by_label(demo_file, tmp_path):
    flows = read_flows(demo_file, expiry="live")
    labels = pa.repeat("BENIGN", len(flows))
    for column, host, label in (
        ("Src IP", office.SCANNER, "Portscan"),
        ("Dst IP", office.WEB_SERVER, "DDoS"),
    ):
        labels = pc.if_else(pc.equal(flows[column], host), label, labels)
    parquet.write_table(flows.append_column("Label", labels), tmp_path / "flows.parquet")
    assert run("evaluate", tmp_path / "flows.parquet", "-o", tmp_path / "out").returncode == 0
    captures = json.loads((tmp_path / "out/report.json").read_text())["captures"]
    assert [(each["file"], each["found"], each["incidents"]) for each in captures] == [
        ("flows.parquet: DDoS", True, 1),
        ("flows.parquet: Portscan", True, 1),
        ("flows.parquet: benign", False, 2),  # the demo's other two attacks
    ]


def test_unlabelled_flows_and_a_checkpoint_s_folder_are_refused(demo_file, folder):
    run("flows", demo_file, "-o", folder / "flows.csv")
    assert "has no labels" in run("evaluate", folder / "flows.csv", "-o", folder / "out").stderr
    (folder / "manifest.json").write_text("{}")
    assert "it holds a checkpoint" in run("evaluate", folder, "-o", folder).stderr
