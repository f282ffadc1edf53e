"""A chunk of clients' batches, as row numbers into arrays on the device."""

import dataclasses
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tff_fedopt.data import lasting
from tff_fedopt.data.batches import Batches


def rounded_up(number: int) -> int:
    """To one of four values an octave, so that few shapes need compiling."""
    unit = 1 << max(0, (number - 1).bit_length() - 3)
    return max(1, -(-number // unit) * unit)


@dataclasses.dataclass
class Capacity:
    """The shape that a chunk is padded to. It only grows, so it soon stops changing."""

    steps: int = 1
    batch: int = 1
    rows: int = 1


class Stager:
    """Keeps lasting arrays on the device, up to a budget, and streams the others."""

    def __init__(self, upload: Callable[[np.ndarray], Any], budget_bytes: int):
        self._upload, self._budget_bytes = upload, budget_bytes
        self._resident: dict[int, Any] = {}

    def stage(self, clients: Sequence[Batches], width: int, capacity: Capacity) -> list[Any]:
        """Rows [client, step, example], sizes [client, step], then the arrays that rows index."""
        counts = np.array([len(client.bounds) - 1 for client in clients])
        ends = np.concatenate([client.bounds[1:] for client in clients])
        lengths = ends - np.concatenate([client.bounds[:-1] for client in clients])
        # Doubling is free: a loop ends with its last real step, and only indices are padded.
        capacity.steps = max(capacity.steps, 1 << (int(counts.max()) - 1).bit_length())
        capacity.batch = max(capacity.batch, int(lengths.max(initial=1)))
        starts, arrays = self._in_place(clients) or self._streamed(clients, capacity)
        sizes = np.zeros((width, capacity.steps), np.int32)
        sizes[: len(clients)][np.arange(capacity.steps) < counts[:, None]] = lengths
        rows = np.zeros((*sizes.shape, capacity.batch), np.int32)
        rows[np.arange(capacity.batch) < sizes[..., None]] = np.concatenate(
            [client.rows + start for client, start in zip(clients, starts, strict=True)]
        )
        return [rows, sizes, *arrays]

    def _in_place(self, clients: Sequence[Batches]) -> tuple[list[int], list[Any]] | None:
        starts: list[int] = []
        wholes: list[lasting.Lasting] = []
        for client in clients:
            for index, array in enumerate(client.arrays):
                if (place := lasting.place(array)) is None:
                    return None
                if not index:
                    starts.append(place[1])
                if len(starts) == 1:
                    wholes.append(place[0])
                if place[0] is not wholes[index] or place[1] != starts[-1]:
                    return None
        new = {id(whole): whole for whole in wholes if id(whole) not in self._resident}
        held = (array.nbytes for array in (*self._resident.copy().values(), *new.values()))
        if new and sum(held) > self._budget_bytes:
            return None
        for key, whole in new.items():
            self._resident[key] = self._upload(whole.array())
            weakref.finalize(whole, self._resident.pop, key)
        return starts, [self._resident[id(whole)] for whole in wholes]

    def _streamed(
        self, clients: Sequence[Batches], capacity: Capacity
    ) -> tuple[list[int], list[Any]]:
        ends = np.cumsum([len(client.arrays[0]) for client in clients])
        if ends[-1] > capacity.rows:
            capacity.rows = rounded_up(int(1.5 * ends[-1]))
        arrays = []
        for parts in zip(*(client.arrays for client in clients), strict=True):
            pool = np.zeros((capacity.rows, *parts[0].shape[1:]), parts[0].dtype)
            np.concatenate(parts, out=pool[: ends[-1]])
            arrays.append(self._upload(pool))
        return [0, *ends[:-1]], arrays
