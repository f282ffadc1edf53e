"""TFF's SQLite files of serialised examples."""

import contextlib
import sqlite3
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tqdm

from tff_fedopt.data import stored
from tff_fedopt.data.cache import cached
from tff_fedopt.data.clients import Clients
from tff_fedopt.data.official import OfficialFiles, damaged
from tff_fedopt.errors import InputError

type Decode = Callable[[Sequence[bytes]], tuple[np.ndarray, ...]]
"""From one client's serialised examples to its arrays."""


class Split:
    """One split of a database, read a client at a time."""

    def __init__(self, path: Path, name: str):
        self.path, self.name = path, name
        query = "SELECT client_id, num_examples FROM client_metadata WHERE split_name = ?"
        sizes = dict(self._rows(query, name))
        if not sizes:
            raise InputError(f"{path} has no clients in a split called {name}.")
        self.ids = sorted(sizes)
        self.sizes = np.array([sizes[client] for client in self.ids], np.int64)

    def records(self, client: int, limit: int | None = None) -> list[bytes]:
        query = (
            "SELECT serialized_example_proto FROM examples WHERE client_id = ? AND split_name = ? "
            "ORDER BY rowid LIMIT ?"
        )
        return [row[0] for row in self._rows(query, self.ids[client], self.name, limit or -1)]

    def _rows(self, query: str, *parameters: Any) -> list[Any]:
        uri = f"{self.path.resolve().as_uri()}?immutable=1"
        try:
            with contextlib.closing(sqlite3.connect(uri, uri=True)) as connection:
                return connection.execute(query, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise damaged(self.path, error) from None


def parse(
    records: Sequence[bytes], **features: tuple[tf.DType, Sequence[int]]
) -> Mapping[str, Any]:
    """The named features, each given as (dtype, shape), as arrays."""
    specs = {name: tf.io.FixedLenFeature(shape, dtype) for name, (dtype, shape) in features.items()}
    try:
        parsed = tf.io.parse_example(tf.constant(records, tf.string), specs)
    except tf.errors.InvalidArgumentError:
        raise InputError(f"An example in the database lacks one of {list(features)}.") from None
    return {name: tensor.numpy() for name, tensor in parsed.items()}


def labels(values: np.ndarray, classes: int) -> np.ndarray:
    if outside := set(values[(values < 0) | (values >= classes)].tolist()):
        raise InputError(f"The database has label {min(outside)}, outside 0 to {classes - 1}.")
    return values.astype(np.int32)


def decoded(
    official: OfficialFiles, database: str, split: str, decode: Decode, variant: str = ""
) -> Clients:
    """A whole split, decoded on first use and memory-mapped from then on."""
    source = official.find(f"{database}.sqlite", ".lzma")

    def make(folder: Path) -> None:
        clients = Split(official.unpacked(source), split)
        stored.write(folder, clients.ids, _each_client(clients, decode))

    return stored.StoredClients(
        cached(official.cache_dir, source, f"{database}-{split}{variant}", make)
    )


def _each_client(split: Split, decode: Decode) -> Iterator[tuple[np.ndarray, ...]]:
    label = f"Decoding {split.name}, once"
    for client in tqdm.trange(len(split.ids), desc=label, unit="client", file=sys.stderr, delay=1):
        yield decode(split.records(client))
