"""How kernels are compiled and cached.

Kernels allocate nothing, so they are built without Numba's reference counting, which would otherwise
cost more than the work on a packet. They have no bounds checks unless ``NUMBA_BOUNDSCHECK=1``.
"""

import functools
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Record: TypeAlias = Any  # one element of a structured array; kernels read its fields as attributes

_Function = TypeVar("_Function", bound=Callable[..., Any])
_IMPORT = re.compile(rb"^from flowsight\.((?:capture|models)\.\w+) import", re.MULTILINE)
_PACKAGES = Path(__file__).parent.parent


def layout(**fields: Any) -> np.dtype[np.void]:
    """An aligned record type with these fields, in this order."""
    return np.dtype(list(fields.items()), align=True)


def cache_root() -> Path:
    """The folder that holds compiled kernels."""
    home = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    return Path(os.environ.get("NUMBA_CACHE_DIR") or home, "flowsight")


@functools.cache
def _source_digest(path: Path) -> str:
    """Covers a module and what it imports, since Numba alone misses changes to inlined callees."""
    source = path.read_bytes()
    imported = (_PACKAGES / f"{name.decode().replace('.', '/')}.py" for name in _IMPORT.findall(source))
    flags = os.environ.get("NUMBA_BOUNDSCHECK", "")
    return hashlib.sha256(source + "".join([flags, *map(_source_digest, imported)]).encode()).hexdigest()[:16]


def inline(function: _Function) -> _Function:
    """A small function that kernels call and the compiler folds into them."""
    return numba.njit(_nrt=False, error_model="numpy", forceinline=True, no_cfunc_wrapper=True)(function)


def helper(function: _Function) -> _Function:
    """A function that kernels call, too large or too rare to be worth folding in."""
    return numba.njit(_nrt=False, error_model="numpy", no_cfunc_wrapper=True)(function)


def kernel(function: _Function) -> _Function:
    """A compiled function that Python calls. It releases the GIL and is cached on disk."""
    before = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(cache_root() / _source_digest(Path(function.__code__.co_filename)))
    try:
        return numba.njit(_nrt=False, error_model="numpy", nogil=True, cache=True)(function)
    finally:
        numba.config.CACHE_DIR = before
