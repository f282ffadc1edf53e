"""The execution context that runs cohorts as XLA programs."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.backends import gpus
from tff_fedopt.backends.compiled import ByComputation
from tff_fedopt.backends.keys import Keys
from tff_fedopt.backends.plan import values
from tff_fedopt.backends.plan.structure import Structure
from tff_fedopt.backends.threads.context import ThreadsContext
from tff_fedopt.backends.xla import compilation_cache, packing
from tff_fedopt.backends.xla.devices import Devices
from tff_fedopt.backends.xla.programs import programs_of
from tff_fedopt.backends.xla.runner import Runner, Signature, TooWideError
from tff_fedopt.data.batches import Batches
from tff_fedopt.errors import LoweringError


@dataclasses.dataclass
class _Route:
    on_host: bool
    runner: Runner | None = None


class XlaContext(tff.framework.SyncContext):
    """Lowers each computation that takes clients' data. The rest is light, and goes to `host`.

    Args:
      fall_back: run on `host`, with a warning, what cannot be lowered.
    """

    def __init__(
        self, host: ThreadsContext, devices: Devices | None = None, *, fall_back: bool = False
    ):
        compilation_cache.enable()
        self._host, self._fall_back, self.keys = host, fall_back, host.keys
        self._devices = devices or Devices(gpus.jax_devices())
        self._routes = ByComputation(lambda comp: _Route(on_host=not _takes_client_data(comp)))
        self.name, self.device = "xla", self._devices.description

    def invoke(self, comp: tff.Computation, arg: Any) -> Any:
        route = self._routes[comp]
        if not route.on_host:
            try:
                if route.runner is None:
                    route.runner = _runner_for(comp, self._devices, self.keys)
                with jax.enable_x64():
                    return route.runner(arg)
            except LoweringError as error:
                if not self._fall_back:
                    raise LoweringError(f"{error} The threads backend can run it.") from error
                logging.warning("%s Running it on the CPU, with the threads backend.", error)
                route.on_host = True
                self.name, self.device = self._host.name, self._host.device
        return self._host.invoke(comp, arg)


def _jitted(devices: Devices, function: Callable[..., Any], arguments: list[Any]) -> Any:
    program = jax.jit(function)
    if devices.memory_bytes:
        use: Any = program.lower(*arguments).compile().memory_analysis()
        excess = (use.temp_size_in_bytes + use.output_size_in_bytes) / devices.memory_bytes
        if excess > 1:
            raise TooWideError(excess)
    return program


def _runner_for(computation: tff.Computation, devices: Devices, keys: Keys) -> Runner:
    layout, functions = programs_of(computation, narrows=devices.count == 1)

    def compiler(signature: Signature, arguments: list[Any]) -> Any:
        name, recipe, _ = signature
        return _jitted(devices, packing.unpacking(functions[name], recipe), arguments)

    return Runner(layout, *structures_of(computation), compiler, devices, keys)


def structures_of(computation: tff.Computation) -> tuple[Structure, Structure]:
    """Of the parameter, read as a runner takes it, and of the result."""
    return values.signature_of(computation, _reader)


def _takes_client_data(computation: tff.Computation) -> bool:
    parameter = computation.type_signature.parameter
    return parameter is not None and tff.types.contains(
        parameter,
        lambda t: (
            values.per_client(t)
            and any(isinstance(x, tff.SequenceType) for x in values.leaf_types(t))
        ),
    )


def _reader(leaf_type: tff.Type) -> Callable[[Any], Any]:
    check = values.leaf_reader(leaf_type)
    if isinstance(leaf_type, tff.SequenceType):
        element = values.element_of(leaf_type.element)
        if any(spec.dtype == tf.string or not spec.shape.rank for spec in element.specs):
            raise LoweringError(f"XLA takes batches of numbers, not {leaf_type.element}.")
        return lambda value: _flat_batches(check(value), element)
    expected = leaf_type.shape, leaf_type.dtype
    return lambda v: v if isinstance(v, jax.Array) and (v.shape, v.dtype) == expected else check(v)


def _flat_batches(sequence: Any, element: Any) -> Batches:
    if isinstance(sequence, Batches):
        return dataclasses.replace(sequence, arrays=element.split(sequence.arrays))
    nothing = [
        np.empty([0, *(n or 1 for n in s.shape[1:])], s.dtype.as_numpy_dtype) for s in element.specs
    ]
    batches = [list(map(np.asarray, element.split(batch))) for batch in sequence] or [nothing]
    shapes = {tuple(array.shape[1:] for array in batch) for batch in batches}
    if len(shapes) > 1 or any(len(set(map(len, batch))) > 1 for batch in batches):
        raise LoweringError("A client's batches differ in more than their number of rows.")
    bounds = np.unique(np.cumsum([0, *(len(batch[0]) for batch in batches)]))
    return Batches(
        list(map(np.concatenate, zip(*batches, strict=True))), np.arange(bounds[-1]), bounds
    )
