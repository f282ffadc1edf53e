"""Loads what `recording` saved, on whatever JAX is installed."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tff_fedopt.backends import gpus
from tff_fedopt.backends.keys import Keys
from tff_fedopt.backends.plan import structure
from tff_fedopt.backends.xla.devices import Devices
from tff_fedopt.backends.xla.layout import Layout
from tff_fedopt.backends.xla.runner import Runner, Signature, describe
from tff_fedopt.backends.xla.staging import Capacity
from tff_fedopt.data.batches import Batches
from tff_fedopt.errors import InputError
from tff_fedopt.support.internals import of_jax


def first_device(resident_bytes: int) -> Devices:
    jax.config.update("jax_enable_x64", True)
    return Devices(gpus.jax_devices()[:1], resident_bytes=resident_bytes)


def load(folder: Path, devices: Devices, keys: Keys) -> Runner:
    index, device = json.loads((folder / "index.json").read_text()), jax.local_devices()[0]
    programs = index["programs"]["cpu" if device.platform == "cpu" else "cuda"]

    def compiler(signature: Signature, _: list[Any]) -> Any:
        program = programs.get(describe(signature))
        if program is None:
            raise InputError(f"{folder} was not exported for data of these shapes.")
        run = of_jax.compiled((folder / program["file"]).read_bytes(), device)
        return lambda *arguments: run([arguments[i] for i in program["arguments"]])

    layout = Layout(**index["layout"])
    layout.capacities = {
        key: Capacity(**sizes) for key, sizes in index["layout"]["capacities"].items()
    }
    parameter, result = (
        structure.from_json(index[side], _read) for side in ("parameter", "result")
    )
    return Runner(layout, parameter, result, compiler, devices, keys, frozen=True)


def _read(leaf: Any) -> Any:
    if isinstance(leaf, Batches):
        return Batches(jax.tree.leaves(leaf.arrays), leaf.rows, leaf.bounds)
    return leaf if hasattr(leaf, "ndim") else np.asarray(leaf)


def restore(like: structure.Structure, path: Path) -> Any:
    """A value saved as its leaves, by `np.savez(path, *leaves)`."""
    with np.load(path) as leaves:
        return like.join((leaves[f"arr_{n}"] for n in range(like.width)), 0)
