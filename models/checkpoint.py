"""A checkpoint is a folder of weights, two ONNX graphs and a manifest. Nothing in it is pickled."""

import contextlib
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from flowsight.capture.errors import ModelError
from flowsight.models.features import FEATURE_VERSION, FEATURES
from flowsight.models.kinds import KINDS

FORMAT_VERSION = 2  # 1 lacks the weights of the encoder's profile
SHIPPED = Path(__file__).parent / "checkpoints" / "detector"
MANIFEST, WEIGHTS, ENCODER, CLASSIFIER = (
    "manifest.json",
    "weights.safetensors",
    "encode.onnx",
    "classify.onnx",
)
CALIBRATION = "normal.sqlite"  # optional, and outside the hash: the network is the same with or without it
REFERENCE = "reference.json"  # likewise: histograms of the training traffic, for drift
PREVIOUS = "previous"  # a folder of the checkpoints that this one replaced, by hash
NORMAL = "normal"


@dataclass(frozen=True)
class Manifest:
    classes: list[str]  # NORMAL, then kinds
    threshold: float  # the attack probability from which a frame is a finding
    embedding_width: int
    scaler: dict[str, list[float]]  # for the record: the encoder holds its own copy
    provenance: dict[str, Any]
    sha256: dict[str, str] = field(default_factory=dict)  # of each other file
    features: list[str] = field(default_factory=lambda: list(FEATURES))
    feature_version: int = FEATURE_VERSION
    format_version: int = FORMAT_VERSION

    def write(self, folder: Path) -> None:
        """Call it last: it seals the other files."""
        write_sealed(folder, (WEIGHTS, ENCODER, CLASSIFIER), asdict(self))


@dataclass(frozen=True)
class Checkpoint:
    manifest: Manifest
    seal: bytes  # the manifest as it is stored
    files: dict[str, bytes]
    calibration: bytes | None = None
    reference: bytes | None = None

    @property
    def hash(self) -> str:
        return _hash(self.seal)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _hash(manifest: bytes) -> str:
    """Of the manifest, and so of everything."""
    return digest(manifest)[:16]


def _parse_manifest(content: bytes) -> Manifest:
    fields = json.loads(content)
    if "not_servable" in fields:
        raise ValueError(fields["not_servable"])
    if fields["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"its format version is {fields['format_version']}, and this release reads up to {FORMAT_VERSION}"
        )
    manifest = Manifest(**fields)
    if (manifest.feature_version, manifest.features) != (FEATURE_VERSION, list(FEATURES)):
        raise ValueError("it was trained on other features than this release computes")
    if (
        manifest.classes[:1] != [NORMAL]
        or not manifest.classes[1:]
        or not set(manifest.classes[1:]) <= set(KINDS)
    ):
        raise ValueError(f"its classes are not {NORMAL!r} followed by known kinds")
    if type(manifest.embedding_width) is not int or np.array(manifest.scaler["mean"], float).shape != (
        len(FEATURES),
    ):
        raise ValueError("its embedding width or its scaler is damaged")
    if not 0 < manifest.threshold <= 1:
        raise ValueError("its threshold is not a probability")
    return manifest


def write_sealed(folder: Path, names: Iterable[str], manifest: dict[str, Any]) -> None:
    """Writes the manifest, with the checksums of those files."""
    digests = {name: digest((folder / name).read_bytes()) for name in names}
    (folder / MANIFEST).write_text(json.dumps(manifest | {"sha256": digests}, indent=1) + "\n")


def read_sealed(folder: Path, names: Iterable[str], digests: Mapping[str, str]) -> dict[str, bytes]:
    files = {name: (folder / name).read_bytes() for name in names}
    for name, data in files.items():
        if digest(data) != digests[name]:
            raise ValueError(f"{name} does not match its checksum")
    return files


@contextlib.contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Turns whatever the block finds wrong with the folder into a ModelError."""
    try:
        yield
    except OSError as error:
        raise ModelError(f"{folder} is not a checkpoint: {error.filename}: {error.strerror}") from error
    except (json.JSONDecodeError, KeyError, OverflowError, RecursionError, TypeError) as error:
        raise ModelError(f"{folder} is not a checkpoint: its {MANIFEST} is damaged ({error})") from error
    except ValueError as error:
        raise ModelError(f"cannot use the checkpoint {folder}: {error}") from error


def read_manifest(folder: Path) -> tuple[Manifest, str]:
    """With the checkpoint's hash. The other files may be in any state."""
    with reading(folder):
        content = (folder / MANIFEST).read_bytes()
        return _parse_manifest(content), _hash(content)


def read_checkpoint(folder: Path) -> Checkpoint:
    with reading(folder):
        content = (folder / MANIFEST).read_bytes()
        manifest = _parse_manifest(content)
        files = read_sealed(folder, (WEIGHTS, ENCODER, CLASSIFIER), manifest.sha256)
        calibration, reference = (
            (folder / name).read_bytes() if (folder / name).exists() else None
            for name in (CALIBRATION, REFERENCE)
        )
    return Checkpoint(manifest, content, files, calibration, reference)
