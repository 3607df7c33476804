"""Verdicts → finetune → scan → rollback, with a shortened rehearsal."""

import functools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scenes import calls, recorded, scanned, watched
from services import until
from support import flows_of

from flowsight.capture.errors import FlowsightError, ModelError
from flowsight.capture.packets import ACK, RST, SYN
from flowsight.models.checkpoint import CALIBRATION, ENCODER, MANIFEST, SHIPPED, read_checkpoint
from flowsight.models.features import FEATURES
from flowsight.models.frames import paint
from flowsight.models.kinds import Kind
from flowsight.models.runtime import load_model
from flowsight.models.torch_runtime import TorchRuntime, load_network
from flowsight.models.windows import frames_of
from flowsight.service import demo, succession
from flowsight.service.cli import flowsight
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.store import Policy, Store
from flowsight.service.normal.calibrated import normal_of
from flowsight.service.normal.normal import NOVELTY_RADIUS
from flowsight.service.triage.desk import Desk
from flowsight.service.triage.verdicts import Verdict, read_verdicts
from flowsight.training import finetune, forgetting, likenesses, rehearsal, tuning

FORMAT_1 = Path(__file__).parent.parent / "formats" / "1" / "checkpoint"


def lookups(host, size=150):
    """A virus scanner's, which the shipped network takes for a tunnel."""

    def step(r):
        time = 0
        for _ in range(200):
            asked, time = r.count(size - 15, size + 15), time + 0.3 * r.random.expovariate(1)
            r.exchange(time, r.client(host), ("10.1.0.53", 53), asked, asked + 16, r.between(0.01, 0.04))

    return step


def polling(host, count=40):
    def step(r):
        for number in range(count):
            turns = [(0, 38, 0.005), (r.count(18, 30), 5, 0.001), (r.count(15, 22), 16, 0.2), (6, 9, 0.001)]
            r.connection(number / 2, host, ("10.1.0.25", 110), 0.001, turns)

    return step


def scan_by(host):
    def step(r):
        for port in range(1, 300):
            r.send(port / 1000, (host, 40000), ("10.1.0.9", port), flags=SYN)
            r.send(port / 1000 + 3e-4, ("10.1.0.9", port), (host, 40000), flags=RST | ACK)

    return step


def judge(state, model, verdict, *steps):
    store = Store(state, Policy(Layout()))
    raised = [each.id for each in store.apply(watched(model, *steps))]
    assert raised
    for incident in raised:
        Desk(store).decide(incident, verdict, by="test")
    return raised


def command(*arguments):
    return CliRunner().invoke(flowsight, [*map(str, arguments)])


def kinds(folder, *steps):
    return sorted(each.kind for each in scanned(load_model(folder), *steps))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "reports" not in path.parts)
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.fixture(scope="module", autouse=True)
def brief():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(finetune, "simulated_examples", functools.cache(rehearsal.simulated_examples))
        patch.setattr(finetune, "REHEARSED_RUNS", 30)
        patch.setattr(finetune, "CHECKED_RUNS", 30)
        patch.setattr(forgetting, "MOST_LOST", 9)  # so few runs and steps leave more to chance
        patch.setattr(rehearsal, "WORK_RUNS", 48)
        patch.setattr(tuning, "LIKENESSES", 600)
        patch.setattr(tuning, "STEPS", 200)
        yield


@pytest.fixture(scope="module")
def first(model, brief, tmp_path_factory):
    """A site that has taught the shipped network once."""
    home = tmp_path_factory.mktemp("site")
    judge(home / "state", model, "false", *(lookups(f"10.2.0.{host}") for host in range(1, 11)))
    judge(home / "state", model, "false", calls())
    judge(home / "state", model, "authorised", scan_by("10.4.0.3"))
    result = command("finetune", "--state", home / "state", "-o", home / "model")
    assert result.exit_code == 0, result.output
    return home, result.output


@pytest.fixture
def site(first, tmp_path):
    shutil.copytree(first[0], tmp_path / "site")
    return tmp_path / "site" / "state", tmp_path / "site" / "model"


def test_ten_false_verdicts_silence_that_traffic_on_other_hosts_and_attacks_are_still_found(
    first, model, demo_file
):
    home, output = first
    later = [lookups(f"10.3.0.{host}") for host in range(1, 6)]
    assert kinds(None, *later) == ["dns_abuse"] * 5
    assert kinds(home / "model", *later) == []
    assert kinds(home / "model", lookups("10.3.0.9", size=260)) == ["dns_abuse"]
    before, after = (
        {each["id"] for each in json.loads(command("scan", demo_file, "--json", *chosen).stdout)["incidents"]}
        for chosen in ([], ["--model", home / "model"])
    )
    assert before == after != set()

    tuned = load_model(home / "model")
    assert f"Fine-tuned {model.hash} into {tuned.hash}: 10 of 10 false alarms gone." in output
    assert "No frames come with 1 false verdict" in output
    report = json.loads((home / "model" / "reports" / f"finetune-{tuned.hash}" / "report.json").read_text())
    assert report["false_alarms"] == [{"kind": "dns_abuse", "of": 10, "before": 10, "after": 0}]
    assert report["site_attacks"] == [{"kind": "port_scan", "of": 1, "before": 1, "after": 1}]
    assert [each["kind"] for each in report["simulated"]] == [kind.label for kind in model.kinds]
    assert tuned.parts == model.parts and np.array_equal(tuned.reference, model.reference)


def test_what_is_learnt_is_not_learnt_again(site):
    state, folder = site
    before = contents(folder)
    assert "Nothing to learn" in command("finetune", "--state", state, "--model", folder).output
    assert contents(folder) == before


def test_a_real_port_scan_marked_false_is_refused_and_named_with_all_that_it_would_lose(
    site, model, tmp_path
):
    state, folder = site
    [scan] = judge(state, model, "false", scan_by("10.4.0.1"))
    (tmp_path / "scan.pcap").write_bytes(recorded(scan_by("10.4.0.2")))
    (tmp_path / "manifest.csv").write_text(
        "file,group,kind,attacker_ips\nscan.pcap,attack,port_scan,10.4.0.2\n"
    )
    before = contents(folder)
    result = command("finetune", "--state", state, "-o", folder, "--known", tmp_path)
    assert result.exit_code == 1 and "no checkpoint was written" in str(result.exception)
    assert contents(folder) == before
    conflicts = json.loads((folder / "reports" / "finetune-refused" / "report.json").read_text())["conflicts"]
    assert all(each["false_verdicts"] == [scan] for each in conflicts) and scan in result.output
    for forgotten in (
        "port_scan, whose recall on simulated",
        "was marked authorised",
        "the port_scan in scan.pcap",
    ):
        assert any(forgotten in each["attack"] for each in conflicts), forgotten
    assert "Nothing to learn" in command("finetune", "--state", state, "-o", folder, "--without", scan).output


def test_a_server_follows_a_second_round_and_each_roll_back_without_pytorch(site, model, services):
    state, folder = site
    server = services.flowsight("serve", "--state", state, "--model", folder)
    hashes = [model.hash, load_model(folder).hash]
    judge(state, model, "false", *(polling(f"10.5.0.{host}") for host in range(1, 4)))
    server.ready()
    assert command("finetune", "--state", state, "--model", folder).exit_code == 0
    hashes.append(load_model(folder).hash)
    assert kinds(folder, polling("10.6.0.1"), lookups("10.6.0.2")) == []
    report = json.loads((folder / "reports" / f"finetune-{hashes[2]}" / "report.json").read_text())
    assert "original" in report["simulated"][0]
    until(lambda: f"now serving {hashes[2]}" in server.log)

    main = "import sys; sys.modules['torch'] = None; from flowsight.service.cli import main; main()"
    rollback = [sys.executable, "-c", main, "rollback", "--model", folder]
    assert subprocess.check_output(rollback, text=True) == f"Rolled back from {hashes[2]} to {hashes[1]}\n"
    assert kinds(folder, polling("10.6.0.1"), lookups("10.6.0.2")) == ["password_guessing"]
    assert succession.roll_back(folder) == (hashes[1], hashes[0])
    until(lambda: f"now serving {model.hash}" in server.log)
    assert "still serving" not in server.log
    assert "nothing to roll back" in str(command("rollback", "--model", folder).exception)
    assert sorted(each.name for each in (folder / "previous").iterdir()) == sorted(hashes)


def test_a_calibration_of_format_1_is_kept_and_its_novelty_works_before_and_after(tmp_path, monkeypatch):
    monkeypatch.setattr(forgetting, "MOST_LOST", 15)  # this network finds a tenth of guessing, and loses that
    (tmp_path / "office.pcap").write_bytes(recorded(lookups("10.1.0.7", size=50)))
    folder, old = tmp_path / "model", load_model(FORMAT_1)
    assert command("calibrate", tmp_path / "office.pcap", "--model", FORMAT_1, "-o", folder).exit_code == 0
    judge(tmp_path / "state", old, "false", *(polling(f"10.2.0.{host}") for host in range(1, 4)))

    def shapes():
        model = load_model(folder)
        return normal_of(model.calibration).habits.shapes(model.hash, 1000)

    learnt = shapes()
    assert command("finetune", "--state", tmp_path / "state", "--model", folder).exit_code == 0
    new = load_model(folder)
    assert read_checkpoint(folder).manifest.format_version == 2
    assert (folder / CALIBRATION).stat().st_mode & 0o777 == 0o600
    assert len(shapes()) == len(learnt) + 3 * 4 > 3 * 4
    assert kinds(folder, polling("10.3.0.1", 200)) == []  # not even as an anomaly

    pixels = np.concatenate(
        [paint(each, 0xFFFF).pixels for each in frames_of([flows_of(demo.demo_capture())])]
    )
    before, after = (each.runtime.encode(pixels)[0] for each in (old, new))
    cosines = (before * after).sum(1) / np.linalg.norm(before, axis=1) / np.linalg.norm(after, axis=1)
    assert np.percentile(1 - cosines, 95) < NOVELTY_RADIUS  # so a known shape is still known
    succession.roll_back(folder)
    assert load_model(folder).hash == old.hash and sorted(map(bytes, shapes())) == sorted(map(bytes, learnt))


def test_a_calibrated_copy_can_still_be_rolled_back(site, model, demo_file, tmp_path):
    assert command("calibrate", demo_file, "--model", site[1], "-o", tmp_path / "copy").exit_code == 0
    assert succession.roll_back(tmp_path / "copy")[1] == model.hash
    assert read_checkpoint(tmp_path / "copy").reference == read_checkpoint(SHIPPED).reference


def test_roll_back_mends_a_change_that_was_cut_short(site, model):
    folder = site[1]
    shutil.copy(SHIPPED / MANIFEST, folder)  # the new weights are in place, and their manifest is not
    with pytest.raises(ModelError, match="checksum"):
        load_model(folder)
    succession.roll_back(folder)
    assert load_model(folder).hash == model.hash


def test_a_damaged_parent_is_not_rolled_back_to(site, model):
    (site[1] / "previous" / model.hash / ENCODER).write_bytes(b"")
    before = contents(site[1])
    with pytest.raises(ModelError, match="checksum"):
        succession.roll_back(site[1])
    assert contents(site[1]) == before


def test_bad_requests_are_refused_before_any_work(site, tmp_path):
    state, folder = site
    Store(tmp_path / "empty", Policy(Layout()))
    for arguments, message in [
        (["--state", tmp_path / "none"], "there are no verdicts"),
        (["--state", tmp_path / "empty"], "no false verdict"),
        (["--state", state, "--model", SHIPPED], "holds the shipped checkpoint"),
        (["--state", state, "--model", FORMAT_1, "-o", folder], "holds another checkpoint"),
        (["--state", state, "--without", "beef"], "no verdict on the incident 'beef'"),
        (["--state", state, "-o", tmp_path / "new", "--known", tmp_path / "none"], "cannot be opened"),
    ]:
        error = command("finetune", *arguments).exception
        assert isinstance(error, FlowsightError) and message in str(error)
    assert not (tmp_path / "new").exists()


def test_only_false_verdicts_train_and_a_later_one_overrules_an_earlier_closing():
    history = [("a", "closed"), ("a", "false"), ("b", "authorised"), ("c", "false"), ("c", "acknowledged")]
    found = finetune.sort_verdicts(
        [Verdict(name, Kind.FLOOD, state, "", ["frame"]) for name, state in history]
    )
    assert [(each.incident, each.state) for each in found.alarms] == [("a", "false"), ("c", "false")]
    assert [(each.incident, each.state) for each in found.attacks] == [
        ("b", "authorised"),
        ("c", "acknowledged"),
    ]


def test_tuning_is_seeded_and_leaves_each_flow_s_score(first, model, monkeypatch):
    monkeypatch.setattr(tuning, "STEPS", 10)
    alarm, teacher = read_verdicts(first[0] / "state")[0].exhibits, load_network(read_checkpoint(SHIPPED))
    kinds = model.kinds
    monkeypatch.setattr(rehearsal, "WORK_RUNS", 2)
    frames = rehearsal.Linked.of(rehearsal.simulated_examples(kinds, 1, [0]))
    outputs = [
        TorchRuntime(tuning.tune(teacher, kinds, [alarm], 0.5, frames, np.random.default_rng(seed))).encode(
            frames.pixels
        )
        for seed in (0, 0, 1)
    ]
    assert np.array_equal(outputs[0][0], outputs[1][0]) and not np.array_equal(outputs[0][0], outputs[2][0])
    assert np.array_equal(outputs[0][1], TorchRuntime(teacher).encode(frames.pixels)[1])


def test_a_cut_likeness_counts_as_the_frame_of_that_many_flows_does():
    [painted] = (paint(each, 0xFFFF) for each in frames_of([flows_of(recorded(polling("10.0.0.1")))]))
    real = dict(zip(painted.heads["size"].tolist(), painted.pixels, strict=True))
    cut = likenesses.likenesses(np.stack([real[max(real)]] * 200), 0, np.random.default_rng(0))
    pairs = [
        (each, real[size])
        for each in cut
        if (size := np.count_nonzero(each[:, 0])) in real and size < max(real)
    ]
    counts = [
        list(FEATURES).index(name) for name in ("connections", "ports_on_peer", "peers_on_port", "volume")
    ]
    assert pairs and max(np.abs(a[:, counts].astype(int) - b[:, counts]).max() for a, b in pairs) <= 6
