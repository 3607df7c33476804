"""How kernels are compiled and cached.

Kernels allocate nothing, so they are built without Numba's reference counting, which would otherwise
cost more than the work on a packet. They have no bounds checks unless ``NUMBA_BOUNDSCHECK=1``.
"""

import contextlib
import functools
import hashlib
import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, FunctionCache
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


class _Locator:
    """Numba's own refuse a read-only folder, and tie a kernel to the path of its source. This goes by content."""

    def __init__(self, function: Any, source: str) -> None:
        self._py_file, self._line = source, function.__code__.co_firstlineno

    @classmethod
    def from_function(cls, function: Any, source: str) -> "_Locator":
        return cls(function, source)

    def get_source_stamp(self) -> str:
        return _source_digest(Path(self._py_file))

    def get_disambiguator(self) -> str:
        return str(self._line)

    def get_cache_path(self) -> str:
        return str(cache_root() / f"{self.get_source_stamp()}-{numba.__version__}")

    def ensure_cache_path(self) -> None:
        Path(self.get_cache_path()).mkdir(parents=True, exist_ok=True)


class _Storage(CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


@functools.cache
def _warn_unsaved(cause: str | None) -> None:
    logging.getLogger("flowsight").warning(
        "cannot keep compiled kernels in %s (%s), so every start compiles them; "
        "set NUMBA_CACHE_DIR to a writable folder",
        cache_root(),
        cause,
    )


class _Cache(FunctionCache):  # type: ignore[misc]
    """A folder that cannot be written still gives what it holds, as in a container. The rest stays in memory."""

    _impl_class = _Storage

    def load_overload(self, *key: Any) -> Any:
        with contextlib.suppress(OSError):
            return super().load_overload(*key)

    def save_overload(self, *entry: Any) -> None:
        try:
            super().save_overload(*entry)
        except OSError as error:
            _warn_unsaved(error.strerror)


def inline(function: _Function) -> _Function:
    """A small function that kernels call and the compiler folds into them."""
    return numba.njit(_nrt=False, error_model="numpy", forceinline=True, no_cfunc_wrapper=True)(function)


def helper(function: _Function) -> _Function:
    """A function that kernels call, too large or too rare to be worth folding in."""
    return numba.njit(_nrt=False, error_model="numpy", no_cfunc_wrapper=True)(function)


def kernel(function: _Function) -> _Function:
    """A compiled function that Python calls. It releases the GIL and is cached on disk."""
    compiled = numba.njit(_nrt=False, error_model="numpy", nogil=True)(function)
    compiled._cache = _Cache(function)  # what cache=True does, with Numba's class
    return compiled
