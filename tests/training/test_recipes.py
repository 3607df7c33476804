"""``flowsight train`` with the papers' recipes, from a labelled file to a scan with its checkpoint."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv
from support import FLOWSIGHT, run

from flowsight.capture.errors import FlowsightError, InputError, ModelError
from flowsight.models.checkpoint import SHIPPED
from flowsight.models.runtime import load_model
from flowsight.service import demo as office
from flowsight.service.library import read_flows, scan
from flowsight.training.recipes.train import train

ATTACKS = {office.SCANNER: "PortScan", office.GUESSER: "SSH-Patator", office.TUNNELLER: "<b>dns_abuse</b>$^$"}
ADDRESSES = ["Flow ID", "Src IP", "Dst IP", "Src Port"]


@pytest.fixture(scope="module")
def table(demo, tmp_path_factory):
    (capture := tmp_path_factory.mktemp("capture") / "demo.pcap").write_bytes(demo)
    flows = read_flows(capture, expiry="live")
    hosts, packets = np.array(flows["Src IP"]), np.array(flows["Total Fwd Packet"])
    is_tunnel = (np.array(flows["Dst Port"]) == 53) & (packets > 20)
    thinned = (np.arange(len(hosts)) % 3 == 0) | (hosts == office.GUESSER)
    flows = flows.filter(np.where(hosts == office.TUNNELLER, is_tunnel, thinned))
    return flows.append_column(
        "Label", pa.array(ATTACKS.get(host, "BENIGN") for host in flows["Src IP"].to_pylist())
    )


@pytest.fixture(scope="module")
def labelled(table, tmp_path_factory):
    csv.write_csv(table, path := tmp_path_factory.mktemp("flows") / "labelled.csv")
    return path


@pytest.fixture
def nameless(table, tmp_path):
    csv.write_csv(table.drop_columns(ADDRESSES), tmp_path / "nameless.csv")
    return tmp_path / "nameless.csv"


def models_in(report):
    return [row["model"] for row in next(iter(report["tables"].values()))]


def test_mc_gcn_makes_a_checkpoint_that_finds_what_it_was_taught(labelled, demo_file, tmp_path):
    done = run("train", "mc-gcn", labelled, "-o", tmp_path / "model", "--quick", "--epochs", 12)
    assert done.returncode == 0, done.stderr
    report = json.loads((tmp_path / "model/report.json").read_text())
    assert (report["protocol"], report["split"], report["serves"]) == (
        "deployable",
        "time",
        ["detector", "flows"],
    )
    assert report["scores"]["binary_accuracy"] > 0.98
    assert np.sum(report["confusion_matrix"], 1).tolist() == [each["samples"] for each in report["per_class"]]
    page = (tmp_path / "model/report.html").read_text()
    assert "Confusion matrix" in page and "ROC" in page and "<b>" not in page
    found = scan(demo_file, model=tmp_path / "model").incidents.to_pylist()
    assert {(office.SCANNER, "port_scan"), (office.GUESSER, "password_guessing")} <= {
        (each["attacker"], each["kind"]) for each in found
    }
    assert {each["attacker"] for each in found} <= set(ATTACKS)
    assert {each["model"] for each in found} == {report["training"]["model"]} != {load_model().hash}


@pytest.mark.parametrize(
    ("recipe", "rivals"),
    [
        ("mc-gcn", ["Without attention", "Without multi-scale convolution", "Without balancing"]),
        ("cso-cnn", ["CNN, search: random", "CNN, search: none"]),
        ("posture", ["GCN", "GAT", "MLP", "LightGBM"]),
        ("gan-loop", ["MLP alone", "MLP with smote", "MLP with mf-cgan"]),
    ],
)
def test_the_papers_protocol_runs_its_rivals_says_that_it_leaks_and_is_refused(
    labelled, tmp_path, recipe, rivals
):
    report = train(recipe, [labelled], tmp_path, protocol="paper", quick=True, compare=True, trials=2)
    assert {*rivals, "Random forest"} <= set(models_in(report))
    assert "leaks and all" in report["notes"][0] and report["serves"] == []
    assert report["scores"]["binary_accuracy"] > 0.9
    with pytest.raises(ModelError, match="trained with --protocol paper"):
        load_model(tmp_path)


def test_parts_add_up_in_one_checkpoint_which_the_papers_protocol_cannot_overwrite(
    labelled, demo_file, tmp_path
):
    train("gan-loop", [labelled], tmp_path, quick=True, search="cso", trials=2)
    flows = load_model(tmp_path).parts["flows"]
    report = train("cso-cnn", [labelled], tmp_path, quick=True, trials=2, model=SHIPPED)
    assert json.loads((tmp_path / "reports/gan-loop/report.json").read_text())["recipe"] == "gan-loop"
    model = load_model(tmp_path)
    assert (model.hash, model.parts["flows"]) == (load_model().hash, flows) and flows != load_model().parts[
        "flows"
    ]
    assert model.parts["stage"].manifest.classes == report["classes"]
    assert (model.network_for("stage") is None) == (report["training"]["default"] == "rule")
    stages = {
        each["attacker"]: each["stage"]
        for each in scan(demo_file, model=model.judging([("stage", "network")])).incidents.to_pylist()
    }
    assert stages[office.SCANNER] == "reconnaissance"
    with pytest.raises(FlowsightError, match="holds a servable checkpoint"):
        train("gan-loop", [labelled], tmp_path, quick=True, protocol="paper")
    assert load_model(tmp_path).parts == model.parts


def test_a_file_without_addresses_trains_the_network_that_scores_such_files(nameless, table, tmp_path):
    report = train("mc-gcn", [nameless], tmp_path / "model", quick=True)
    assert report["serves"] == ["flows"]
    attack = np.array(scan(nameless, model=tmp_path / "model").scores["Attack"])
    assert attack.sum() == pytest.approx(
        sum(label != "BENIGN" for label in table["Label"].to_pylist()), rel=0.05
    )


def test_five_folds_test_every_flow_and_give_intervals(labelled, table, tmp_path):
    report = train("gan-loop", [labelled], tmp_path, quick=True, folds=5, split="random", balance="none")
    assert np.sum(report["confusion_matrix"]) == len(table)
    assert 0 <= report["scores"]["accuracy_ci"] < 0.05


def test_a_run_that_was_killed_goes_on_and_gives_the_same_checkpoint(labelled, tmp_path):
    arguments = ["train", "gan-loop", labelled, "--balance", "none", "--epochs", 40, "-o"]
    process = subprocess.Popen([*FLOWSIGHT, *map(str, [*arguments, tmp_path / "killed"])])
    while not [each for each in tmp_path.glob("killed/.resume-*/[0-9a-f]*") if each.is_file()]:
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert not (tmp_path / "killed/manifest.json").exists()
    for name in ("killed", "whole"):
        train("gan-loop", [labelled], tmp_path / name, balance="none", epochs=40)
    assert load_model(tmp_path / "killed").parts == load_model(tmp_path / "whole").parts
    assert not list(tmp_path.glob("killed/.resume*"))


def test_what_cannot_be_trained_is_refused_with_its_cause(table, labelled, tmp_path):
    csv.write_csv(
        table.filter([each == "BENIGN" for each in table["Label"].to_pylist()]), tmp_path / "quiet.csv"
    )
    with pytest.raises(InputError, match="every flow is labelled 'benign'"):
        train("mc-gcn", [tmp_path / "quiet.csv"], tmp_path / "a")
    csv.write_csv(
        table.filter([each != "BENIGN" for each in table["Label"].to_pylist()]), tmp_path / "loud.csv"
    )
    with pytest.raises(InputError, match="no flow is labelled benign"):
        train("mc-gcn", [tmp_path / "loud.csv"], tmp_path / "a")
    with pytest.raises(InputError, match="three folds or more"):
        train("gan-loop", [labelled], tmp_path / "a", split="source")
    with pytest.raises(FlowsightError, match="balance is 'gan'"):
        train("gan-loop", [labelled], tmp_path / "a", balance="gan")
    assert not list(tmp_path.glob("a/*"))
    assert (
        "--protocol is for the papers' recipes"
        in run("train", "detector", labelled, "--protocol", "paper").stderr
    )


def test_the_notebook_goes_from_cic_ids2017_to_a_served_model(data, tmp_path, monkeypatch):
    shutil.copy(data / "flows/cic/ids2017-cns2022_ip_per-class.parquet", tmp_path / "flows.parquet")
    monkeypatch.setenv("CIC_IDS2017", "flows.parquet")
    monkeypatch.setenv("PATH", f"{Path(FLOWSIGHT[0]).parent}{os.pathsep}{os.environ['PATH']}")
    notebook = nbformat.read(Path(__file__).parents[2] / "docs/cic-ids2017.ipynb", 4)
    nbclient.execute(notebook, tmp_path, timeout=300)
    printed = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", []))
    assert f"Served by {load_model(tmp_path / 'cic-model').hash}" in printed
    assert "password_guessing by 172.16.0.1" in printed


def test_mig_trains_on_published_flows_where_the_detector_suspects_few_hosts(data, tmp_path):
    report = train("mig", [data / "flows/iot-23"], tmp_path, quick=True)
    assert report["serves"] == ["hosts"] and all(each["samples"] for each in report["per_class"])
