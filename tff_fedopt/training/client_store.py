"""What clients keep between rounds: only those visited, in memory up to a budget, then on disk."""

import contextlib
import errno
import io
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from tff_fedopt.errors import InputError
from tff_fedopt.training import state_files
from tff_fedopt.training.state_files import Leaves, size_of

MEMORY_BYTES = 1 << 30
_FILE_BYTES = 1 << 18  # SQLite would copy a larger state several times over


class ClientStore:
    """Each client's arrays, versioned by the checkpoint after which they changed.

    The checkpoint of round R sees the rows with `since < R`. Later rows never overwrite those, so
    it stays whole whenever the process dies, and saving writes only the clients that changed.
    A row without arrays has them in a file, in the folder that is named after the database.
    """

    def __init__(self, path: Path, round_number: int = 0, memory_bytes: int = MEMORY_BYTES):
        self._path, self._since, self._free_bytes = path, round_number, memory_bytes
        self._held: dict[int, Leaves] = {}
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
        self._files = state_files.StateFiles(path.with_suffix(""), self._in_files())

    @contextlib.contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with _named_errors(self._path):
            yield self._connection

    def _in_files(self) -> state_files.Versions:
        query = "SELECT client, since FROM states WHERE arrays IS NULL ORDER BY since"
        with self._database() as database:
            return database.execute(query).fetchall()

    def read_ahead(self, clients: list[int]) -> None:
        """Any thread may call this."""
        for client in clients:
            if client not in self._held:
                self._files.read_ahead(client)

    def get(self, client: int) -> Leaves | None:
        if client in self._held:
            return self._held[client]
        query = "SELECT arrays FROM states WHERE client = ? ORDER BY since DESC LIMIT 1"
        with self._database() as database:
            row = database.execute(query, [client]).fetchone()
        if row is None:
            return None
        if row[0] is None:
            return self._files.read(client)
        return state_files.load(io.BytesIO(row[0]), self._path)

    def put(self, client: int, leaves: Leaves) -> None:
        """The first to come stay in memory, since a recent client is no likelier to come again."""
        if client not in self._held:
            if size_of(leaves) > self._free_bytes:
                return self._write(client, leaves)
            self._free_bytes -= size_of(leaves)
        self._held[client] = leaves
        self._changed.add(client)

    def _write(self, client: int, leaves: Leaves) -> None:
        arrays = None
        if size_of(leaves) < _FILE_BYTES:
            state_files.dump(memory := io.BytesIO(), leaves)
            arrays = memory.getbuffer()
        else:
            self._files.write(client, self._since, leaves)
        with self._database() as database:
            row = client, self._since, arrays
            database.execute("INSERT OR REPLACE INTO states VALUES (?, ?, ?)", row)

    def _commit(self) -> None:
        self._files.flush()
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
        self._files.keep_only(self._in_files(), self._since)

    def held(self) -> dict[int, Leaves]:
        """The states in memory. The disk has the others."""
        return dict(self._held)

    def close(self) -> None:
        self._files.close()
        self._connection.close()

    def check_room(self, clients: int, bytes_each: int) -> None:
        """Refuses a run that will visit more clients than the disk can hold the states of."""
        needed = clients * bytes_each
        used = self._path.stat().st_size + self._files.bytes_used()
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
