"""Output files that appear whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from flowsight.capture.errors import FlowsightError

STANDARD_OUTPUT = Path("/dev/stdout")


def is_stream(path: Path) -> bool:
    return path == STANDARD_OUTPUT or (path.exists() and not path.is_file() and not path.is_dir())


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to append to, which becomes ``path`` on success. A device or pipe is written in place."""
    if is_stream(path):
        yield path
        return
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        if path.is_dir():
            raise FlowsightError(f"cannot write {path}: it is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(b"")
        if path.exists():
            shutil.copymode(path, draft)
        yield draft
        draft.replace(path)
    except OSError as error:
        raise FlowsightError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
