"""The small networks beside MC-GCN. Each is a folder within a checkpoint, and outside its hash."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from flowsight.capture.errors import ModelError
from flowsight.capture.jit import Array
from flowsight.models.checkpoint import MANIFEST, SHIPPED, WEIGHTS, read_sealed, reading, write_sealed
from flowsight.models.features import FEATURE_VERSION
from flowsight.models.sessions import open_session

PART_VERSION = 1
NETWORK = "network.onnx"
PARTS = FLOWS, HOSTS, STAGE, POSTURE = "flows", "hosts", "stage", "posture"


@dataclass(frozen=True)
class PartManifest:
    classes: list[str]
    features: list[str]
    provenance: dict[str, Any]
    threshold: float = 0.5  # for a part that says yes or no
    beats_the_rule: bool = True  # on held-out data; if not, the plain rule is the default
    sha256: dict[str, str] = field(default_factory=dict)
    feature_version: int = FEATURE_VERSION
    format_version: int = PART_VERSION

    def write(self, folder: Path) -> None:
        """Call it last: it seals the other files."""
        write_sealed(folder, (WEIGHTS, NETWORK), asdict(self))


@dataclass(frozen=True)
class Part:
    name: str
    manifest: PartManifest
    files: Mapping[str, bytes] = field(repr=False)

    @cached_property
    def _session(self) -> Any:
        return open_session(self.files[NETWORK])

    def require(self, features: list[str]) -> None:
        if self.manifest.features != features:
            raise ModelError(
                f"the {self.name} network was trained on other features than this release computes"
            )

    def logits(self, **inputs: Array) -> Array:
        return self._session.run(["logits"], inputs)[0]


def read_part(folder: Path) -> Part:
    with reading(folder):
        fields = json.loads((folder / MANIFEST).read_bytes())
        if (fields["format_version"], fields["feature_version"]) != (PART_VERSION, FEATURE_VERSION):
            raise ValueError("its format or features are those of a later release")
        manifest = PartManifest(**fields)
        return Part(folder.name, manifest, read_sealed(folder, (WEIGHTS, NETWORK), manifest.sha256))


def read_parts(checkpoint: Path) -> dict[str, Part]:
    """A checkpoint that lacks a part gets the shipped one."""
    folders = {
        name: home / name for home in (SHIPPED, checkpoint) for name in PARTS if (home / name).is_dir()
    }
    return {name: read_part(folder) for name, folder in folders.items()}
