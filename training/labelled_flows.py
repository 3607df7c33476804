"""Attacks from files of labelled flows, as runs that can be laid over other traffic.

Published samples are thinned class by class, so the spacing of their flows gives the label away.
Benign flows, thinned the most, are therefore never used, and an attack's spacing is drawn afresh.
"""

import re
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from flowsight.capture.addresses import Address
from flowsight.capture.flow_reader import FlowFile
from flowsight.capture.jit import Array
from flowsight.models.kinds import Kind

MIN_RUN = 10  # flows; the smallest class of CIC-IDS2017 that is kept has 13
MAX_EXCERPT = 1500
# Samples keep as few as one in 21 of the flows of these kinds.
THINNED_KINDS = frozenset({Kind.PORT_SCAN, Kind.HOST_SWEEP, Kind.FLOOD})

BENIGN_LABEL = "benign|normal|0+|false"  # in lower case and without punctuation, so 0.0 is 00
# The classes of the published sets. The best-fitting kind comes first. Single exploits (Heartbleed,
# Shellcode, U2R) and mixtures (Infiltration, R2L, Analysis) are no kind's behaviour, so they are anomalies.
_CLASSES = {
    "infiltration(nmap)?portscan|reconnaissance|probe|scanning|networkscan": (
        Kind.PORT_SCAN,
        Kind.HOST_SWEEP,
    ),
    "partofahorizontalportscan(attack)?|okiru(attack)?": (Kind.HOST_SWEEP, Kind.PORT_SCAN),
    "dos(attacks)?(hulk|goldeneye)|dos": (Kind.FLOOD, Kind.SLOW_DOS),  # these also hold connections open
    "dos(attacks)?(slowloris|slowhttptest)": (Kind.SLOW_DOS, Kind.FLOOD),
    "(web)?ddos.*|drdos.*|syn|udp(lag)?|tftp|portmap|ldap|mssql|netbios": (Kind.FLOOD,),
    "(ftp|ssh)(patator|bruteforce)|password": (Kind.PASSWORD_GUESSING,),
    "webattackbruteforce|bruteforceweb|accountbruteforce": (Kind.PASSWORD_GUESSING, Kind.WEB_ATTACK),
    "(webattack|bruteforce)?(xss|sql(injection)?)": (Kind.WEB_ATTACK,),
    "(command)?injection|csrf|directorybruteforce|webvulnerabilityscan": (Kind.WEB_ATTACK,),
    "establishfoothold": (Kind.WEB_ATTACK, Kind.PASSWORD_GUESSING),
    "bot(net)?(ares)?|backdoors?|torii": (Kind.COMMAND_AND_CONTROL,),
    "cc((heartbeat|filedownload|mirai|torii|partof).*)?": (Kind.COMMAND_AND_CONTROL,),
    "theft|dataexfiltration": (Kind.EXFILTRATION,),
}
_OWN_NAMES = {kind.label.replace("_", ""): (kind,) for kind in Kind}


class Run(NamedTuple):
    label: str
    kinds: tuple[Kind, ...]  # any of them is right
    attacker: Address
    victims: tuple[Address, ...]
    flows: Array


def kinds_of_label(label: str) -> tuple[Kind, ...]:
    """The kinds that count as right: none for benign or blank, and ANOMALY for an unknown attack."""
    name = re.sub(r"[\W_]", "", label.lower()).removesuffix("attempted")
    if not name or re.fullmatch(BENIGN_LABEL, name):
        return ()
    known = (kinds for pattern, kinds in _CLASSES.items() if re.fullmatch(pattern, name))
    return next(known, _OWN_NAMES.get(name, (Kind.ANOMALY,)))


def _ends(flows: Array, end: str) -> Array:
    return np.column_stack([flows[f"{end}_hi"], flows[f"{end}_lo"]])


def training_runs(file: FlowFile) -> list[Run]:
    """Each source's flows of each attack class, in time order. Classes of no known kind are left out."""
    if file.labels is None:
        return []
    runs = []
    for label in np.unique(file.labels).tolist():
        kinds = kinds_of_label(label)
        if kinds in ((), (Kind.ANOMALY,)):
            continue
        flows = file.flows[file.labels == label]
        sources, source, counts = np.unique(
            _ends(flows, "src"), axis=0, return_inverse=True, return_counts=True
        )
        for at in np.flatnonzero(counts >= MIN_RUN):
            own = flows[source.ravel() == at]
            victims = tuple((hi, lo) for hi, lo in np.unique(_ends(own, "dst"), axis=0).tolist())
            runs.append(Run(label, kinds, (int(sources[at, 0]), int(sources[at, 1])), victims, own))
    return runs


def respace(flows: Array, random: Generator, thinned: bool = False) -> Array:
    """A copy of some consecutive flows, with the gaps between their starts scaled by one random factor.

    Set ``thinned`` for THINNED_KINDS, whose true pace was faster. The first flow keeps its start.
    """
    first = random.integers(max(len(flows) - MAX_EXCERPT, 0) + 1)
    excerpt = flows[first : first + MAX_EXCERPT].copy()
    factor = np.exp(random.uniform(*np.log((1 / 20, 1) if thinned else (1 / 2, 2))))
    origin = excerpt["start"][:1]
    excerpt["clock"] = excerpt["start"] = origin + np.rint((excerpt["start"] - origin) * factor).astype(
        np.int64
    )
    return excerpt[np.argsort(excerpt["clock"], kind="stable")]
