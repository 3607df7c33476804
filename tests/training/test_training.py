import json

import numpy as np
import pytest
from support import packets_of, run

from flowsight.capture.addresses import parse_address
from flowsight.capture.errors import InputError
from flowsight.capture.recording import Recording
from flowsight.models.kinds import Kind
from flowsight.service import demo as office
from flowsight.training.evaluation import Outcome, choose_threshold
from flowsight.training.examples import Examples, build_examples, examples_of, read_traffic
from flowsight.training.fitting import Schedule, fit
from flowsight.training.manifest import read_manifests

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
        Examples.joined(list(examples_of(packets_of(demo), "live", each, 0, KINDS)))
        for each in (attack, benign)
    )
    assert first.right_kinds.any() and not second.right_kinds.any()
    for name in ("pixels", "open_kinds", "ages", "adjacency"):
        assert np.array_equal(getattr(first, name), getattr(second, name))


def test_a_held_out_fold_has_no_effect_on_the_weights_or_the_scaler(folder):
    def weights():
        captures, schedule = read_manifests([folder]), Schedule(2, 5, 5, 16)
        parts = build_examples(
            captures, [read_traffic(each) for each in captures], KINDS, schedule.variations, 0
        )
        network = fit(
            Examples.joined([part for each in parts for part in each]),
            captures,
            KINDS,
            frozenset([captures[0].fold]),
            schedule,
            0,
        )
        return [value.tolist() for value in network.state_dict().values()]

    before = weights()
    (folder / "work0.pcap").write_bytes(office.demo_capture())
    assert weights() == before


def test_the_threshold_lets_three_in_a_hundred_benign_captures_through():
    outcomes = [Outcome("", 0, [], 1, 0, 0.8 + number / 1000, None, False) for number in range(100)]
    assert choose_threshold([*outcomes, Outcome("", 0, ["flood"], 1, 0, 0.99, None, True)]) == 0.8961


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
