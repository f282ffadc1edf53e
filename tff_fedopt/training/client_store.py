"""What clients keep between rounds: only those visited, in memory up to a budget, then on disk."""

import collections
import contextlib
import errno
import io
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tff_fedopt.errors import InputError

MEMORY_BYTES = 1 << 30
_MAX_CLIENT_BYTES = 10**9  # SQLite's limit on one value
type Leaves = list[np.ndarray]


class ClientStore:
    """Each client's arrays, versioned by the checkpoint after which they changed.

    The checkpoint of round R sees the rows with `since < R`. Later rows never overwrite those, so
    it stays whole whenever the process dies, and saving writes only the clients that changed.
    """

    def __init__(self, path: Path, round_number: int = 0, memory_bytes: int = MEMORY_BYTES):
        self._path, self._since, self._free_bytes = path, round_number, memory_bytes
        self._held: collections.OrderedDict[int, Leaves] = collections.OrderedDict()
        self._changed: set[int] = set()
        with _named_errors(path):
            self._connection = sqlite3.connect(path)
        with self._database() as database:
            database.execute("PRAGMA page_size = 65536")
            database.execute(
                "CREATE TABLE IF NOT EXISTS states "
                "(client INTEGER, since INTEGER, arrays BLOB, UNIQUE (client, since))"
            )
            database.execute("DELETE FROM states WHERE since >= ?", [round_number])

    @contextlib.contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with _named_errors(self._path):
            yield self._connection

    def get(self, client: int) -> Leaves | None:
        if client in self._held:
            return self._held[client]
        query = "SELECT arrays FROM states WHERE client = ? ORDER BY since DESC LIMIT 1"
        with self._database() as database:
            row = database.execute(query, [client]).fetchone()
        if row is None:
            return None
        stream, leaves = io.BytesIO(row[0]), []
        while stream.tell() < len(row[0]):
            leaves.append(np.load(stream))
        return leaves

    def put(self, client: int, leaves: Leaves) -> None:
        self._free_bytes += _size(self._held.pop(client, [])) - _size(leaves)
        self._held[client] = leaves
        self._changed.add(client)
        while self._free_bytes < 0:
            oldest = next(iter(self._held))
            self._write(oldest)
            self._free_bytes += _size(self._held.pop(oldest))

    def _write(self, client: int) -> None:
        if client in self._changed:
            stream = io.BytesIO()
            for leaf in self._held[client]:
                np.save(stream, leaf, allow_pickle=False)
            with self._database() as database:
                row = client, self._since, stream.getbuffer()
                database.execute("INSERT OR REPLACE INTO states VALUES (?, ?, ?)", row)
            self._changed.remove(client)

    def save(self, round_number: int) -> int:
        """Makes the present states those of a checkpoint, and counts the clients that have one."""
        for client in sorted(self._changed):
            self._write(client)
        with self._database() as database:
            database.commit()
        self._since = round_number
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
            database.commit()

    def held(self) -> dict[int, Leaves]:
        """The states in memory. The database has the others."""
        return dict(self._held)

    def close(self) -> None:
        self._connection.close()

    def check_room(self, clients: int, bytes_each: int) -> None:
        """Refuses a run that will visit more clients than the disk can hold the states of."""
        needed = clients * bytes_each
        room = shutil.disk_usage(self._path.parent).free + self._path.stat().st_size
        if needed > room or bytes_each > _MAX_CLIENT_BYTES:
            raise InputError(
                f"This run keeps {bytes_each / 1e6:,.1f} MB of state for each of about {clients:,} "
                f"clients, {needed / 1e9:,.1f} GB in all, but {self._path.parent} has room for "
                f"{room / 1e9:,.1f} GB, and one client's limit is 1 GB. Use fewer rounds or "
                "clients, a larger disk, or an algorithm without client state."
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


def _size(leaves: Leaves) -> int:
    return sum(leaf.nbytes for leaf in leaves)
