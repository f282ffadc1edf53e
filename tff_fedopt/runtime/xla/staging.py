"""A chunk of clients' batches, as row numbers into arrays on the device."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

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
    """Keeps read-only arrays on the device, up to a budget, and streams the others."""

    def __init__(self, upload: Callable[[np.ndarray], Any], budget_bytes: int):
        self._upload, self._free_bytes = upload, budget_bytes
        self._resident: dict[int, tuple[np.ndarray, Any]] = {}

    def stage(self, clients: Sequence[Batches], width: int, capacity: Capacity) -> list[Any]:
        """Rows [client, step, example], sizes [client, step], then the arrays that rows index."""
        sizes_of = [np.diff(client.bounds) for client in clients]
        # Doubling is free: a loop ends with its last real step, and only indices are padded.
        capacity.steps = max(capacity.steps, 1 << (max(map(len, sizes_of)) - 1).bit_length())
        capacity.batch = max(capacity.batch, *(int(sizes.max(initial=1)) for sizes in sizes_of))
        starts, arrays = self._in_place(clients) or self._streamed(clients, capacity)
        sizes = np.zeros((width, capacity.steps), np.int32)
        for row, own in zip(sizes, sizes_of, strict=False):
            row[: len(own)] = own
        rows = np.zeros((*sizes.shape, capacity.batch), np.int32)
        rows[np.arange(capacity.batch) < sizes[..., None]] = np.concatenate(
            [client.rows + start for client, start in zip(clients, starts, strict=True)]
        )
        return [rows, sizes, *arrays]

    def _in_place(self, clients: Sequence[Batches]) -> tuple[list[int], list[Any]] | None:
        wholes = [_whole(array) for array in clients[0].arrays]
        starts = []
        for client in clients:
            places = {
                _place(array, whole) for array, whole in zip(client.arrays, wholes, strict=True)
            }
            if len(places) > 1 or (start := places.pop()) is None:
                return None
            starts.append(start)
        new = {id(whole): whole for whole in wholes if id(whole) not in self._resident}
        if (size := sum(whole.nbytes for whole in new.values())) > self._free_bytes:
            return None
        self._free_bytes -= size
        self._resident |= {key: (whole, self._upload(whole)) for key, whole in new.items()}
        return starts, [self._resident[id(whole)][1] for whole in wholes]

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


def _whole(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray) and array.base.shape[1:] == array.shape[1:]:
        array = array.base
    return array


def _place(array: np.ndarray, whole: np.ndarray) -> int | None:
    """The row of `whole` at which `array` starts, if it is a slice of it and cannot change."""
    is_slice = (
        _whole(array) is whole and array.strides == whole.strides and array.dtype == whole.dtype
    )
    if not is_slice or whole.flags.writeable or not whole.flags.c_contiguous or not whole.size:
        return None
    return (array.ctypes.data - whole.ctypes.data) // whole.strides[0] if len(array) else 0
