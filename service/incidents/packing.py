"""Findings and open cases as parcels."""

import base64
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.features import FEATURES, ROW
from flowsight.models.kinds import KINDS
from flowsight.models.views import View
from flowsight.models.windows import FRAME_ROWS
from flowsight.service.incidents.cases import Case
from flowsight.service.incidents.exhibits import Exhibit
from flowsight.service.incidents.findings import Detector, Finding, Subject
from flowsight.service.incidents.tally import Spread, Tally
from flowsight.service.parcels import Format


def _findings_from_1(header: list[Any]) -> list[Any]:
    """Version 1 had the network alone, and sent only what reached the threshold."""
    return _findings_from_3([[*finding, Detector.NETWORK, 0, None] for finding in header])


def _findings_from_3(header: list[Any]) -> list[Any]:
    """Up to version 3 they had no frames."""
    return [[*finding, None] for finding in header]


def _case_from_2(header: list[Any]) -> list[Any]:
    """Version 2 kept no frames, and of its flows' times only the first and the last."""
    *start, tallies = header
    return [
        *start,
        [each | {"spells": [[each["first"], each["last"], each["flows"]]]} for each in tallies],
        [],
    ]


def _case_from_1(header: list[Any]) -> list[Any]:
    subject, confidence, model, windows, tallies = header
    network = Detector.NETWORK
    windows, tallies = (
        [[network, *each] for each in windows],
        [each | {"detector": network} for each in tallies],
    )
    return _case_from_2([subject, [[network, confidence]], [network], model, windows, tallies])


# Version 3 added summaries, whose detector an earlier release would not know.
FINDINGS = Format(b"FIND", 4, {"rows": ROW}, {1: _findings_from_1, 2: _findings_from_3, 3: _findings_from_3})
CASE = Format(b"CASE", 3, {"samples": ROW, "hashes": np.uint64}, {1: _case_from_1, 2: _case_from_2})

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


def pack_exhibit(exhibit: Exhibit) -> list[Any]:
    pixels, members = (
        base64.b64encode(each.tobytes()).decode() for each in (exhibit.pixels, exhibit.members)
    )
    return [pixels, exhibit.open_kinds, members, exhibit.confidence, exhibit.start]


def unpack_exhibit(packed: list[Any]) -> Exhibit:
    pixels, open_kinds, members, confidence, start = packed
    return Exhibit(
        np.frombuffer(base64.b64decode(pixels), np.uint8).reshape(FRAME_ROWS, len(FEATURES)),
        int(open_kinds),
        np.frombuffer(base64.b64decode(members), np.uint8).reshape(FRAME_ROWS) > 0,
        float(confidence),
        int(start),
    )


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
            each.exhibit and pack_exhibit(each.exhibit),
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
                exhibit and unpack_exhibit(exhibit),
            )
            for subject, confidence, view, window, rows, fresh, model, detector, threshold, embedding, exhibit in header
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
                "spells": tally.spells,
            }
        )
    verdicts = list(case.confidences.items()), sorted(case.standing)
    header = [
        _pack_subject(case.subject),
        *verdicts,
        case.model,
        sorted(case.windows),
        tallies,
        list(map(pack_exhibit, case.exhibits)),
    ]
    return CASE.pack(
        header,
        {
            "samples": _joined([each.sample for each in case.tallies.values()], ROW),
            "hashes": _joined(hashes, np.uint64),
        },
    )


def unpack_case(parcel: bytes) -> Case:
    with CASE.unpack(parcel) as ((subject, confidences, standing, model, windows, tallies, exhibits), arrays):
        verdicts = {Detector(each): value for each, value in confidences}, set(map(Detector, standing))
        case = Case(_subject(subject), model, *verdicts, windows=set(map(tuple, windows)))
        case.exhibits = list(map(unpack_exhibit, exhibits))
        samples, hashes = _Taker(arrays["samples"]), _Taker(arrays["hashes"])
        for saved in tallies:
            values: dict[str, Any] = {name: saved[name] for name in _NUMBERS} | {
                name: np.array(saved[name], np.int64) for name in ("replies", "starts")
            }
            for name in _SPREADS:
                commonest, count = saved[name]
                values[name] = Spread(
                    np.array([(*value, flows) for value, flows in commonest], np.int64).reshape(
                        len(commonest), 3
                    ),
                    hashes(count),
                )
            case.tallies[Detector(saved["detector"]), View(saved["view"])] = Tally(
                **values, sample=samples(saved["sample"]), spells=list(map(tuple, saved["spells"]))
            )
        return case
