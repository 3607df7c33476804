"""Findings and open cases as parcels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.features import ROW
from flowsight.models.kinds import KINDS
from flowsight.models.views import View
from flowsight.service.incidents.cases import Case
from flowsight.service.incidents.findings import Detector, Finding, Subject
from flowsight.service.incidents.tally import Spread, Tally
from flowsight.service.parcels import Format


def _findings_from_1(header: list[Any]) -> list[Any]:
    """Version 1 had the network alone, and sent only what reached the threshold."""
    return [[*finding, Detector.NETWORK, 0, None] for finding in header]


def _case_from_1(header: list[Any]) -> list[Any]:
    subject, confidence, model, windows, tallies = header
    network = Detector.NETWORK
    windows, tallies = (
        [[network, *each] for each in windows],
        [each | {"detector": network} for each in tallies],
    )
    return [subject, [[network, confidence]], [network], model, windows, tallies]


# Version 3 added summaries, whose detector an earlier release would not know.
FINDINGS = Format(b"FIND", 3, {"rows": ROW}, {1: _findings_from_1, 2: list})
CASE = Format(b"CASE", 2, {"samples": ROW, "hashes": np.uint64}, {1: _case_from_1})

_NUMBERS = [field.name for field in fields(Tally) if field.type is int]
_SPREADS = [field.name for field in fields(Tally) if field.type is Spread]


def _joined(arrays: Sequence[Array], layout: Any) -> Array:
    return np.frombuffer(b"".join(array.tobytes() for array in arrays), layout)


class _Taker:
    """Hands out consecutive parts of an array."""

    def __init__(self, array: Array) -> None:
        self._rest = array

    def __call__(self, count: int) -> Array:
        if not 0 < count <= len(self._rest):
            raise ValueError("an array is shorter than its header says")
        part, self._rest = self._rest[:count], self._rest[count:]
        return part


def _pack_subject(subject: Subject) -> list[Any]:
    return [subject.kind.label, subject.attacker, subject.victim]


def _subject(packed: list[Any]) -> Subject:
    kind, attacker, victim = packed
    return Subject(KINDS[kind], attacker and (attacker[0], attacker[1]), victim and (victim[0], victim[1]))


def pack_findings(findings: Sequence[Finding]) -> bytes:
    header = [
        [
            _pack_subject(each.subject),
            each.confidence,
            each.view,
            each.window,
            len(each.rows),
            each.fresh,
            each.model,
            each.detector,
            each.threshold,
            None if each.embedding is None else each.embedding.tolist(),
        ]
        for each in findings
    ]
    return FINDINGS.pack(header, {"rows": _joined([each.rows for each in findings], ROW)})


def unpack_findings(parcel: bytes) -> list[Finding]:
    with FINDINGS.unpack(parcel) as (header, arrays):
        take = _Taker(arrays["rows"])
        return [
            Finding(
                _subject(subject),
                float(confidence),
                View(view),
                tuple(window),
                take(rows),
                int(fresh),
                str(model),
                Detector(detector),
                float(threshold),
                embedding and np.array(embedding, np.float32),
            )
            for subject, confidence, view, window, rows, fresh, model, detector, threshold, embedding in header
        ]


def pack_case(case: Case) -> bytes:
    tallies, hashes = [], []
    for (detector, view), tally in case.tallies.items():
        spreads: dict[str, Spread] = {name: getattr(tally, name) for name in _SPREADS}
        hashes += [spread.hashes for spread in spreads.values()]
        tallies.append(
            {name: getattr(tally, name) for name in _NUMBERS}
            | {name: [list(spread.commonest.items()), len(spread.hashes)] for name, spread in spreads.items()}
            | {
                "detector": detector,
                "view": view,
                "replies": tally.replies.tolist(),
                "starts": tally.starts.tolist(),
                "sample": len(tally.sample),
            }
        )
    verdicts = list(case.confidences.items()), sorted(case.standing)
    header = [_pack_subject(case.subject), *verdicts, case.model, sorted(case.windows), tallies]
    return CASE.pack(
        header,
        {
            "samples": _joined([each.sample for each in case.tallies.values()], ROW),
            "hashes": _joined(hashes, np.uint64),
        },
    )


def unpack_case(parcel: bytes) -> Case:
    with CASE.unpack(parcel) as ((subject, confidences, standing, model, windows, tallies), arrays):
        verdicts = {Detector(each): value for each, value in confidences}, set(map(Detector, standing))
        case = Case(_subject(subject), model, *verdicts, windows=set(map(tuple, windows)))
        samples, hashes = _Taker(arrays["samples"]), _Taker(arrays["hashes"])
        for saved in tallies:
            values: dict[str, Any] = {name: saved[name] for name in _NUMBERS} | {
                name: np.array(saved[name], np.int64) for name in ("replies", "starts")
            }
            for name in _SPREADS:
                commonest, count = saved[name]
                values[name] = Spread(
                    Counter({(value[0], value[1]): flows for value, flows in commonest}), hashes(count)
                )
            case.tallies[Detector(saved["detector"]), View(saved["view"])] = Tally(
                **values, sample=samples(saved["sample"])
            )
        return case
