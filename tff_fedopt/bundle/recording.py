"""Saves a computation as StableHLO, for every shape that some calls of it need."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import tensorflow_federated as tff
from jax import export

from tff_fedopt.backends import gpus
from tff_fedopt.backends.keys import Keys
from tff_fedopt.backends.plan import structure
from tff_fedopt.backends.xla import packing
from tff_fedopt.backends.xla.context import structures_of
from tff_fedopt.backends.xla.devices import Devices
from tff_fedopt.backends.xla.programs import programs_of
from tff_fedopt.backends.xla.runner import Runner, Signature, describe

PLATFORMS = ("cuda", "cpu")
"""Each has programs of its own: in a shared one the host would choose before every product."""
type Calls = Sequence[tuple[Any, ...]]


def traced(
    computation: tff.Computation, calls: Calls, width: int, resident_bytes: int
) -> tuple[Runner, dict[Signature, Any]]:
    """A runner that computes nothing, and the jitted functions that `calls` made it ask for.

    `calls` are tuples of arguments, which between them must reach the largest shapes.
    """
    layout, functions = programs_of(computation)
    layout.width = width
    asked: dict[Signature, Any] = {}

    def compiler(signature: Signature, arguments: list[Any]) -> Any:
        name, recipe, _ = signature
        asked[signature] = jax.jit(packing.unpacking(functions[name], recipe))
        results = asked[signature].eval_shape(*shapes_of(signature))
        return lambda *_: [jnp.zeros(result.shape, result.dtype) for result in results]

    devices = Devices(gpus.jax_devices()[:1], resident_bytes=resident_bytes)
    runner = Runner(layout, *structures_of(computation), compiler, devices, Keys(), frozen=True)
    with jax.enable_x64():
        for arguments in calls:
            runner.grow(*arguments)
        for arguments in calls:
            runner(*arguments)
    return runner, asked


def shapes_of(signature: Signature, sharding: Any = None) -> list[Any]:
    return [jax.ShapeDtypeStruct(*entry, sharding=sharding) for entry in signature[2]]


def record(
    computation: tff.Computation, calls: Calls, folder: Path, width: int, resident_bytes: int
) -> None:
    runner, functions = traced(computation, calls, width, resident_bytes)
    folder.mkdir(parents=True)
    programs: dict[str, Any] = {platform: {} for platform in PLATFORMS}
    for number, (signature, function) in enumerate(functions.items()):
        for platform in PLATFORMS:
            with jax.enable_x64():
                exported = export.export(function, platforms=[platform])(*shapes_of(signature))
            file, kept = f"{number}.{platform}.mlirbc", exported.module_kept_var_idx
            (folder / file).write_bytes(exported.mlir_module_serialized)
            programs[platform][describe(signature)] = {"file": file, "arguments": kept}
    index = {
        "layout": dataclasses.asdict(runner.layout),
        "parameter": structure.to_json(runner.parameter),
        "result": structure.to_json(runner.result),
        "programs": programs,
    }
    (folder / "index.json").write_text(json.dumps(index))
