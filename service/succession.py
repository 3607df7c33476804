"""Puts a fine-tuned checkpoint in its parent's place, and the parent back. It needs no PyTorch."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from flowsight.capture.errors import FlowsightError, ModelError
from flowsight.capture.files import replacing
from flowsight.capture.jit import Array
from flowsight.models.checkpoint import (
    CALIBRATION,
    MANIFEST,
    PREVIOUS,
    REFERENCE,
    SHIPPED,
    WEIGHTS,
    Checkpoint,
    Manifest,
    read_checkpoint,
    read_manifest,
)
from flowsight.models.parts import NETWORK, PARTS
from flowsight.service.normal.calibrated import open_calibration

ANCESTORS = "tuned_from"  # in the provenance: their hashes, oldest first
NOBODY = "0.0.0.0"  # the host of a taught shape, which excuses any host
_SHAPE_OF = "detector = 'novelty' AND peer GLOB :old || '/*'"


def ancestors(manifest: Manifest) -> list[str]:
    return manifest.provenance.get(ANCESTORS, [])


def original(folder: Path) -> Path | None:
    """The checkpoint that the first round of fine-tuning began with, if the folder keeps it."""
    kept = (folder / PREVIOUS / each for each in ancestors(read_manifest(folder)[0]))
    return next((each for each in kept if each.is_dir()), None)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Nothing is replaced until all is written. The manifest goes last, since it seals the rest."""
    with contextlib.ExitStack() as stack:
        for name in sorted(files, key=lambda name: name != MANIFEST):
            draft = stack.enter_context(replacing(folder / name))
            if name == CALIBRATION and not (folder / name).exists():
                draft.chmod(0o600)  # it says who talks to whom
            draft.write_bytes(files[name])


def _sealed(checkpoint: Checkpoint, within: str = "") -> dict[str, bytes]:
    return {
        within + name: content for name, content in (checkpoint.files | {MANIFEST: checkpoint.seal}).items()
    }


def _set_aside(checkpoint: Checkpoint) -> dict[str, bytes]:
    return _sealed(checkpoint, f"{PREVIOUS}/{checkpoint.hash}/")


def whole(folder: Path) -> dict[str, bytes]:
    """What a copy of the checkpoint needs, but for its calibration."""
    paths = [folder / part / name for part in PARTS for name in (MANIFEST, WEIGHTS, NETWORK)]
    paths += [folder / REFERENCE, *folder.glob(f"{PREVIOUS}/*/*")]
    beside = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.is_file()}
    return beside | _sealed(read_checkpoint(folder))


def require_room(output: Path, parent: str) -> None:
    if output.resolve() == SHIPPED.resolve():
        raise FlowsightError(f"will not write {output}: it holds the shipped checkpoint")
    if (output / MANIFEST).exists() and read_manifest(output)[1] != parent:
        raise FlowsightError(f"will not write {output}: it holds another checkpoint than {parent}")


def handed_on(calibration: bytes | None, old: str, new: str, taught: Array | None = None) -> bytes | None:
    """Novelty's shapes pass to the new network, whose embeddings are held close to the old one's.

    The ``taught`` embeddings join them, or a false alarm would come back as an anomaly. Without any, this is a
    roll-back, and those that the old network was taught go.
    """
    if calibration is None:
        return None
    database = open_calibration(calibration)
    if not database.query(f"SELECT 1 FROM habits WHERE {_SHAPE_OF}", old=old):
        return calibration  # with the taught shapes alone, all else would be novel
    database.query(
        f"UPDATE OR REPLACE habits SET peer = :new || substr(peer, instr(peer, '/')) WHERE {_SHAPE_OF}",
        old=old,
        new=new,
    )
    if taught is None:
        database.query("DELETE FROM habits WHERE host = ? AND service GLOB ?", NOBODY, f"taught to {old} *")
    for number, shape in enumerate(() if taught is None else taught):
        database.query(
            "REPLACE INTO habits (host, detector, kind, peer, service, inside, peak, embedding, born, seen, vouched)"
            " VALUES (?, 'novelty', 'anomaly', ?, ?, 0, 0, ?, 0, 0, 1)",
            NOBODY,
            f"{new}/{shape.argmax()}",
            f"taught to {new} {number}",
            shape.astype("<f4").tobytes(),
        )
    return database.content()


def _calibration(folder: Path, old: str, new: str, taught: Array | None = None) -> dict[str, bytes]:
    path = folder / CALIBRATION
    content = handed_on(path.read_bytes() if path.exists() else None, old, new, taught)
    return {} if content is None else {CALIBRATION: content}


def succeed(source: Path, parent: str, child: Checkpoint, taught: Array, output: Path) -> None:
    """``output`` is ``source`` itself, or becomes a copy of it. What it already holds beside the network stays."""
    require_room(output, parent)
    if (checkpoint := read_checkpoint(source)).hash != parent:
        raise FlowsightError(f"{source} changed meanwhile, so nothing was written")
    missing = {name: content for name, content in whole(source).items() if not (output / name).exists()}
    calibration = _calibration(
        output if (output / CALIBRATION).exists() else source, parent, child.hash, taught
    )
    write_files(output, _set_aside(checkpoint))  # first, so that a roll-back can mend what is cut short below
    write_files(output, missing | calibration | _sealed(child))


def roll_back(folder: Path) -> tuple[str, str]:
    """The hashes of the checkpoint that goes, which is kept too, and of the one that returns."""
    manifest, present = read_manifest(folder)
    try:
        files, wanted = _set_aside(read_checkpoint(folder)), ancestors(manifest)[-1:]
    except ModelError:  # a change was cut short, or a file is damaged
        files, wanted = {}, [present] if (folder / PREVIOUS / present).is_dir() else ancestors(manifest)[-1:]
    if not wanted:
        raise FlowsightError(f"nothing to roll back: {folder} holds {present}, which is not fine-tuned")
    parent = read_checkpoint(folder / PREVIOUS / wanted[0])
    write_files(folder, files)
    write_files(
        folder,
        _sealed(parent) | ({} if parent.hash == present else _calibration(folder, present, parent.hash)),
    )
    return present, parent.hash
