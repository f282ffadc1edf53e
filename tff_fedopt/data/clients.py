"""A split of a task's data: each client's examples, as arrays."""

import abc
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tree

from tff_fedopt.data import lasting
from tff_fedopt.data.batches import Batches
from tff_fedopt.errors import InputError
from tff_fedopt.support import aligned


class Clients(abc.ABC):
    """Attributes:
    ids: one for each client.
    sizes: their numbers of examples.
    origin: loads this split in another process.
    """

    ids: Sequence[str]
    sizes: np.ndarray
    origin: Callable[[], "Clients"] | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @abc.abstractmethod
    def examples(self, client: int, limit: int | None = None) -> Any:
        """`(x, y)` for the client's first `limit` examples."""

    def batches(
        self,
        client: int,
        batch_size: int,
        limit: int | None = None,
        epochs: int = 1,
        shuffle: np.random.Generator | None = None,
    ) -> Batches:
        made = Batches.of(self.examples(client, limit), batch_size, epochs=epochs, shuffle=shuffle)
        if self.origin is None:
            return made
        origin = functools.partial(_examples_at, self.origin, int(client), limit)
        return dataclasses.replace(made, origin=origin)

    def examples_of(self, clients: Iterable[int], limit: int | None = None) -> Any:
        """Their `examples`, end to end."""
        each = (self.examples(client, limit) for client in clients)
        return tree.map_structure(lambda *parts: np.concatenate(parts), *each)

    def pooled(self, limit: int | None = None) -> Any:
        return self.examples_of(range(len(self)), limit)

    @property
    @abc.abstractmethod
    def fingerprint(self) -> str:
        """Changes when the data does."""


def _examples_at(origin: Callable[[], Clients], client: int, limit: int | None) -> Any:
    return origin().examples(client, limit)


class ArrayClients(Clients):
    """Clients whose rows lie one after another in the same arrays."""

    def __init__(self, ids: Sequence[str], sizes: Sequence[int] | np.ndarray, arrays: Any):
        self.ids, self.sizes, self.arrays = ids, np.asarray(sizes, np.int64), arrays
        for array in tree.flatten(arrays):
            lasting.mark(array)
        self._starts = np.cumsum(self.sizes) - self.sizes

    @classmethod
    def grouped(
        cls, ids: Sequence[str], owners: np.ndarray, arrays: Any, rows: np.ndarray
    ) -> "ArrayClients":
        """Takes `rows` of `arrays`; `owners` indexes `ids`. Clients with none are left out."""
        rows = rows[np.argsort(owners[rows], kind="stable")]
        present, sizes = np.unique(owners[rows], return_counts=True)

        def take(array: np.ndarray) -> np.ndarray:
            if len(array) != len(owners):  # which `clip` would hide
                raise InputError(
                    f"There are {len(owners)} examples, but an array has {len(array)}."
                )
            place = aligned.empty((len(rows), *array.shape[1:]), array.dtype)
            return array.take(rows, 0, place, mode="clip")  # the default mode makes a second copy

        distinct = {id(array): array for array in tree.flatten(arrays)}  # y may be x itself
        copies = {key: take(array) for key, array in distinct.items()}
        taken = tree.map_structure(lambda array: copies[id(array)], arrays)
        return cls([ids[client] for client in present], sizes.tolist(), taken)

    def examples(self, client: int, limit: int | None = None) -> Any:
        start = self._starts[client]
        stop = start + self.sizes[client]
        return tree.map_structure(lambda array: array[start:stop][:limit], self.arrays)

    def examples_of(self, clients: Iterable[int], limit: int | None = None) -> Any:
        clients = np.fromiter(clients, np.int64)
        sizes = self.sizes[clients].clip(0, limit)
        shifts = self._starts[clients] - (np.cumsum(sizes) - sizes)
        rows = np.arange(sizes.sum()) + np.repeat(shifts, sizes)
        return tree.map_structure(lambda array: array[rows], self.arrays)

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest([self.sizes, self.arrays])


def digest(arrays: Any) -> str:
    """The SHA-256 of a structure of arrays' bytes."""
    sha = hashlib.sha256()
    for array in tree.flatten(arrays):
        sha.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return sha.hexdigest()


class MappedClients(Clients):
    """Another split's examples, passed through a function of each row when read."""

    def __init__(self, source: Clients, function: Callable[..., Any]):
        self.ids, self.sizes = source.ids, source.sizes
        self._source, self._function = source, function

    def examples(self, client: int, limit: int | None = None) -> Any:
        return self._function(*self._source.examples(client, limit))

    def examples_of(self, clients: Iterable[int], limit: int | None = None) -> Any:
        return self._function(*self._source.examples_of(clients, limit))

    @property
    def fingerprint(self) -> str:
        return self._source.fingerprint
