import gzip
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from flowsight.capture import table_file
from flowsight.capture.addresses import parse_address
from flowsight.capture.errors import InputError, LimitError
from flowsight.capture.headings import ORIGINAL_HEADINGS
from flowsight.capture.schema import COLUMNS, NO_ADDRESSES, NO_TIME, SECOND, TO_THE_SECOND
from flowsight.models.features import to_rows
from flowsight.models.kinds import Kind
from flowsight.training.datasets import parts
from flowsight.training.datasets.reading import read_dataset
from flowsight.training.material import flows_in

CORRECTED = [column.heading for column in COLUMNS]
DAPT = [*ORIGINAL_HEADINGS, "Activity", "Stage"]
TON = (
    "src_ip,src_port,dst_ip,dst_port,proto,service,duration,src_bytes,dst_bytes,conn_state,src_pkts,"
    "src_ip_bytes,dst_pkts,dst_ip_bytes,label,type"
)
TON_ROW = "10.0.0.1,40000,10.0.0.2,80,tcp,http,1.5,300,2000,SF,6,620,5,2268,1,xss"
ZEEK = (
    "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto duration orig_bytes resp_bytes conn_state "
    "orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes tunnel_parents"
)
ZEEK_ROWS = (
    "1600000002.000001 C1 10.0.0.1 40000 10.0.0.2 23 tcp 3.0 0 0 S0 3 180 0 0 -",
    "1600000001.5 C2 10.0.0.1 5000 10.0.0.3 123 udp - - - S0 1 76 0 0 -",
    "1600000003 C3 fe80::1 135 ff02::2 0 icmp - - - OTH 1 72 0 0 -",
)
CTU = "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,sTos,dTos,TotPkts,TotBytes,SrcBytes,Label"


def write(folder, *lines, name="flows.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def read(folder, *lines):
    return read_dataset([write(folder, *lines)], with_table=True)


def fields(dataset, names, row=0):
    return [dataset.flows[name][row].item() for name in names.split()]


def column(dataset, name):
    return dataset.table.values[:, dataset.table.names.index(name)].tolist()


def classes(dataset):
    return [dataset.classes[label] for label in dataset.labels]


def stages(dataset):
    return [dataset.stages[label] for label in dataset.stage_labels]


def cic_row(second, *labels, headings=CORRECTED):
    """Its source port is 1000 more than its second, and its duration 5 more."""
    known = {"Flow ID": "x", "Src IP": "10.0.0.1", "Dst IP": "10.0.0.2", "Src Port": 1000 + second}
    known |= {"Dst Port": 80, "Protocol": 6, "Timestamp": f"2019-07-19 12:00:{second:02}"}
    known |= {"Flow Duration": 5 + second, "Total Fwd Packet": 1, "Total Bwd packets": 1}
    return ",".join([*(str(known.get(name, 0)) for name in headings if name in CORRECTED), *labels])


def cic(folder, labels, headings="Label"):
    rows = (cic_row(second, label) for second, label in enumerate(labels))
    return read(folder, ",".join([*CORRECTED, headings]), *rows)


def test_ton_iot_becomes_the_meters_quantities(tmp_path):
    dataset = read(tmp_path, TON, TON_ROW)
    assert fields(dataset, "src_port dst_port protocol duration") == [40000, 80, 6, 1_500_000]
    assert fields(dataset, "fwd_packets bwd_packets fwd_bytes bwd_bytes") == [6, 5, 300, 2000]
    assert fields(dataset, "syn fin rst ack icmp_type handshake_seen") == [2, 2, 0, 10, -1, True]
    assert fields(dataset, "fwd_length_mean bwd_length_mean gap_mean") == [50, 400, 150_000]
    assert tuple(fields(dataset, "dst_hi dst_lo")) == parse_address("10.0.0.2")
    assert (dataset.has_addresses, dataset.has_times) == (True, False)
    assert (dataset.classes, dataset.kinds) == (["benign", "xss"], [(), (Kind.WEB_ATTACK,)])
    assert (dataset.stages, stages(dataset), dataset.stages_by_rule) == (
        ["benign", "foothold"],
        ["foothold"],
        True,
    )
    assert dataset.table.names == [name for name in TON.split(",")[:-2] if name not in ("src_ip", "dst_ip")]
    assert np.compress(dataset.table.is_nominal, dataset.table.names).tolist() == [
        "proto",
        "service",
        "conn_state",
    ]


def test_zeeks_payload_is_no_more_than_the_packets_held(tmp_path):
    assert fields(read(tmp_path, TON, TON_ROW.replace(",300,", ",3900000000,")), "fwd_bytes") == [
        620 - 6 * 40
    ]


def test_rows_with_times_are_sorted_along_with_their_labels_and_columns(tmp_path):
    dataset = read(
        tmp_path, f"ts,{TON}", f"20,{TON_ROW}", "10,10.0.0.1,7,10.0.0.2,53,udp,dns,0,0,0,S0,1,70,0,0,0,normal"
    )
    assert (dataset.flows["clock"] // SECOND).tolist() == [10, 20]
    assert (dataset.flows["marks"] == TO_THE_SECOND).all()
    assert (classes(dataset), column(dataset, "dst_port")) == (["benign", "xss"], [53, 80])
    assert fields(dataset, "fwd_bytes syn") == [42, 0]
    assert dataset.has_times and "ts" not in dataset.table.names


@pytest.mark.parametrize(
    ("separator", "lead", "headings", "labels"),
    [
        ("\t", "#separator \\x09\n#fields\t", "   label   detailed-label",
         ("   Malicious   C&C-Torii", "   benign   -", "   Malicious   DDoS\n#close\t2020")),
        ("|", "", "|label|detailed-label", ("|Malicious   C&C|Torii", "|Benign|-", "|Malicious   DDoS|")),
    ],
)  # fmt: skip
def test_iot_23_reads_as_a_zeek_log_and_as_its_copy(tmp_path, separator, lead, headings, labels):
    rows = (row.replace(" ", separator) + label for row, label in zip(ZEEK_ROWS, labels, strict=True))
    dataset = read(tmp_path, lead + ZEEK.replace(" ", separator) + headings, *rows)
    assert classes(dataset) == ["benign", "C&C-Torii", "DDoS"]
    assert fields(dataset, "start fwd_bytes duration") == [1_600_000_001_500_000, 48, 0]
    assert fields(dataset, "start syn ack fwd_bytes fwd_gap_mean", 1) == [
        1_600_000_002_000_001,
        3,
        0,
        0,
        1.5e6,
    ]
    assert fields(dataset, "protocol icmp_type src_port fwd_bytes", 2) == [58, 135, 0, 24]
    assert len(dataset.table.names) == 11 and np.isnan(column(dataset, "duration")[0])


def test_a_partition_of_unsw_nb15_gets_its_services_port(tmp_path):
    dataset = read(
        tmp_path,
        "\ufeffid,dur,proto,service,state,spkts,dpkts,sbytes,dbytes,sttl,sinpkt,ct_state_ttl,attack_cat,label",
        "1,0.25,udp,dns,CON,2,2,146,178,31,0.5,0,Normal,0",
        "2,0.000008,unas,-,INT,2,0,200,0,254,0.008,2,Analysis,1",
    )
    assert fields(dataset, "dst_port duration fwd_bytes bwd_bytes fwd_gap_mean") == [
        53,
        250_000,
        90,
        122,
        500,
    ]
    assert fields(dataset, "protocol dst_port duration", 1) == [0, 0, 8]
    assert (dataset.flows["marks"] == NO_ADDRESSES | NO_TIME).all()
    assert not dataset.has_addresses and not dataset.flows["src_lo"].any()
    assert (dataset.table.names[0], dataset.table.names[-1]) == ("dur", "ct_state_ttl")


def test_the_raw_files_of_unsw_nb15_need_no_header(tmp_path):
    def row(ports, start, labels):
        ends = "10.0.0.1,{},10.0.0.2,{}".format(*ports)
        measures = f"tcp,FIN,2,1000,500,31,29,0,0,-,1,1,10,5{',0' * 10}"
        return f"{ends},{measures},{start},{start}{',0' * 9}, {',1' * 7},{labels}"

    dataset = read(
        tmp_path,
        "\ufeff" + row(("0x000b", "0x20205321"), 1421927415, " Fuzzers ,1"),
        row((1390, 80), 1421927414, ",0"),
        row(("-", 80), 1421927416, "Backdoors,1"),
    )
    assert classes(dataset) == ["benign", "Fuzzers", "Backdoor"]
    assert fields(dataset, "src_port fwd_bytes bwd_bytes") == [1390, 600, 300]
    assert dataset.flows["start"][0] // SECOND == 1421927414
    assert fields(dataset, "src_port dst_port", 1) == [11, 0]
    assert column(dataset, "sport")[:2] == [1390, 11]
    assert len(dataset.table.names) == 49 - 6


@pytest.mark.parametrize("end", ["", ","])
def test_nsl_kdd_has_five_families(tmp_path, end):
    starts = ["2,TCP.,ftp_data,SF,900,0", "0,icmp,eco_i,SF,8,0", *["0,tcp,private,REJ,0,0"] * 3]
    names = ["normal", "ipsweep", "neptune", "guess_passwd", "rootkit"]
    dataset = read(
        tmp_path, *(f"{start}{',0' * 35},{name},21{end}" for start, name in zip(starts, names, strict=True))
    )
    assert classes(dataset) == ["benign", "Probe", "DoS", "R2L", "U2R"]
    assert fields(dataset, "duration dst_port fwd_bytes fwd_packets") == [2 * SECOND, 20, 900, 0]
    assert fields(dataset, "protocol icmp_type", 1) == [1, 8]
    assert fields(dataset, "syn bwd_rst", 2) == [1, 1]
    assert dataset.table.values.shape == (5, 41)


def test_the_ten_best_of_bot_iot_have_hexadecimal_ports(tmp_path):
    dataset = read(
        tmp_path,
        "pkSeqID,proto,saddr,sport,daddr,dport,seq,state_number,srate,attack,category,subcategory",
        "7,icmp,10.0.0.1,0x0103,10.0.0.2,0x2600,5,5,0.5,1,Reconnaissance,Service_Scan",
        "8,arp,10.0.0.1,-1,10.0.0.2,-1,6,2,0.5,0,Normal,Normal",
        "9,tcp,10.0.0.1,4000,10.0.0.2,80,7,3,0.5,1,DDoS,TCP",
    )
    assert classes(dataset) == ["Reconnaissance", "benign", "DDoS"]
    assert fields(dataset, "icmp_type icmp_code dst_port") == [3, 1, 0]
    assert fields(dataset, "dst_port syn", 2) == [80, 1]
    assert dataset.table.names == ["proto", "sport", "dport", "seq", "state_number", "srate"]
    assert column(dataset, "sport") == [0x103, -1, 4000]


def test_the_full_files_of_bot_iot_need_no_header(tmp_path):
    row = '1,1526344121.25,"e","tcp","{}","4000","{}","80",3,368,"RST",1526344122,9,0.5,0,0,,,0,0,0,,,,,2,1,308,60,4,2,0,1,"DoS","TCP"'  # noqa: E501
    dataset = read(
        tmp_path, row.format("10.0.0.1", "10.0.0.2"), row.format("0:1:2:a:b:c", "ff:ff:ff:ff:ff:ff")
    )
    assert fields(dataset, "start duration fwd_bytes rst") == [1526344121_250_000, 500_000, 200, 1]
    assert (classes(dataset), dataset.table.values.shape) == (["DoS"], (1, 21))
    assert "Rows that are not IP were left out: 1." in dataset.notes


def test_netflows_wrapped_durations_are_unwrapped(tmp_path):
    dataset = read(
        tmp_path,
        "IPV4_SRC_ADDR,L4_SRC_PORT,IPV4_DST_ADDR,L4_DST_PORT,PROTOCOL,IN_BYTES,IN_PKTS,OUT_BYTES,OUT_PKTS,"
        "CLIENT_TCP_FLAGS,SERVER_TCP_FLAGS,FLOW_DURATION_MILLISECONDS,ICMP_TYPE,Label,Attack,Dataset",
        "10.0.0.1,4000,10.0.0.2,80,6,280,2,40,1,2,20,4293967,0,1,DoS,NF",
        "10.0.0.1,0,10.0.0.2,0,1,84,1,0,0,0,0,12,2048,0,Benign,NF",
    )
    assert fields(dataset, "duration fwd_bytes bwd_bytes syn ack bwd_rst") == [SECOND, 200, 0, 2, 1, 1]
    assert fields(dataset, "duration icmp_type fwd_bytes", 1) == [12_000, 8, 56]
    assert dataset.table.names[-1] == "ICMP_TYPE"


def test_ctu_13_leaves_out_what_nobody_labelled(tmp_path):
    start = "2011/08/15 16:43:28.078942,0.5,tcp,10.0.0.1,1027,   ->,10.0.0.2,25"
    dataset = read(
        tmp_path,
        CTU,
        f"{start},S_RA,0,0,2,134,74,flow=Background-TCP-Attempt",
        f"{start},S_,0,,3,186,186,flow=From-Botnet-V42-TCP-Attempt-SPAM",
        f"{start},S_RA,0,0,2,134,74,flow=To-Normal-V42-UDP-NTP-server",
        f"{start},FSPA_FSPA,0,0,10,2540,570,flow=From-Normal-V42-Grill",
    )
    assert classes(dataset) == ["Botnet", "benign"]
    assert fields(dataset, "start fwd_packets bwd_packets fwd_bytes syn") == [1313426608_078942, 3, 0, 0, 3]
    assert fields(dataset, "fwd_packets bwd_packets fwd_bytes bwd_bytes fin", 1) == [5, 5, 300, 1700, 2]
    assert column(dataset, "TotPkts") == [3, 10]
    assert "Rows without a label were left out: 2." in dataset.notes


def test_classes_have_one_spelling(tmp_path):
    dashes = [f"Web Attack {dash} XSS" for dash in ("\x96", "–", "\ufffd", "ï¿½", "-")]
    dataset = cic(tmp_path, [*dashes, " PortScan ", "portscan", "BENIGN", "Normal", "Bot"])
    assert dataset.classes == ["benign", "Bot", "PortScan", "Web Attack - XSS"]
    assert np.bincount(dataset.labels).tolist() == [2, 1, 2, 5]


def test_attempts_are_benign_and_unknown_rows_are_left_out(tmp_path):
    dataset = cic(
        tmp_path, ["Botnet - Attempted,1", "UNKNOWN,-1", ",-1", "DDoS,-1"], "Label,Attempted Category"
    )
    assert classes(dataset) == ["benign", "DDoS"]
    assert dataset.flows["src_port"].tolist() == column(dataset, "Src Port") == [1000, 1003]
    assert dataset.table.names == list(parts.METER_FIELDS)
    assert [note[-4:] for note in dataset.notes[-2:]] == [": 2.", ": 1."]


def test_a_row_with_neither_id_nor_label_does_not_shift_the_labels(tmp_path):
    rows = [cic_row(1, "").removeprefix("x"), "," * len(CORRECTED), cic_row(3, "Bot"), cic_row(2, "BENIGN")]
    dataset = read(tmp_path, ",".join([*CORRECTED, "Label"]), *rows)
    assert classes(dataset) == ["benign", "Bot"]
    assert dataset.flows["src_port"].tolist() == column(dataset, "Src Port") == [1002, 1003]


def test_a_named_class_is_preferred_to_a_verdict(tmp_path):
    assert classes(cic(tmp_path, ["0", "1", "1.0", "FALSE"])) == ["benign", "attack", "attack", "benign"]
    assert classes(cic(tmp_path, ["0,", "7,DDoS", "1,"], "Label,Attack")) == ["benign", "DDoS", "attack"]


def test_a_column_of_remarks_is_no_feature(tmp_path):
    dataset = cic(tmp_path, ["BENIGN,,3", "DDoS,seen by Kim,4"], "Label,Remark,Hops")
    assert dataset.table.names == [*parts.METER_FIELDS, "Hops"]
    assert "Columns left out because they hold text: Remark." in dataset.notes


@pytest.mark.parametrize("has_header", [True, False])
def test_dapt2020_names_its_stages(tmp_path, has_header):
    labels = [
        "Network Scan,Data Exfiltration",
        "Backdoor,Lateral Movement",
        "SQL Injection,Establish Foothold",
        "Network Scan,Reconnaissance",
        *("Normal,Benign", "BENIGN,BENIGN", "Normal,Normal"),
    ]
    rows = [cic_row(9 - at, label, headings=DAPT) for at, label in enumerate(labels)]
    dataset = read(tmp_path, *[",".join(DAPT)] * has_header, *rows)
    assert stages(dataset) == ["benign"] * 3 + [
        "reconnaissance",
        "foothold",
        "lateral_movement",
        "exfiltration",
    ]
    assert classes(dataset)[2:] == ["benign", "Network Scan", "SQL Injection", "Backdoor", "Network Scan"]
    assert not dataset.stages_by_rule and len(dataset.table.names) == 79


def test_a_folder_is_a_source_for_each_file_with_codes_that_agree(tmp_path):
    for at, service in enumerate(["ssl", "dns", "http", "dns", "-", "ssl"]):
        write(
            tmp_path, f"{TON},extra{at % 2}", f"{TON_ROW},1".replace("http", service), name=f"{at}/flows.csv"
        )
    write(tmp_path, "No.,Name,Description", name="features.csv")
    dataset = read_dataset([tmp_path], with_table=True)
    assert [(each.source, each.fold) for each in dataset.sources] == [
        (f"{n}/flows.csv", n % 5) for n in range(6)
    ]
    assert all(each.is_tested and not each.kinds for each in dataset.sources)
    assert (dataset.source.tolist(), column(dataset, "service")) == (list(range(6)), [3, 1, 2, 1, 0, 3])
    assert "features.csv" in dataset.notes[0] and "extra0, extra1" in dataset.notes[-1]


def test_different_data_sets_share_flows_but_no_table(tmp_path):
    paths = [
        write(tmp_path, TON, TON_ROW),
        write(tmp_path, ",".join([*CORRECTED, "Label"]), cic_row(1, "Bot"), name="b.csv"),
    ]
    dataset = read_dataset(paths, with_table=False)
    assert (classes(dataset), dataset.table, dataset.has_times) == (["xss", "Bot"], None, False)
    assert any("sets or meters apart" in note for note in dataset.notes)
    with pytest.raises(InputError, match="different data sets"):
        read_dataset(paths, with_table=True)


def test_parquet_and_compressed_copies_read_alike(tmp_path):
    plain = read(tmp_path, TON, TON_ROW)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress((tmp_path / "flows.csv").read_bytes()))
    cells = [[int(cell) if cell.isdigit() else cell] for cell in TON_ROW.split(",")]
    parquet.write_table(pa.table(cells, names=TON.split(",")), tmp_path / "a.parquet")
    for name in ("a.csv.gz", "a.parquet"):
        copy = read_dataset([tmp_path / name], with_table=True)
        assert (copy.flows == plain.flows).all() and (copy.table.values == plain.table.values).all()


def test_a_captures_attack_is_what_its_attackers_began(demo_file):
    flows = flows_in(demo_file)
    rows = to_rows(flows)
    attacker = Counter(rows["src_lo"].tolist()).most_common(1)[0][0]
    address = ".".join(map(str, attacker.to_bytes(8)[4:]))
    header = "file,group,kind,attacker_ips,victim_ips"
    manifest = write(
        demo_file.parent, header, f"demo.pcap,attack,port_scan;flood,{address},*", name="manifest.csv"
    )
    for path in (manifest, manifest.parent):
        dataset = read_dataset([path], with_table=True)
        assert dataset.classes == ["benign", "port_scan"]
        assert (dataset.flows == flows).all() and (dataset.labels == (rows["src_lo"] == attacker)).all()
        assert column(dataset, "Total Fwd Packet") == flows["fwd_packets"].tolist()
    write(demo_file.parent, header, "demo.pcap,attack,flood,192.0.2.99,*", name="manifest.csv")
    assert read_dataset([manifest], False).notes == [
        "demo.pcap: it has no flow from its attackers to its victims."
    ]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["a,b", "1,2"], "no header.*CICFlowMeter, UNSW-NB15"),
        ([], "is empty"),
        ([TON], "has no rows"),
        ([TON.replace("dst_pkts", "other"), TON_ROW], "looks like ToN-IoT, but lacks 'dst_pkts'"),
        ([TON.replace("label,type", "a,b"), TON_ROW], "no column of labels, such as 'type'"),
        ([TON, TON_ROW, TON_ROW.replace("1.5", "-1")], "row 3: 'duration' is '-1', not from 0"),
        ([TON, TON_ROW.replace("10.0.0.2", "server")], "row 2: 'dst_ip' is 'server', not an IP"),
        ([TON, TON_ROW.replace("2000", "2.001")], "'dst_bytes' is '2.001', not a whole number"),
        ([TON, TON_ROW.replace("1,xss", "7,")], "'label' is '7', a number"),
        ([TON, TON_ROW.replace("xss", "7")], "'type' is '7', a number"),
        ([f"ts,{TON}", f",{TON_ROW}"], "'ts' is empty, not a time"),
        ([",".join(CORRECTED), cic_row(1)], "no column of labels, such as 'Label'"),
        ([",".join([*CORRECTED, "Label"]), cic_row(1, "NeedManualLabel")], "none of its rows"),
        ([",".join([*CORRECTED, "Label,Stage"]), cic_row(1, "Bot,Late")], "'Stage' is 'Late', not a known"),
    ],
)
def test_an_error_names_the_file_and_the_cause(tmp_path, lines, cause):
    with pytest.raises(InputError, match=f"flows.csv.*{cause}"):
        read(tmp_path, *lines)


def test_paths_that_give_no_data_set_are_refused(tmp_path, monkeypatch):
    for paths, cause in (
        ([], "nothing to train"),
        ([tmp_path], "nothing to train"),
        ([tmp_path / "x"], "No such"),
    ):
        with pytest.raises(InputError, match=cause):
            read_dataset(paths, False)
    path = write(tmp_path, TON, TON_ROW, TON_ROW)
    with pytest.raises(InputError, match="given twice"):
        read_dataset([path, tmp_path], False)
    monkeypatch.setattr(parts, "MAX_FLOWS", 1)
    with pytest.raises(LimitError, match="limited to 1 flows"):
        read_dataset([path], False)


@given(
    st.lists(
        st.tuples(st.integers(0, 9), st.sampled_from(["normal", "dos", "xss", "unknown", None])), max_size=60
    ),
    st.integers(80, 2000),
)
def test_flows_labels_and_columns_stay_together(rows, block_bytes):
    rows = [(5, "dos"), *rows]
    lines = [
        f"{time}.5,10.0.0.1,{at},10.0.0.2,80,tcp,-,0,0,0,S0,1,40,0,0,,{name}" if name else f"ts,{TON}"
        for at, (time, name) in enumerate(rows)
    ]
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(table_file, "BLOCK_BYTES", block_bytes)
        patch.setattr(table_file, "HEAD_BYTES", 256)
        dataset = read(Path(folder), f"ts,{TON}", *lines)
    kept = sorted((time, at, name) for at, (time, name) in enumerate(rows) if name not in (None, "unknown"))
    assert dataset.flows["src_port"].tolist() == column(dataset, "src_port") == [at for _, at, _ in kept]
    assert classes(dataset) == [name.replace("normal", "benign") for *_, name in kept]


def test_every_real_file_reads(data):
    paths = [*(data / "flow-csv").iterdir(), *data.glob("flows/*/*.parquet")]
    assert len(paths) > 50
    for path in paths:
        dataset = read_dataset([path], with_table=True)
        assert len(dataset) == len(dataset.flows) == len(dataset.table.values) > 0, path
        assert all(name.isascii() and name == name.strip() for name in dataset.classes), path
        assert (np.diff(dataset.flows["clock"]) >= 0).all(), path
        assert not any("hold text" in note for note in dataset.notes), path


@pytest.mark.parametrize(
    ("name", "columns", "counts"),
    [
        ("flows/nsl-kdd/KDDTest+.parquet", 41, {"benign": 9711, "DoS": 7458, "Probe": 2421, "U2R": 200}),
        ("flows/ton-iot", 40, {"benign": 50_000, "mitm": 1043}),
        ("flows/unsw-nb15/UNSW_NB15_82332_partition.parquet", 42, {"benign": 37_000, "Worms": 44}),
        ("flows/iot-23", 16, {"benign": 15_652, "C&C": 14_942, "C&C-Torii": 30}),
        ("flows/dapt2020", 79, {"benign": 10_744, "Command Injection": 12, "Network Scan": 9}),
        ("flows/cic/ids2017-cns2022_ip_tuesday-sample.parquet", 84, {"benign": 3990, "FTP-Patator": 10}),
        ("flows/cic/ids2017-orig_noip_thursday-web.parquet", 78, {"Web Attack - XSS": 652}),
        ("flows/cic/ids2018-orig_noip_per-class.parquet", 78, {"benign": 20, "Bot": 5000}),
        ("flow-csv/ddos2019-syn.csv", 80, {"Syn": 100}),
        ("flow-csv/DERIVED-ids2017-xss-0x96.csv", 80, {"Web Attack - XSS": 60}),
        ("flow-csv/iot-23_44-1_pipe-separated.csv", 16, {"C&C": 13, "C&C-FileDownload": 11}),
    ],
)
def test_real_sets_have_their_known_classes_and_columns(data, name, columns, counts):
    dataset = read_dataset([data / name], with_table=True)
    assert counts.items() <= Counter(classes(dataset)).items()
    assert len(dataset.table.names) == columns


def test_words_that_differ_in_letter_case_are_one_value(tmp_path):
    dataset = read(tmp_path, TON, *(TON_ROW.replace("tcp", word) for word in ("tcp", "udp", "TCP")))
    assert column(dataset, "proto") == [0, 1, 0]


def test_a_source_is_the_same_however_its_accents_and_spaces_were_typed(tmp_path):
    for name in "ab":
        (tmp_path / name).touch()
    rows = ("a,benign,caf\u00e9 one,0", "b,benign,Cafe\u0301\u00a0one,1")
    with pytest.raises(InputError, match="is in two folds"):
        read_dataset([write(tmp_path, "file,group,source,fold", *rows)], with_table=False)
