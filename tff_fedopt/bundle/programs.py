"""Loads what `recording` saved, on whatever JAX is installed."""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tff_fedopt.data.batches import Batches
from tff_fedopt.errors import InputError
from tff_fedopt.runtime import gpus, structure
from tff_fedopt.runtime.keys import Keys
from tff_fedopt.runtime.xla.runner import Devices, Layout, Runner, signature
from tff_fedopt.runtime.xla.staging import Capacity

PLATFORMS = ("cuda", "cpu")


def first_device(resident_bytes: int) -> Devices:
    jax.config.update("jax_enable_x64", True)
    return Devices(gpus.jax_devices()[:1], resident_bytes=resident_bytes)


def load(folder: Path, devices: Devices, keys: Keys) -> Runner:
    index, device = json.loads((folder / "index.json").read_text()), jax.local_devices()[0]
    platform = devices.whole(
        np.int64(PLATFORMS.index("cpu" if device.platform == "cpu" else "cuda"))
    )

    @functools.cache
    def compiled(file: str) -> Any:
        # StableHLO is stable for years, where `jax.export`'s own format lasts six months.
        client, module = device.client, (folder / file).read_bytes()
        if not hasattr(client, "compile_and_load"):
            return client.compile(module)
        from jax.extend import backend

        return client.compile_and_load(module, [device], backend.get_compile_options(1, 1))  # type: ignore[attr-defined]

    def kernels(name: str, arguments: list[Any]) -> list[Any]:
        program = index["programs"].get(signature(name, arguments))
        if program is None:
            raise InputError(f"{folder} was not exported for data of these shapes.")
        return compiled(program["file"]).execute(
            [platform, *(arguments[i] for i in program["arguments"])]
        )

    layout = Layout(**index["layout"])
    layout.capacities = {
        key: Capacity(**sizes) for key, sizes in index["layout"]["capacities"].items()
    }
    parameter, result = (
        structure.from_json(index[side], _read) for side in ("parameter", "result")
    )
    return Runner(layout, parameter, result, kernels, devices, keys, frozen=True)


def _read(leaf: Any) -> Any:
    if isinstance(leaf, Batches):
        return dataclasses.replace(leaf, arrays=jax.tree_util.tree_leaves(leaf.arrays))
    return leaf


def restore(like: structure.Structure, path: Path) -> Any:
    """A value saved as its leaves, by `np.savez(path, *leaves)`."""
    with np.load(path) as leaves:
        return like.join((leaves[f"arr_{n}"] for n in range(like.width)), 0)
