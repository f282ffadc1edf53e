"""A split's arrays in a folder, memory-mapped when read."""

import collections
import io
import json
import math
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tree

from tff_fedopt.data.clients import ArrayClients, Clients, digest

_COMPRESSED = "clients.zlib"


def write(
    folder: Path, ids: Sequence[str], clients: Iterable[Any], *, compress: bool = False
) -> None:
    """Takes a client's arrays at a time. Clients whose arrays are alike share files.

    Compressed clients share one file, and are unpacked each time that they are read.
    """
    ends = [0]
    layouts: dict[str, int] = {}
    groups, sizes, digests, nesting = [], [], [], None
    for structure in clients:
        arrays, nesting = tree.flatten(structure), tree.map_structure(lambda _: 0, structure)
        layout = json.dumps([(array.dtype.name, array.shape[1:]) for array in arrays])
        groups.append(layouts.setdefault(layout, len(layouts)))
        sizes.append(len(arrays[0]))
        digests.append(digest(arrays))
        if compress:
            with (folder / _COMPRESSED).open("ab") as file:
                ends.append(ends[-1] + file.write(compressed(arrays)))
            continue
        for number, array in enumerate(arrays):
            with (folder / f"{groups[-1]}.{number}.bin").open("ab") as column:
                column.write(array.tobytes())
    index = {"ids": list(ids), "sizes": sizes, "groups": groups, "nesting": nesting}
    index |= {"layouts": list(map(json.loads, layouts)), "fingerprint": digest(np.array(digests))}
    (folder / "index.json").write_text(json.dumps(index | ({"ends": ends} if compress else {})))


def compressed(arrays: Any) -> bytes:
    return zlib.compress(b"".join(array.tobytes() for array in tree.flatten(arrays)), level=1)


class StoredClients(Clients):
    def __init__(self, folder: Path):
        index = json.loads((folder / "index.json").read_text())
        self.ids, self.sizes = index["ids"], np.array(index["sizes"], np.int64)
        self.groups = np.array(index["groups"])
        self._fingerprint, self._parts = index["fingerprint"], []
        self._folder, self._index = folder, index
        for group, layout in enumerate([] if "ends" in index else index["layouts"]):
            sizes = self.sizes[self.groups == group]
            arrays = [
                np.asarray(
                    np.memmap(folder / f"{group}.{n}.bin", dtype, "r", shape=(sizes.sum(), *shape))
                )
                if sizes.any()
                else np.empty((0, *shape), dtype)
                for n, (dtype, shape) in enumerate(layout)
            ]
            self._parts.append(
                ArrayClients([], sizes, tree.unflatten_as(_tuples(index["nesting"]), arrays))
            )
        counts: collections.Counter[int] = collections.Counter()
        self._places = []
        for group in index["groups"]:
            self._places.append(counts[group])
            counts[group] += 1

    def examples(self, client: int, limit: int | None = None) -> Any:
        if "ends" not in self._index:
            return self._parts[self.groups[client]].examples(self._places[client], limit)
        start, end = self._index["ends"][client : client + 2]
        content = np.fromfile(self._folder / _COMPRESSED, np.uint8, end - start, offset=start)
        stream, arrays = io.BytesIO(zlib.decompress(content.data)), []
        for dtype, trailing in self._index["layouts"][self.groups[client]]:
            shape = self.sizes[client], *trailing
            own = stream.read(math.prod(shape) * np.dtype(dtype).itemsize)
            arrays.append(np.frombuffer(own, dtype).reshape(shape)[:limit])
        return tree.unflatten_as(_tuples(self._index["nesting"]), arrays)

    @property
    def fingerprint(self) -> str:
        return self._fingerprint


def _tuples(nesting: Any) -> Any:
    return tuple(map(_tuples, nesting)) if isinstance(nesting, list) else nesting
