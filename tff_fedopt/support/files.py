"""Where files go, and writing them so that a crash leaves the old one or the new one."""

import contextlib
import mmap
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "tff_fedopt"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to make a file or folder at, which then becomes `path`. One writer at a time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft.{path.name}")
    remove(draft)
    try:
        yield draft
        for written in [*draft.rglob("*"), draft]:
            sync(written)
        draft.replace(path)
        sync(path.parent)
    finally:
        remove(draft)


def write_once(path: Path, write: Callable[[Path], object]) -> None:
    """For a file that is named by its content, which other processes may be writing too."""
    with filelock.FileLock(path.with_name(".lock")):
        if not path.exists():
            with replacing(path) as draft:
                write(draft)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def cache(path: Path) -> None:
    """Has the system hold the file in memory, without copying it."""
    with path.open("rb") as file:
        mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ).close()


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
