"""Where arrays go, and how much room there is."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tff_fedopt.backends.xla.staging import Stager

_WIDEST = {"cpu": 2, "gpu": 128}
"""Clients at once on one device. Wider chunks pad more, and a CPU gains nothing from them."""


class Devices:
    """Several devices split each chunk between them.

    Attributes:
      memory_bytes: what one program may use on each, if the device says.
    """

    def __init__(
        self, devices: Sequence[Any], widest: int | None = None, resident_bytes: int | None = None
    ):
        self.count, first = len(devices), devices[0]
        self.description = f"{self.count} x {first.device_kind}"
        self.widest = widest or _WIDEST.get(first.platform, _WIDEST["gpu"]) * self.count
        mesh = Mesh(np.array(devices), ("clients",))
        self._whole, self._split = (
            NamedSharding(mesh, PartitionSpec(*a)) for a in ([], ["clients"])
        )
        limit = (first.memory_stats() or {}).get("bytes_limit")
        self.memory_bytes = limit and limit * 3 // 4
        if resident_bytes is None:
            resident_bytes = (limit or 8 << 30) // 4
        self.stager = Stager(self.whole, resident_bytes)

    def whole(self, value: Any) -> Any:
        is_there = isinstance(value, jax.Array) and value.committed
        return value if is_there else jax.device_put(value, self._whole)

    def split(self, value: Any) -> Any:
        return jax.device_put(value, self._split)

    def split_small(self, value: np.ndarray) -> Any:
        """For one device it stays here, and goes with the program's other small arguments."""
        return value if self.count == 1 else self.split(value)
