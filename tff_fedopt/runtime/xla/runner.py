"""Runs a lowered computation: the cohort in vectorised chunks, and state kept on the device."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tff_fedopt.runtime import structure
from tff_fedopt.runtime.keys import Keys
from tff_fedopt.runtime.xla.staging import Capacity, Stager, rounded_up

type Kernels = Callable[[str, list[Any]], Sequence[Any]]
"""Runs the named program on flat arguments."""
_WIDEST = {"cpu": 2, "gpu": 128}
"""Clients at once on one device. Wider chunks pad more, and a CPU gains nothing from them."""


@dataclasses.dataclass
class Layout:
    """A plan by the numbers of its slots, and the shapes that its chunks are padded to.

    Attributes:
      stages: of each, the slots `server_inputs` and `server_outputs`; and for the pass over the
        cohort, `initial`, `inputs`, `totals` and `kept`.
    """

    parameters: list[int]
    results: list[int]
    at_clients: list[int]
    sequences: list[int]
    stages: list[dict[str, list[int]]]
    width: int = 0
    capacities: dict[str, Capacity] = dataclasses.field(default_factory=dict)


class Devices:
    """Several devices split each chunk between them."""

    def __init__(
        self, devices: Sequence[Any], widest: int | None = None, resident_bytes: int | None = None
    ):
        self.count = len(devices)
        self.description = f"{self.count} x {devices[0].device_kind}"
        self.widest = widest or _WIDEST.get(devices[0].platform, _WIDEST["gpu"]) * self.count
        mesh = Mesh(np.array(devices), ("clients",))
        self._whole, self._split = (
            NamedSharding(mesh, PartitionSpec(*a)) for a in ([], ["clients"])
        )
        if resident_bytes is None:
            resident_bytes = (devices[0].memory_stats() or {}).get("bytes_limit", 8 << 30) // 4
        self.stager = Stager(self.whole, resident_bytes)

    def whole(self, value: Any) -> Any:
        return jax.device_put(value, self._whole)

    def split(self, value: Any) -> Any:
        return jax.device_put(value, self._split)


@dataclasses.dataclass(frozen=True)
class Runner:
    """Attributes: a `frozen` runner has no compiler, so its chunks keep their width."""

    layout: Layout
    parameter: structure.Structure
    result: structure.Structure
    kernels: Kernels
    devices: Devices
    keys: Keys
    frozen: bool = False

    def __call__(self, *arguments: Any) -> Any:
        layout, devices = self.layout, self.devices
        leaves = self.parameter.split(arguments if len(arguments) > 1 else arguments[0])
        given = dict(zip(layout.parameters, leaves, strict=True))
        size = structure.cohort_size([given[slot] for slot in given if slot in layout.at_clients])
        while True:
            if not self.frozen:
                wanted = min(
                    max(layout.width, rounded_up(size) if size > 16 else size, 1), devices.widest
                )
                layout.width = -(-wanted // devices.count) * devices.count
            try:
                return self.result.join(iter(self._run(given, size)), size)
            except RuntimeError as error:
                if (
                    "RESOURCE_EXHAUSTED" not in str(error)
                    or self.frozen
                    or layout.width <= devices.count
                ):
                    raise
                devices.widest = layout.width // 2

    def _chunks(self, given: dict[int, Any], size: int) -> list[list[int]]:
        """Clients whose arrays are alike, longest first, so that little work goes to padding."""
        groups = collections.defaultdict(list)
        data = [given[slot] for slot in self.layout.sequences]
        for client in sorted(range(size), key=lambda c: -sum(len(column[c]) for column in data)):
            groups[str([trailing_shapes(column[client].arrays) for column in data])].append(client)
        width = self.layout.width
        return [
            group[at : at + width]
            for group in groups.values()
            for at in range(0, len(group), width)
        ]

    def _run(self, given: dict[int, Any], size: int) -> list[Any]:
        layout, devices, chunks = self.layout, self.devices, self._chunks(given, size)
        shared = [slot for slot in given if slot not in layout.at_clients]
        known = dict(zip(shared, devices.whole([given[slot] for slot in shared]), strict=True))
        by_chunk: dict[int, list[Any]] = collections.defaultdict(list)
        for number, stage in enumerate(layout.stages):
            server_key, client_key, accumulate_key = (self.keys.fresh()(0) for _ in range(3))
            if stage["server_outputs"]:
                inputs = [
                    devices.whole(server_key),
                    *(known[slot] for slot in stage["server_inputs"]),
                ]
                known.update(
                    zip(
                        stage["server_outputs"],
                        self.kernels(f"server{number}", inputs),
                        strict=True,
                    )
                )
            totals = [known[slot] for slot in stage["initial"]]
            for index, chunk in enumerate(chunks if stage["kept"] or totals else []):
                positions = np.array(chunk + [-1] * (layout.width - len(chunk)))
                inputs = [
                    *devices.whole([client_key, accumulate_key]),
                    devices.split(positions),
                    *totals,
                ]
                for slot in stage["inputs"]:
                    if slot in known:
                        inputs.append(known[slot])
                    else:
                        inputs += (
                            self._fed(slot, given, chunk)
                            if slot in given
                            else [by_chunk[slot][index]]
                        )
                outputs = self.kernels(f"cohort{number}", inputs)
                # Waiting for the chunk before bounds memory, while this one's data is already sent.
                jax.block_until_ready(totals[:1])
                totals = list(outputs[: len(totals)])
                for slot, output in zip(stage["kept"], outputs[len(totals) :], strict=True):
                    by_chunk[slot].append(output)
            known.update(zip(stage["totals"], totals, strict=True))
        return self._results(given | known, by_chunk, chunks)

    def _fed(self, slot: int, given: dict[int, Any], chunk: list[int]) -> list[Any]:
        layout, members = self.layout, [given[slot][client] for client in chunk]
        if slot not in layout.sequences:
            return [
                self.devices.split(np.stack(members + members[:1] * (layout.width - len(chunk))))
            ]
        capacity = layout.capacities.setdefault(
            f"{slot} {trailing_shapes(members[0].arrays)}", Capacity()
        )
        rows, sizes, *arrays = self.devices.stager.stage(members, layout.width, capacity)
        return [*self.devices.split([rows, sizes]), *arrays]

    def _results(
        self, known: dict[int, Any], by_chunk: dict[int, list[Any]], chunks: list[list[int]]
    ) -> list[Any]:
        """Scalars and clients' values come to the host; the server's arrays stay where they are."""
        layout = self.layout
        wanted = {slot: by_chunk[slot] for slot in layout.results if slot not in known}
        scalars = {s: known[s] for s in layout.results if getattr(known.get(s), "ndim", 1) == 0}
        stacked, scalars = jax.device_get((wanted, scalars))
        places = np.argsort(list(itertools.chain(*chunks)))
        results = known | {slot: value[()] for slot, value in scalars.items()}
        for slot, arrays in stacked.items():
            members = [
                row.copy()
                for array, chunk in zip(arrays, chunks, strict=True)
                for row in array[: len(chunk)]
            ]
            results[slot] = [members[place] for place in places]
        return [results[slot] for slot in layout.results]


def trailing_shapes(arrays: Sequence[np.ndarray]) -> list[tuple[int, ...]]:
    return [array.shape[1:] for array in arrays]


def signature(name: str, arguments: Sequence[Any]) -> str:
    """What tells one compiled program from another."""
    return f"{name} {[(argument.shape, argument.dtype.name) for argument in arguments]}"
