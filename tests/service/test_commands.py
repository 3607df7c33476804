import csv
import gzip
import json
import os
import pty
import re
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
import pytest
from support import FLOWSIGHT, flows_of, run

from flowsight.capture.jit import cache_root
from flowsight.capture.recording import Recording
from flowsight.service import demo as office


def events(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_csv_and_parquet_hold_the_same_flows_from_a_file_or_a_pipe(demo, demo_file, tmp_path):
    assert run("flows", demo_file, "-o", tmp_path / "f.csv").returncode == 0
    assert run("flows", "-", "-o", tmp_path / "f.parquet", input=gzip.compress(demo)).returncode == 0
    parquet = pyarrow.parquet.read_table(tmp_path / "f.parquet")
    assert parquet.shape == (len(flows_of(demo, "cicflowmeter")), 89)
    assert pyarrow.csv.read_csv(tmp_path / "f.csv").cast(parquet.schema) == parquet


def test_scan_writes_eve_alerts_and_a_score_for_every_flow(demo, demo_file, tmp_path):
    result = run("scan", demo_file, "--eve", tmp_path / "eve.json", "--scores", tmp_path / "scores.csv")
    assert (result.returncode, result.stderr) == (0, "")
    assert "Port scan: 192.168.1.66 -> 192.168.1.10" in result.stdout

    alerts = {event["alert"]["metadata"]["kind"][0]: event for event in events(tmp_path / "eve.json")}
    assert (alerts["port_scan"]["src_ip"], alerts["flood"]["dest_ip"]) == (office.SCANNER, office.WEB_SERVER)
    for event in alerts.values():
        assert re.fullmatch(r"2026-01-01T09:\d\d:\d\d\.\d{6}\+0000", event["timestamp"])
        assert event["event_type"] == "alert" and event["flow_id"] < 2**51
        assert event["alert"]["metadata"]["incident_id"][0] in result.stdout
        assert all(
            isinstance(value, str) for values in event["alert"]["metadata"].values() for value in values
        )

    rows = list(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines()))
    assert len(rows) == len(flows_of(demo))
    assert {(row["Kind"], row["Attack"]) for row in rows if row["Src IP"] == office.SCANNER} == {
        ("port_scan", "true")
    }
    assert {
        row["Attack"] for row in rows if row["Dst Port"] == "443" and row["Src IP"] != office.SCANNER
    } == {"false"}


def test_outputs_can_go_to_a_pipe(demo, demo_file):
    assert len(run("flows", demo_file, "-o", "-").stdout.splitlines()) == 1 + len(
        flows_of(demo, "cicflowmeter")
    )
    assert [
        json.loads(line)["event_type"] for line in run("scan", demo_file, "--eve", "-").stdout.splitlines()
    ] == ["alert"] * 4


def test_a_lower_threshold_turns_leads_into_incidents(demo_file):
    usual, strict = (
        json.loads(run("scan", demo_file, "--json", *more).stdout) for more in ([], ["--threshold", 1])
    )
    assert len(strict["incidents"]) < len(usual["incidents"])
    assert {each["id"] for each in usual["incidents"]} <= {
        each["id"] for each in strict["incidents"] + strict["leads"]
    }


def test_no_incidents_does_not_read_as_clean(tmp_path):
    recording = Recording()
    office.browse(recording, "192.168.1.5")
    (tmp_path / "quiet.pcap").write_bytes(recording.pcap())
    result = run("scan", tmp_path / "quiet.pcap", "--fail-on-incident")
    assert result.returncode == 0
    for phrase in (
        "does not prove the traffic clean",
        f"{len(recording):,} packets",
        "Strongest leads",
        "Skipped",
        "Blind to",
    ):
        assert phrase in result.stdout


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "is empty"), (b"<html>", "is not a pcap"), (None, "No such file")]
)
@pytest.mark.parametrize("command", [["scan", "--eve"], ["flows", "-o"]])
def test_a_bad_file_gets_one_line_and_leaves_older_output_alone(tmp_path, command, content, cause):
    bad, older = tmp_path / "bad\x1b[2J\n.pcap", tmp_path / "older.csv"
    older.write_text("kept")
    if content is not None:
        bad.write_bytes(content)
    result = run(*command, older, bad)
    assert (result.returncode, result.stdout, older.read_text()) == (1, "", "kept")
    [line] = result.stderr.splitlines()
    assert cause in line and r"bad\x1b[2J\n.pcap" in line
    assert not list(tmp_path.glob(".*"))


def test_scan_goes_on_past_a_bad_file_and_a_cut(demo, tmp_path):
    (tmp_path / "cut.pcap").write_bytes(demo[:-5])
    result = run("scan", tmp_path, "--fail-on-incident")
    assert result.returncode == 3 and "cut.pcap is cut off" in result.stderr
    (tmp_path / "bad.pcap").write_bytes(b"junk")
    result = run("scan", tmp_path)
    assert (
        result.returncode == 1
        and "bad.pcap is not a pcap" in result.stderr
        and "4 incidents" in result.stdout
    )


def test_no_output_replaces_a_capture(demo, demo_file, tmp_path):
    (tmp_path / "other").write_bytes(demo)
    for arguments in (
        [demo_file, demo_file],
        [demo_file, tmp_path / "other"],
        [tmp_path / "other", demo_file],
    ):
        assert "will not write" in run("scan", "--eve", *arguments).stderr
    assert demo_file.read_bytes() == (tmp_path / "other").read_bytes() == demo


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_flushes_what_is_open(demo, tmp_path, number):
    command = [*FLOWSIGHT, "flows", "-", "-o", tmp_path / "f.parquet"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(demo)  # far more than a pipe holds, so the command is reading by now
        process.stdin.flush()
        time.sleep(1)
        process.send_signal(number)
        assert process.wait(60) == 130
        assert b"Interrupted" in process.stderr.read()
    assert len(pyarrow.parquet.read_table(tmp_path / "f.parquet")) == len(flows_of(demo, "cicflowmeter"))


def test_a_terminal_gets_a_progress_bar(demo_file):
    ours, theirs = pty.openpty()
    subprocess.run(
        [*FLOWSIGHT, "scan", demo_file],
        stderr=theirs,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"TERM": "xterm"},
        check=True,
    )
    assert "━" in os.read(ours, 1 << 16).decode(errors="ignore")


def test_the_command_line_overrides_the_environment_which_overrides_the_file(demo_file, tmp_path):
    config = tmp_path / "flowsight.toml"
    config.write_text(
        'home-networks = ["10.0.0.0/8"]\nlisten = "x"\n[scan]\njson = true\nhome_networks = ["203.0.113.7"]'
    )

    def direction(*arguments, **variables):
        report = json.loads(
            run("scan", demo_file, "--config", config, *arguments, env=os.environ | variables).stdout
        )
        return next(
            incident["direction"]
            for incident in report["incidents"]
            if incident["kind"] == "password_guessing"
        )

    assert direction() == "outbound"
    assert direction(FLOWSIGHT_HOME_NETWORKS="192.168.1.0/24") == "inbound"
    assert direction("--home-networks", "0.0.0.0/0", FLOWSIGHT_HOME_NETWORKS="192.168.1.0/24") == "internal"


@pytest.mark.parametrize(
    ("text", "cause"),
    [("modle = 1", "unknown key 'modle'"), ("max_flows = 1.5", "--max-flows"), ("a b", "line 1")],
)
def test_a_bad_config_file_is_refused_with_its_cause(demo_file, tmp_path, text, cause):
    (tmp_path / "bad.toml").write_text(text)
    result = run("scan", demo_file, "--config", tmp_path / "bad.toml")
    assert result.returncode == 2 and cause in result.stderr


def test_a_wheel_scans_outside_the_checkout_without_pytorch(demo_file, tmp_path):
    """A new environment gets the wheel, and links to the dependencies that its metadata asks for, but no others."""
    from importlib.metadata import distribution

    from packaging.requirements import Requirement

    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, Path(__file__).parents[2]],
        check=True,
        capture_output=True,
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    python, site = (
        tmp_path / "env/bin/python",
        Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "env"})),
    )
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "--python",
            python,
            "install",
            "-q",
            "--no-deps",
            "--no-index",
            *tmp_path.glob("*.whl"),
        ],
        check=True,
    )

    def link_requirements(package, extras):
        for requirement in map(Requirement, package.requires or []):
            if not requirement.marker or any(
                requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras)
            ):
                needed = distribution(requirement.name)
                for top in {file.parts[0] for file in needed.files} - {"..", "__pycache__"}:
                    if not (site / top).exists():
                        (site / top).symlink_to(needed.locate_file(top))
                link_requirements(needed, requirement.extras)

    link_requirements(type(distribution("pip"))(next(site.glob("flowsight-*.dist-info"))), ())
    assert not (site / "torch").exists() and not (site / "models").exists()
    command = [tmp_path / "env/bin/flowsight", "scan", demo_file, "--scores", "scores.parquet"]
    assert "4 incidents" in subprocess.check_output(
        command, cwd=tmp_path, text=True, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    )


def test_a_scan_leaves_no_device_id_of_onnx_runtime_s_telemetry(demo_file, tmp_path):
    (home := tmp_path / "home").mkdir()
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_", "CI"))
    }
    result = run(
        "scan", demo_file, env=variables | {"HOME": str(home), "NUMBA_CACHE_DIR": str(cache_root().parent)}
    )
    assert result.returncode == 0 and list(home.iterdir()) == []
