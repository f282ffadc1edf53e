"""What clients keep between rounds: only those visited, in memory up to a budget, then on disk."""

import concurrent.futures
import contextlib
import errno
import io
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tff_fedopt.errors import InputError
from tff_fedopt.support import files

MEMORY_BYTES = 1 << 30
_FILE_BYTES = 1 << 18  # SQLite would copy a larger state several times over
_DISK_THREADS, _WAITING_BYTES = 4, 1 << 27  # several, so that the disk is never idle
type Leaves = list[np.ndarray]


class ClientStore:
    """Each client's arrays, versioned by the checkpoint after which they changed.

    The checkpoint of round R sees the rows with `since < R`. Later rows never overwrite those, so
    it stays whole whenever the process dies, and saving writes only the clients that changed.
    A row without arrays has them in a file, in the folder that is named after the database.
    """

    def __init__(self, path: Path, round_number: int = 0, memory_bytes: int = MEMORY_BYTES):
        self._path, self._since, self._free_bytes = path, round_number, memory_bytes
        self._folder = path.with_suffix("")
        self._held: dict[int, Leaves] = {}
        self._changed: set[int] = set()
        self._disk = concurrent.futures.ThreadPoolExecutor(_DISK_THREADS, "tff-fedopt-disk")
        self._writes: dict[int, concurrent.futures.Future[None]] = {}
        self._removals: list[concurrent.futures.Future[None]] = []
        with _named_errors(path):
            self._connection = sqlite3.connect(path)
        with self._database() as database:
            database.execute("PRAGMA page_size = 65536")
            database.execute(
                "CREATE TABLE IF NOT EXISTS states "
                "(client INTEGER, since INTEGER, arrays BLOB, UNIQUE (client, since))"
            )
            database.execute("DELETE FROM states WHERE since >= ?", [round_number])
        in_use = self._files_in_use()
        if missing := in_use.keys() - self._folder.glob("*"):
            raise InputError(f"A client's state is missing: {min(missing)}.")
        self._latest_files = {client: file for file, client in in_use.items()}

    @contextlib.contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with _named_errors(self._path):
            yield self._connection

    def _file(self, client: int, since: int) -> Path:
        return self._folder / f"{client}_{since}.arrays"

    def _files_in_use(self) -> dict[Path, int]:
        """With their clients, the oldest first."""
        query = "SELECT client, since FROM states WHERE arrays IS NULL ORDER BY since"
        with self._database() as database:
            return {self._file(client, since): client for client, since in database.execute(query)}

    def read_ahead(self, clients: list[int]) -> None:
        """Only a hint, which any thread may give."""
        for client in clients:
            if client in self._latest_files and client not in self._held:
                self._disk.submit(files.cache, self._latest_files[client])

    def get(self, client: int) -> Leaves | None:
        if client in self._held:
            return self._held[client]
        self._await([client])
        query = "SELECT since, arrays FROM states WHERE client = ? ORDER BY since DESC LIMIT 1"
        with self._database() as database:
            row = database.execute(query, [client]).fetchone()
        if row is None:
            return None
        path = self._file(client, row[0]) if row[1] is None else self._path
        with path.open("rb") if row[1] is None else io.BytesIO(row[1]) as stream:
            try:
                return _loaded(stream)
            except (ValueError, EOFError) as error:
                raise InputError(f"A client's state in {path} is damaged: {error}") from None

    def put(self, client: int, leaves: Leaves) -> None:
        """The first to come stay in memory, since a recent client is no likelier to come again."""
        if client not in self._held:
            if _size(leaves) > self._free_bytes:
                return self._write(client, leaves)
            self._free_bytes -= _size(leaves)
        self._held[client] = leaves
        self._changed.add(client)

    def _write(self, client: int, leaves: Leaves) -> None:
        arrays = None
        if _size(leaves) < _FILE_BYTES:
            _save(memory := io.BytesIO(), leaves)
            arrays = memory.getbuffer()
        else:
            room = _WAITING_BYTES // _size(leaves) + 1
            self._await([client, *list(self._writes)[:-room]])
            path = self._latest_files[client] = self._file(client, self._since)
            self._writes[client] = self._disk.submit(_save_file, path, leaves)
        with self._database() as database:
            row = client, self._since, arrays
            database.execute("INSERT OR REPLACE INTO states VALUES (?, ?, ?)", row)

    def _await(self, clients: list[int]) -> None:
        for client in self._writes.keys() & clients:
            self._writes.pop(client).result()

    def _commit(self) -> None:
        self._await(list(self._writes))
        while self._removals:
            self._removals.pop().result()
        if self._folder.exists():
            files.sync(self._folder)
        with self._database() as database:
            database.commit()

    def save(self, round_number: int) -> int:
        """Makes the present states those of a checkpoint, and counts the clients that have one."""
        for client in sorted(self._changed):
            self._write(client, self._held[client])
        self._commit()
        self._since, self._changed = round_number, set()
        return self.count()

    def count(self) -> int:
        with self._database() as database:
            return database.execute("SELECT COUNT(DISTINCT client) FROM states").fetchone()[0]

    def forget_before(self, round_number: int) -> None:
        """Frees what only checkpoints older than `round_number` would need."""
        with self._database() as database:
            database.execute(
                "DELETE FROM states WHERE since < (SELECT MAX(since) FROM states AS newer "
                "WHERE newer.client = states.client AND newer.since < ?)",
                [round_number],
            )
        self._commit()
        for unused in set(self._folder.glob("*.arrays")).difference(self._files_in_use()):
            if not unused.stem.endswith(f"_{self._since}"):  # left by a crash, and may be rewritten
                self._removals.append(self._disk.submit(unused.unlink))

    def held(self) -> dict[int, Leaves]:
        """The states in memory. The disk has the others."""
        return dict(self._held)

    def close(self) -> None:
        self._disk.shutdown()
        self._connection.close()

    def check_room(self, clients: int, bytes_each: int) -> None:
        """Refuses a run that will visit more clients than the disk can hold the states of."""
        needed = clients * bytes_each
        used = sum(path.stat().st_size for path in (self._path, *self._folder.glob("*")))
        if needed > (room := shutil.disk_usage(self._path.parent).free + used):
            raise InputError(
                f"This run keeps {bytes_each / 1e6:,.1f} MB of state for each of about {clients:,} "
                f"clients, {needed / 1e9:,.1f} GB in all, but {self._path.parent} has room for "
                f"{room / 1e9:,.1f} GB. Use fewer rounds or clients, a larger disk, or an "
                "algorithm without client state."
            )


@contextlib.contextmanager
def _named_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        kind = error.sqlite_errorname.removeprefix("SQLITE_")
        cause = f"The clients' states in {path} cannot be used: {error}"
        is_full = kind in ("FULL", "IOERR_WRITE")
        raise (OSError(errno.ENOSPC, cause) if is_full else OSError(cause)) from None


def _save(stream: BinaryIO, leaves: Leaves) -> None:
    for leaf in leaves:
        np.save(stream, leaf, allow_pickle=False)


def _save_file(path: Path, leaves: Leaves) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as stream:
        _save(stream, leaves)
    files.sync(path)


def _loaded(stream: BinaryIO) -> Leaves:
    leaves: Leaves = []
    end = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    while stream.tell() < end or not leaves:
        leaves.append(np.load(stream))
    return leaves


def _size(leaves: Leaves) -> int:
    return sum(leaf.nbytes for leaf in leaves)
