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

from tff_fedopt.bundle.programs import PLATFORMS
from tff_fedopt.runtime import gpus, structure
from tff_fedopt.runtime.keys import Keys
from tff_fedopt.runtime.xla.context import runner_for
from tff_fedopt.runtime.xla.runner import Devices, signature


def record(
    computation: tff.Computation,
    calls: Sequence[tuple[Any, ...]],
    folder: Path,
    width: int,
    resident_bytes: int,
) -> None:
    """`calls` are tuples of arguments, which between them must reach the largest shapes."""
    exported: dict[str, Any] = {}
    used: list[str] = []

    def compiler(functions: dict[str, Any]) -> Any:
        def kernels(name: str, arguments: list[Any]) -> list[Any]:
            used.append(key := signature(name, arguments))
            if key not in exported:
                shapes = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arguments]
                exported[key] = export.export(jax.jit(functions[name]), platforms=PLATFORMS)(
                    *shapes
                )
            return [jnp.zeros(result.shape, result.dtype) for result in exported[key].out_avals]

        return kernels

    devices = Devices(gpus.jax_devices()[:1], resident_bytes=resident_bytes)
    runner = dataclasses.replace(runner_for(computation, devices, Keys(), compiler), frozen=True)
    runner.layout.width = width
    with jax.enable_x64():
        for _ in range(2):  # the first pass lets the shapes grow
            used.clear()
            for arguments in calls:
                runner(*arguments)
    folder.mkdir(parents=True)
    programs = {}
    for number, key in enumerate(dict.fromkeys(used)):
        (folder / f"{number}.mlirbc").write_bytes(exported[key].mlir_module_serialized)
        programs[key] = {"file": f"{number}.mlirbc", "arguments": exported[key].module_kept_var_idx}
    index = {
        "layout": dataclasses.asdict(runner.layout),
        "parameter": structure.to_json(runner.parameter),
        "result": structure.to_json(runner.result),
        "programs": programs,
    }
    (folder / "index.json").write_text(json.dumps(index))
