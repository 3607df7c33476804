"""The recipes of host risk and posture levels, on a small made-up site."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import captures_of

from flowsight.capture.addresses import parse_address
from flowsight.capture.errors import InputError, ModelError
from flowsight.capture.recording import Recording
from flowsight.models.checkpoint import WEIGHTS
from flowsight.models.features import to_rows
from flowsight.models.kinds import Kind
from flowsight.models.mig import Mig
from flowsight.models.runtime import load_model
from flowsight.service import demo as office
from flowsight.service.hosts.graph import HOST_FEATURES, link
from flowsight.service.hosts.networks import site_networks
from flowsight.service.hosts.posture import LEVELS
from flowsight.service.incidents.findings import addresses
from flowsight.service.pipeline import Analysis
from flowsight.service.scanning import scan_captures
from flowsight.training.datasets.reading import read_dataset
from flowsight.training.recipes import mig, posture_levels
from flowsight.training.recipes.balancing import Extra
from flowsight.training.recipes.host_figures import Judged, best_threshold, mean_f1, pooled_f1
from flowsight.training.recipes.host_graphs import Example, Graphs
from flowsight.training.recipes.rowwise import SIDE_BY_SIDE
from flowsight.training.recipes.run import Run
from flowsight.training.recipes.settings import Settings
from flowsight.training.recipes.sites import Attack, Site, windows
from flowsight.training.recipes.survey import Survey
from flowsight.training.recipes.train import train

RUN = Run(Settings(quick=True), None, None, torch.device("cpu"), {})


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    """Three folds, each with a scan, an office, and a vulnerability scanner that is labelled benign."""
    folder, lines = tmp_path_factory.mktemp("captures"), []
    for fold in range(3):
        for name in ("scan", "office", "audit"):
            recording, host = Recording(fold), f"192.168.{fold + 1}.66"
            if name == "scan":
                office.scan_ports(recording, 3600 * fold, host)
            elif name == "audit":
                office.guess_passwords(recording, 3600 * fold)
            for number in range(4 * (name == "office")):
                office.browse(recording, f"192.168.{fold + 1}.{number + 20}", 60)
            (folder / f"{name}{fold}.pcap").write_bytes(recording.pcap())
            label = ["attack", "port_scan", host, office.SERVER] if name == "scan" else ["benign"]
            lines.append([f"{name}{fold}.pcap", f"{name}{fold}", fold, *label])
    with (folder / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["file", "source", "fold", "group", "kind", "attacker_ips", "victim_ips"], *lines]
        )
    return folder


@pytest.fixture(scope="module")
def dataset(captures):
    return read_dataset([captures], with_table=False)


@pytest.fixture(scope="module")
def trained(captures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return folder, train("mig", [captures], folder, quick=True, compare=True, epochs=60)


def test_the_host_network_learns_what_the_rule_cannot_and_becomes_the_default(trained, demo):
    folder, report = trained
    rows = {row["model"]: row for row in report["tables"][SIDE_BY_SIDE]}
    assert rows["MIG"]["pooled_f1"] == 1 > rows[mig.RULE]["pooled_f1"]
    assert {variant.name for variant in mig.RIVALS} < set(rows)
    hosts = scan_captures(captures_of(demo), Analysis(load_model(folder))).hosts
    risks = {host.kinds[0]: host.risk for host in hosts if host.judge == "network"}
    assert risks["port_scan"] > 0.5 > risks["password_guessing"]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=30), st.integers(0, 99))
def test_the_exported_host_network_is_the_trained_one_and_a_batch_is_its_graphs(trained, pairs, seed):
    part, network = load_model(trained[0]).parts["hosts"], Mig(len(HOST_FEATURES)).eval()
    network.load_state_dict(safetensors.torch.load(part.files[WEIGHTS]))
    features = np.random.default_rng(seed).random((len(pairs), len(HOST_FEATURES)), np.float32)
    nodes, graph = link(features, *zip(*pairs, strict=True))
    twice, _ = Graphs([Example(graph, np.zeros(len(nodes)))]).take([0, 0])
    expected = network(*map(torch.from_numpy, twice)).detach().numpy()
    np.testing.assert_allclose(np.tile(part.logits(**graph._asdict()), (2, 1)), expected, atol=1e-3)


def test_the_paper_s_protocol_gives_a_checkpoint_that_is_refused(captures, tmp_path):
    report = train("mig", [captures], tmp_path, protocol="paper", quick=True, epochs=1)
    assert (report["unit"], report["training"]["attackers"]) == ("hosts", 3)
    assert any("say little" in note for note in report["notes"])
    with pytest.raises(ModelError, match="protocol paper"):
        load_model(tmp_path)


def test_the_posture_network_is_served_only_if_it_beats_a_rule_that_its_report_owns_up_to(captures, tmp_path):
    report = train("posture", [captures], tmp_path, quick=True, balance="smote")
    model = load_model(tmp_path)
    network, rule = (row["accuracy"] + row["macro_f1"] for row in report["tables"][SIDE_BY_SIDE])
    assert (report["classes"], site_networks(model).posture is not None) == (LEVELS, network > rule)
    assert site_networks(model.judging([("posture", "network")])).posture is model.parts["posture"]
    assert any("levels come from a rule" in note for note in report["notes"])


@pytest.mark.parametrize("recipe", [mig.train, posture_levels.train_levels])
@pytest.mark.parametrize("lacking", ["addresses", "times"])
def test_data_that_cannot_show_hosts_is_refused(dataset, recipe, lacking):
    with pytest.raises(InputError, match=f"has no {lacking}"):
        recipe(RUN, replace(dataset, **{f"has_{lacking}": False}))


@pytest.mark.parametrize("recipe", [mig, posture_levels])
def test_a_site_s_attackers_are_the_hosts_that_scan_in_it_and_no_source_is_on_two_sides(dataset, recipe):
    sites = recipe.sites_of(RUN, dataset)
    assert any(site.is_mixed and site.attackers for site in sites)
    for site in sites:
        rows = to_rows(site.flows())
        assert set(addresses(rows[rows["dst_port"] == 999], "src")) == site.attackers
    [fold] = Survey(RUN, dataset, sites[::3]).folds
    assert sorted(tuple({each.site.source.fold for each in part}) for part in fold) == [(0,), (1,), (2,)]


def test_a_split_by_time_cuts_windows_and_labels_each_by_its_own_flows(dataset):
    cut = windows(replace(RUN, settings=Settings(split="time")), dataset)
    assert sum(len(site.flows()) for site in cut) == len(dataset)
    attackers = [site.attackers for site in cut if site.attacks]
    assert attackers == [{parse_address(f"192.168.{number}.66")} for number in (1, 2, 3)]


def test_the_true_level_counts_each_incident_once_and_knows_inside_from_outside():
    def level(*attacks):
        return LEVELS[posture_levels.true_level(Site(None, list(attacks), None))]

    inside, outside = parse_address("10.0.0.1"), parse_address("203.0.113.1")
    assert level() == level(Attack(Kind.PORT_SCAN, outside, inside)) == "safe"
    assert level(*(Attack(Kind.PORT_SCAN, inside, (0, at)) for at in range(9))) == "medium"
    assert level(*(Attack(Kind.COMMAND_AND_CONTROL, inside, (0, at)) for at in range(3))) == "emergency"


def test_pooled_f1_counts_a_benign_source_s_false_host_and_the_mean_does_not():
    truth, sources = np.array([True, True, False]), np.array(["a", "a", "b"])
    judged = Judged(truth, np.array([0.9, 0.9, 0.7]), sources, np.array([0.5, 0.5, 1]), np.zeros(3, bool))
    assert (mean_f1(judged), pooled_f1(judged)) == pytest.approx((1, 2 / 3))
    assert (best_threshold(judged), best_threshold(judged.only(truth))) == pytest.approx((0.8, 0.5))


def test_a_synthetic_flow_shares_the_place_of_the_flow_that_it_is_like():
    _, graph = link(np.float32([[1], [2]]), [0, 0], [1, 2])
    graphs = Graphs([Example(graph, np.array([1, 0, 0]))] * 2)
    first, second = (
        each.graph for each in graphs.with_extra(Extra(np.float32([[9]]), np.array([3]))).examples
    )
    assert (first.flows.tolist(), second.flows.tolist()) == ([[1], [2]], [[1], [2], [9]])
    assert (second.ends[2].tolist(), second.shares[:, 0].tolist()) == (
        [0, 2],
        pytest.approx([0.3, 0.35, 0.35]),
    )
