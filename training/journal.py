"""What a run has finished, on disk, so that the same command goes on from there after a kill."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from flowsight.capture.files import replacing
from flowsight.capture.jit import Array
from flowsight.models.checkpoint import MANIFEST


def _short(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]


class Journal:
    """Entries count only for the same ``choices`` and unchanged ``files``."""

    def __init__(self, output: Path, choices: object, files: Iterable[Path]) -> None:
        stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        self._folder = output / f".resume-{_short((version('flowsight'), choices, stamps))}"
        self._folder.mkdir(parents=True, exist_ok=True)

    def scratch(self, name: str) -> Path:
        """An empty folder, which goes with the journal."""
        shutil.rmtree(self._folder / name, ignore_errors=True)
        (self._folder / name).mkdir()
        return self._folder / name

    def read(self, name: object) -> dict[str, Tensor] | None:
        path = self._folder / _short(name)
        return safetensors.torch.load(path.read_bytes()) if path.exists() else None

    def write(self, name: object, tensors: Mapping[str, Tensor]) -> None:
        with replacing(self._folder / _short(name)) as draft:
            draft.write_bytes(
                safetensors.torch.save({key: each.contiguous() for key, each in tensors.items()})
            )

    def remembered(self, name: object, work: Callable[[], Iterable[Array]]) -> list[Array]:
        """The arrays that ``work`` gives, or gave before."""
        if (tensors := self.read(name)) is None:
            self.write(name, tensors := {str(at): torch.tensor(array) for at, array in enumerate(work())})
        return [tensors[str(at)].numpy() for at in range(len(tensors))]

    def discard(self) -> None:
        shutil.rmtree(self._folder)


def install(draft: Path, folder: Path) -> None:
    """Moves a finished draft over what the folder holds. The manifest goes last, since it seals the rest."""
    for entry in sorted(draft.iterdir(), key=lambda entry: entry.name == MANIFEST):
        if entry.is_dir():
            (folder / entry.name).mkdir(exist_ok=True)
            install(entry, folder / entry.name)
        else:
            entry.replace(folder / entry.name)
