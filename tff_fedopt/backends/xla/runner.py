"""Runs a lowered computation: the cohort in vectorised chunks, and state kept on the device."""

import collections
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tff_fedopt.backends.keys import Keys
from tff_fedopt.backends.plan import structure
from tff_fedopt.backends.xla import packing
from tff_fedopt.backends.xla.devices import Devices
from tff_fedopt.backends.xla.layout import POSITIONS, Layout
from tff_fedopt.backends.xla.staging import Capacity, rounded_up

type Signature = tuple[str, packing.Recipe, tuple[tuple[tuple[int, ...], np.dtype], ...]]
"""What tells programs apart: a name, how arguments are packed, and then their shapes and dtypes."""
type Compiler = Callable[[Signature, list[Any]], Callable[..., Sequence[Any]]]
"""Gives the program for a signature, and packed arguments that have it."""
_SMALL_BYTES = 1 << 16


class TooWideError(Exception):
    """A program needs `excess` times the memory that there is."""

    def __init__(self, excess: float):
        super().__init__(f"One client needs {excess:.1f} times the memory of the device.")
        self.excess = excess


class Runner:
    """A `frozen` runner has only exported programs, so its chunks keep their width."""

    def __init__(
        self,
        layout: Layout,
        parameter: structure.Structure,
        result: structure.Structure,
        compiler: Compiler,
        devices: Devices,
        keys: Keys,
        *,
        frozen: bool = False,
    ):
        self.layout, self.parameter, self.result = layout, parameter, result
        self._compiler, self._devices, self._keys, self._frozen = compiler, devices, keys, frozen
        self._programs: dict[Signature, Callable[..., Sequence[Any]]] = {}
        self._shared, self._fed_slots, self._made = layout.shared, layout.fed, layout.made
        self._scalars = {slot: np.dtype(dtype) for slot, dtype in layout.scalars}
        self._widest, self._has_stage_programs = devices.widest, False
        self._pending: Any = None

    def __call__(self, *arguments: Any) -> Any:
        layout, count = self.layout, self._devices.count
        given, size = self._given(arguments)
        calls = (self._keys.fresh()(0) for _ in range(3 * len(layout.stages)))
        keys = np.array(list(calls)).reshape(-1, 3, 3)
        while True:
            if not self._frozen:
                wanted = max(layout.width, rounded_up(size) if size > 16 else size, 1)
                layout.width = -(-min(wanted, self._widest) // count) * count
            try:
                return self.result.join(iter(self._run(given, size, keys)), size)
            except (TooWideError, RuntimeError, ValueError) as error:
                is_foreseen = isinstance(error, TooWideError)
                if not (is_foreseen or "RESOURCE_EXHAUSTED" in str(error)):
                    raise
                if self._frozen or layout.width <= count:
                    remedy = (
                        "Export with a smaller --chunk_size"
                        if self._frozen
                        else "Lower the batch size"
                    )
                    raise MemoryError(
                        f"The device has too little memory to run {layout.width} at once of these "
                        f"clients. {remedy}, or use the threads backend."
                    ) from error
                narrower = int(layout.width / getattr(error, "excess", 2))
                self._widest = max(count, narrower // count * count)
            finally:
                self._pending = None

    def grow(self, *arguments: Any) -> None:
        """Lets the shapes that chunks are padded to grow as a call would, without running it."""
        given, size = self._given(arguments)
        for chunk, slot in itertools.product(self._chunks(given, size), self.layout.sequences):
            self._fed(given, chunk, slot)

    def _given(self, arguments: Sequence[Any]) -> tuple[dict[int, Any], int]:
        leaves = self.parameter.split(arguments if len(arguments) > 1 else arguments[0])
        given = dict(zip(self.layout.parameters, leaves, strict=True))
        return given, structure.cohort_size([given[slot] for slot in self.layout.at_clients])

    def _chunks(self, given: dict[int, Any], size: int) -> list[list[int]]:
        """Clients whose arrays are alike, longest first, so that little work goes to padding."""
        groups = collections.defaultdict(list)
        data = [given[slot] for slot in self.layout.sequences]
        lengths = [sum(map(len, own)) for own in zip(*data, strict=True)] or [0] * size
        for client in sorted(range(size), key=lengths.__getitem__, reverse=True):
            shapes = [array.shape[1:] for column in data for array in column[client].arrays]
            groups[tuple(shapes)].append(client)
        width = self.layout.width
        return [
            group[at : at + width]
            for group in groups.values()
            for at in range(0, len(group), width)
        ]

    def _run(self, given: dict[int, Any], size: int, keys: np.ndarray) -> list[Any]:
        chunks, whole = self._chunks(given, size), self._devices.whole
        # A result that is an argument, as a frozen weight is, then stays on the device too.
        given |= {slot: whole(given[slot]) for slot in self._shared if given[slot].ndim}
        shared = [v if (v := given[slot]).ndim else np.asarray(v) for slot in self._shared]
        feeders = [functools.partial(self._fed, given, chunk) for chunk in chunks]
        if len(chunks) == 1 and not self._has_stage_programs:
            fed = [array for slot in self._fed_slots for array in feeders[0](slot)]
            outputs = list(self._call("whole", [keys, *shared, *fed]))
        else:
            outputs = self.layout.run(self._call, keys, shared, feeders)
            self._has_stage_programs |= bool(chunks) and not self._frozen
        results = dict(given)
        if self._scalars:
            scalars = packing.scalars_of(np.asarray(outputs.pop(0)), [*self._scalars.values()])
            results.update(zip(self._scalars, scalars, strict=True))
        for slot, output in zip(self._made, outputs, strict=True):
            if slot in self._by_client:
                results[slot] = _in_order(output if isinstance(output, list) else [output], chunks)
            else:
                results[slot] = output if output.ndim else np.asarray(output)[()]
        return [results[slot] for slot in self.layout.results]

    @functools.cached_property
    def _by_client(self) -> set[int]:
        return {slot for stage in self.layout.stages for slot in stage["kept"]}

    def _call(self, name: str, arguments: list[Any]) -> Sequence[Any]:
        recipe, packed = packing.packed(arguments)
        packed = list(map(self._devices.whole, packed))
        signature = name, recipe, tuple([(array.shape, array.dtype) for array in packed])
        if (program := self._programs.get(signature)) is None:
            program = self._programs[signature] = self._compiler(signature, packed)
        outputs = program(*packed)
        # Waiting for the call before bounds memory, while this one's data is already sent.
        before, self._pending = self._pending, outputs[0] if outputs else None
        if before is not None:
            before.block_until_ready()
        return outputs

    def _fed(self, given: dict[int, Any], chunk: list[int], slot: int) -> list[Any]:
        layout, devices = self.layout, self._devices
        spare = layout.width - len(chunk)
        if slot == POSITIONS:
            return [devices.split_small(np.array(chunk + [-1] * spare))]
        members = [given[slot][client] for client in chunk]
        if slot in layout.sequences:
            shapes = [array.shape[1:] for array in members[0].arrays]
            capacity = layout.capacities.setdefault(f"{slot} {shapes}", Capacity())
            rows, sizes, *arrays = devices.stager.stage(members, layout.width, capacity)
            return [devices.split_small(rows), devices.split_small(sizes), *arrays]
        members += members[:1] * spare
        if not members[0].ndim:
            return [devices.split_small(np.array(members))]
        is_on_host = all(isinstance(member, _ON_HOST) for member in members)
        return [devices.split((np.stack if is_on_host else _stack)(members))]


_ON_HOST = np.ndarray, np.generic
_stack, _unstack = jax.jit(jnp.stack), jax.jit(jnp.unstack)


def _in_order(arrays: list[Any], chunks: list[list[int]]) -> list[Any]:
    """A member for each client. Large ones, such as control variates, stay on the device."""
    members: list[Any] = []
    for array, chunk in zip(arrays, chunks, strict=True):
        if array.nbytes > len(array) * _SMALL_BYTES:
            members += _unstack(array)[: len(chunk)]
        else:
            members += [row.copy() for row in np.asarray(array)[: len(chunk)]]
    return [members[place] for place in np.argsort(list(itertools.chain(*chunks)))]


def describe(signature: Signature) -> str:
    """The same under any NumPy."""
    name, *groups = signature
    return f"{name} {[[e and (e[0], e[1].name) for e in group] for group in groups]}"
