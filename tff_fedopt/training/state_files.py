"""Clients' large states, a file to each version, written while the rounds go on."""

import concurrent.futures
import io
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tff_fedopt.errors import InputError
from tff_fedopt.support import files

_THREADS = 4  # so that the disk is never idle
_WAITING_BYTES = 1 << 27
type Leaves = list[np.ndarray]
type Versions = Iterable[tuple[int, int]]
"""Pairs of a client and the round since which it has had that state, the oldest first."""


class StateFiles:
    def __init__(self, folder: Path, versions: Versions):
        self._folder, self._latest = folder, dict[int, Path]()
        self._disk = concurrent.futures.ThreadPoolExecutor(_THREADS, "tff-fedopt-disk")
        self._writes: dict[int, concurrent.futures.Future[None]] = {}
        self._removals: list[concurrent.futures.Future[None]] = []
        for client, since in versions:
            path = self._latest[client] = self._file(client, since)
            if not path.exists():
                raise InputError(f"A client's state is missing: {path}.")

    def _file(self, client: int, since: int) -> Path:
        return self._folder / f"{client}_{since}.arrays"

    def read_ahead(self, client: int) -> None:
        """Only a hint, which any thread may give."""
        if client in self._latest:
            self._disk.submit(files.cache, self._latest[client])

    def read(self, client: int) -> Leaves:
        self._await([client])
        with (path := self._latest[client]).open("rb") as stream:
            return load(stream, path)

    def write(self, client: int, since: int, leaves: Leaves) -> None:
        room = _WAITING_BYTES // size_of(leaves) + 1
        self._await([client, *list(self._writes)[:-room]])
        path = self._latest[client] = self._file(client, since)
        self._writes[client] = self._disk.submit(_write, path, leaves)

    def _await(self, clients: list[int]) -> None:
        for client in self._writes.keys() & clients:
            self._writes[client].result()  # one that failed stays, and fails any checkpoint
            del self._writes[client]

    def flush(self) -> None:
        self._await(list(self._writes))
        while self._removals:
            self._removals.pop().result()
        if self._latest:
            files.sync(self._folder)

    def keep_only(self, versions: Versions, now: int) -> None:
        """What a crash left of the versions since `now` stays too, as it may be written again."""
        kept = {self._file(*version) for version in versions}
        for path in self._folder.glob("*.arrays"):
            if path not in kept and not path.stem.endswith(f"_{now}"):
                self._removals.append(self._disk.submit(path.unlink))

    def bytes_used(self) -> int:
        return sum(path.stat().st_size for path in self._folder.glob("*"))

    def close(self) -> None:
        self._disk.shutdown()


def _write(path: Path, leaves: Leaves) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as stream:
        dump(stream, leaves)
    files.sync(path)


def dump(stream: BinaryIO, leaves: Leaves) -> None:
    for leaf in leaves:
        np.save(stream, leaf, allow_pickle=False)


def load(stream: BinaryIO, source: Path) -> Leaves:
    end = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    try:
        leaves = [np.load(stream)]
        while stream.tell() < end:
            leaves.append(np.load(stream))
    except (ValueError, EOFError) as error:
        raise InputError(f"A client's state in {source} is damaged: {error}") from None
    return leaves


def size_of(leaves: Leaves) -> int:
    return sum(leaf.nbytes for leaf in leaves)
