"""Things made once from a source file, and made again if it changes."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

import filelock

from tff_fedopt.support import files

_FORMAT = 2


def cached(cache_dir: Path, source: Path, name: str, make: Callable[[Path], None]) -> Path:
    """The folder that `make` filled from `source`. Runs that share a cache wait for each other."""
    place = hashlib.sha256(str(source.resolve()).encode()).hexdigest()[:12]
    folder = cache_dir / f"{name}-{place}"
    cache_dir.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{folder}.lock"):
        stamp = folder / "stamp.json"
        if not stamp.exists() or stamp.read_bytes() != _stamp(source, folder):
            files.remove(folder)
            with files.replacing(folder) as draft:
                draft.mkdir()
                make(draft)
                (draft / stamp.name).write_bytes(_stamp(source, draft))
    return folder


def _stamp(source: Path, folder: Path) -> bytes:
    made = sorted(path for path in folder.iterdir() if path.name != "stamp.json")
    states = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in [source, *made]]
    return json.dumps([_FORMAT, states]).encode()
