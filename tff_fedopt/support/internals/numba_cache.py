"""Numba's cache, made safe against edits and damage.

Numba itself looks only at the file that defines a function, and trusts whatever it reads back.
"""

import ast
import contextlib
import functools
import hashlib
import inspect
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, ccallback, serialize, sigutils
from numba.core.runtime import rtsys

_PACKAGE = Path(__file__).parents[2]


def njit(function: Callable[..., Any], **options: Any) -> Any:
    return _cached(numba.njit(**options)(function), function)


def cfunc(function: Callable[..., Any], signature: Any, **options: Any) -> Any:
    """As `numba.cfunc`, which compiles before its cache can be changed."""
    kernel = ccallback.CFunc(function, sigutils.normalize_signature(signature), {}, options)
    _cached(kernel, function).compile()
    return kernel


def _cached(compiled: Any, function: Callable[..., Any]) -> Any:
    with contextlib.suppress(RuntimeError, OSError):  # nowhere to write, as in some containers
        stamp = _stamp_of(Path(inspect.getfile(function)))
        cache: Any = _Cache(function)
        cache._cache_file = _Files(stamp, cache.cache_path, cache._impl.filename_base)
        compiled._cache = cache
    return compiled


@functools.cache
def _stamp_of(source: Path) -> bytes:
    """Of the file, and all of ours that it imports, however indirectly."""
    found = [source]
    for file in found:
        found += [path for path in _imported_by(file) if path not in found]
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in found)).digest()


@functools.cache
def _imported_by(file: Path) -> list[Path]:
    names = []
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            names += [f"{node.module}", *(f"{node.module}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    ours = [parts for name in names if (parts := name.split("."))[0] == _PACKAGE.name]
    stems = [_PACKAGE.parent.joinpath(*parts) for parts in ours]
    paths = [path for stem in stems for path in (stem.with_suffix(".py"), stem / "__init__.py")]
    return [path for path in dict.fromkeys(paths) if path.is_file()]


class _Cache(caching.FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own would first import all that its compiler knows, which takes longer."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)


class _Files(caching.IndexDataCacheFile):
    """Entries carry a checksum, since LLVM would crash on damaged machine code, or run it."""

    def __init__(self, stamp: bytes, folder: str, name: str):
        super().__init__(folder, name, stamp)
        self._stamp = stamp

    def _checksum(self, key: Any, entry: bytes) -> bytes:
        # The index is written first, so after a crash it may name the entry of other sources.
        return hashlib.sha256(self._stamp + repr(key).encode() + entry).digest()

    def load(self, key: Any) -> Any:
        try:
            checksum, entry = super().load(key) or (None, b"")
        except Exception:  # unpickling can raise anything
            with contextlib.suppress(OSError):
                self.flush()
            return None
        return pickle.loads(entry) if checksum == self._checksum(key, entry) else None

    def save(self, key: Any, data: Any) -> None:
        entry = serialize.dumps(data)
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):  # as on a full disk
            super().save(key, (self._checksum(key, entry), entry))
