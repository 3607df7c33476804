import json

import numpy as np
import pytest
from support import flows_of, run

from flowsight.capture.addresses import parse_address
from flowsight.capture.errors import InputError
from flowsight.capture.recording import Recording
from flowsight.models.kinds import Kind
from flowsight.service import demo as office
from flowsight.training.evaluation import choose_threshold
from flowsight.training.examples import Examples, build_examples, examples_of
from flowsight.training.fitting import Schedule, fit, training_frames
from flowsight.training.manifest import read_manifests
from flowsight.training.material import read_material

HEADER = "file,source,group,kind,attacker_ips,victim_ips\n"
ROWS = "scan0.pcap,a,attack,port_scan;flood,192.168.1.66,*\nwork0.pcap,b,benign,,,\n"
KINDS = [Kind.PORT_SCAN, Kind.DNS_ABUSE, Kind.WEB_ATTACK]


@pytest.fixture
def folder(tmp_path):
    lines = [HEADER]
    for number in range(3):
        scan, work = Recording(number), Recording(number)
        office.scan_ports(scan, 0)
        office.browse(work, "192.168.1.5", 900)
        (tmp_path / f"scan{number}.pcap").write_bytes(scan.pcap())
        (tmp_path / f"work{number}.pcap").write_bytes(work.pcap())
        lines += (
            f"scan{number}.pcap,s{number},attack,port_scan,{office.SCANNER},*\n",
            f"work{number}.pcap,s{number},benign,,,\n",
        )
    (tmp_path / "manifest.csv").write_text("".join(lines))
    return tmp_path


def read(folder, text):
    (folder / "manifest.csv").write_text(text, newline="")
    return read_manifests([folder])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + (HEADER + ROWS).replace("\n", "\r\n"),
        "Our captures,,\n\n" + HEADER.upper() + "\n" + ROWS + ",,,,,\n",
        (HEADER + ROWS).replace(",", "\t"),
        (HEADER + ROWS).replace(",", " , ").replace("port_scan", "Port Scan").replace("attack ", "Attack "),
        (HEADER + ROWS).replace("port_scan;flood", '"port_scan;flood"').replace(",", ";"),
    ],
    ids=["Windows", "title and blank rows", "tabs", "typed by hand", "semicolons"],
)
def test_a_manifest_reads_the_same_however_it_was_saved(folder, text):
    clean = read(folder, HEADER + ROWS)
    assert (clean[0].kinds, clean[0].attackers) == (
        (Kind.PORT_SCAN, Kind.FLOOD),
        (parse_address(office.SCANNER),),
    )
    assert read(folder, text) == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header row"),
        (HEADER + ROWS.replace("flood", "fload"), "line 2: kind is 'fload'"),
        (HEADER + ROWS.replace("192.168.1.66", "*"), "line 2: an attack needs attacker_ips"),
        (HEADER + ROWS.replace("work0", "gone"), "line 3: there is no file 'gone.pcap'"),
        ((HEADER + ROWS).replace(",", ";"), "line 2 has more cells than the header"),
        (HEADER + ROWS + ROWS, "listed twice"),
        ("file,group,source,fold\nwork0.pcap,benign,a,0\nwork1.pcap,benign,a,1\n", "is in two folds"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_line_and_cause(folder, text, cause):
    with pytest.raises(InputError, match=cause):
        read(folder, text)


def test_labels_reach_no_feature_and_no_edge(folder, demo):
    attack, benign = read(folder, HEADER + ROWS)
    first, second = (
        Examples.joined(list(examples_of(flows_of(demo), each, 0, 0, KINDS))) for each in (attack, benign)
    )
    assert first.right_kinds.any() and not second.right_kinds.any()
    for name in ("pixels", "open_kinds", "ages", "adjacency"):
        assert np.array_equal(getattr(first, name), getattr(second, name))


def test_a_held_out_fold_has_no_effect_on_the_weights_or_the_scaler(folder):
    def weights():
        materials, schedule = (
            read_material([folder])[:9],
            Schedule(1, 5, 5, 5, batch=16),
        )  # three simulations too
        captures = [material.capture for material in materials]
        examples = Examples.joined(
            [part for at in range(9) for part in build_examples(materials, at, KINDS, 1, 0)]
        )
        chosen = training_frames(examples, frozenset([captures[0].fold]))
        network = fit(examples, captures, KINDS, chosen, schedule, 0)
        return [value.tolist() for value in network.state_dict().values()]

    before = weights()
    (folder / "work0.pcap").write_bytes(office.demo_capture())
    assert weights() == before


def test_the_threshold_lets_two_in_a_hundred_benign_captures_through():
    assert choose_threshold([0.9 + number / 1000 for number in range(100)]) == 0.9971
    assert choose_threshold([0.6] * 100) == 0.95


def test_what_only_trains_is_in_no_fold(folder):
    captures = read(folder, "file,group,use\nwork0.pcap,benign,Train\nwork1.pcap,benign,\n")
    assert [(each.is_tested, each.fold) for each in captures] == [(False, -1), (True, 0)]


def test_cross_validation_sets_the_rivals_side_by_side(folder):
    result = run("evaluate", folder, "-o", folder / "out", "--cross-validate", "--quick")
    assert result.returncode == 0, result.stderr
    report = json.loads((folder / "out/report.json").read_text())
    assert {
        name: (row["found"], row["false_alarms"]) for name, row in report["side_by_side"].items()
    } == dict.fromkeys(["Counting rule", "LightGBM", "MC-GCN without its graph", "MC-GCN"], (3, 0))
    assert report["at_equal_alarms"]["MC-GCN with MF-CGAN"][0] == {"found": 3, "false_alarms": 0}
    assert report["left_out"]["port_scan"]["captures"] == report["simulated_week"]["attacks_notified"] == 3


def test_a_checkpoint_trained_on_any_folder_serves_and_reports_held_out_results(folder):
    result = run("train", "detector", folder, "-o", folder / "out", "--quick")
    assert result.returncode == 0, result.stderr
    report = json.loads((folder / "out/report.json").read_text())
    assert report["held_out"] == {
        "attack_captures": 3,
        "found": 3,
        "right_kind": 3,
        "benign_captures": 3,
        "false_alarms": 0,
    }
    assert "3 of 3 attack captures found" in (folder / "out/report.html").read_text()
    scanned = json.loads(run("scan", folder / "scan0.pcap", "--model", folder / "out", "--json").stdout)
    assert [(each["kind"], each["model"]) for each in scanned["incidents"]] == [
        ("port_scan", report["model"])
    ]
