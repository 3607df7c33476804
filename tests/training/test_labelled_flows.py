import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowsight.capture.flow_reader import FlowFile, read_flow_file
from flowsight.capture.schema import FLOW, SECOND
from flowsight.models.kinds import Kind
from flowsight.training.labelled_flows import MAX_EXCERPT, MIN_RUN, kinds_of_label, respace, training_runs


def one_a_second(count):
    flows = np.zeros(count, FLOW)
    flows["clock"] = flows["start"] = (1_500_000_000 + np.arange(count)) * SECOND
    flows["src_port"] = np.arange(count)
    return flows


@pytest.mark.parametrize(
    ("label", "best"),
    [
        ("BENIGN", ()),
        (" benign.", ()),
        ("", ()),
        ("0", ()),
        ("0.0", ()),
        ("FALSE", ()),
        ("1", (Kind.ANOMALY,)),
        ("PortScan", (Kind.PORT_SCAN,)),
        ("Infiltration - Portscan", (Kind.PORT_SCAN,)),
        ("DoS Slowloris - Attempted", (Kind.SLOW_DOS,)),
        ("DDOS attack-HOIC", (Kind.FLOOD,)),
        ("SSH-Patator", (Kind.PASSWORD_GUESSING,)),
        ("Web Attack \x96 XSS", (Kind.WEB_ATTACK,)),
        ("Bot", (Kind.COMMAND_AND_CONTROL,)),
        ("Probe", (Kind.PORT_SCAN,)),
        ("PartOfAHorizontalPortScan", (Kind.HOST_SWEEP,)),
        ("dos", (Kind.FLOOD,)),
        ("password", (Kind.PASSWORD_GUESSING,)),
        ("Directory Bruteforce", (Kind.WEB_ATTACK,)),
        ("C&C", (Kind.COMMAND_AND_CONTROL,)),
        ("C&C-HeartBeat-Attack", (Kind.COMMAND_AND_CONTROL,)),
        ("Theft", (Kind.EXFILTRATION,)),
        ("CCTV misuse", (Kind.ANOMALY,)),
        ("U2R", (Kind.ANOMALY,)),
        ("Heartbleed", (Kind.ANOMALY,)),
        ("Infiltration - Attempted", (Kind.ANOMALY,)),
        ("something new", (Kind.ANOMALY,)),
        ("червь", (Kind.ANOMALY,)),
    ],
)
def test_a_label_gives_its_best_kind_first(label, best):
    assert kinds_of_label(label)[:1] == best


@pytest.mark.parametrize("kind", Kind)
def test_a_kinds_own_name_means_that_kind_alone(kind):
    assert kinds_of_label(kind.label) == kinds_of_label(kind.name.replace("_", " ")) == (kind,)


def test_only_known_attacks_with_enough_flows_make_runs():
    labels = np.array(["DDoS", "BENIGN", "Heartbleed", "DDoS"] * MIN_RUN)
    flows = one_a_second(len(labels))
    flows["src_lo"], flows["dst_lo"] = 7, np.arange(len(flows)) % 8
    flows["src_lo"][3::4] = np.arange(MIN_RUN) % 2
    (run,) = training_runs(FlowFile(flows, labels))
    assert run[:4] == ("DDoS", (Kind.FLOOD,), (0, 7), ((0, 0), (0, 4)))
    assert (run.flows == flows[::4]).all()
    assert training_runs(FlowFile(flows, None)) == []


@given(count=st.integers(0, 2 * MAX_EXCERPT), seed=st.integers(0, 1000), thinned=st.booleans())
def test_respacing_keeps_consecutive_flows_and_scales_their_gaps(count, seed, thinned):
    flows = one_a_second(count)
    spaced = respace(flows, np.random.default_rng(seed), thinned)
    least, most = (SECOND // 20, SECOND) if thinned else (SECOND // 2, 2 * SECOND)
    gaps = np.diff(spaced["start"])
    assert len(spaced) == min(count, MAX_EXCERPT)
    assert (np.diff(spaced["src_port"]) == 1).all()
    assert ((gaps >= least) & (gaps <= most) & (abs(gaps - gaps[:1]) <= 1)).all()
    assert (spaced["clock"] == spaced["start"]).all()
    assert (flows == one_a_second(count)).all()


def test_labels_can_be_read_without_torch():
    check = "import sys, flowsight.training.labelled_flows; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_every_class_of_the_corrected_release_but_three_makes_a_run(data):
    file = read_flow_file(data / "flows/cic/ids2017-cns2022_ip_per-class.parquet")
    left_out = set(file.labels) - {run.label for run in training_runs(file)}
    assert left_out == {"BENIGN", "Heartbleed", "Infiltration"}
