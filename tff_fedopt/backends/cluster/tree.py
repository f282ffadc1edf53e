"""Sums over a cohort in the order of one binary tree, whoever adds which part.

Floating-point addition is not associative. So the tree follows from the cohort alone, and a worker
gets whole branches of it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tff_fedopt.backends.threads.sums import add_to
from tff_fedopt.graphs.sparse_rows import SparseRows
from tff_fedopt.support import aligned

type Path = str
"""From the root, a 0 or a 1 for each branch taken."""
_SPARE_LEVELS = 2


def paths(costs: Sequence[int]) -> list[Path]:
    """Each client's leaf. At every fork the two sides cost about the same."""
    found = [""] * len(costs)
    pending = [sorted(range(len(costs)), key=lambda client: -costs[client])]
    while pending:
        if len(clients := pending.pop()) > 1:
            sides: tuple[list[int], list[int]] = [], []
            loads = [0, 0]
            for client in clients:
                side = int(loads[1] < loads[0])
                sides[side].append(client)
                loads[side] += costs[client] + 1
                found[client] += str(side)
            pending += sides
    return found


def shares(leaves: Sequence[Path], costs: Sequence[int], count: int) -> list[list[int]]:
    """At most `count` runs of neighbouring branches, so that each adds up to few sums."""
    depth = (count - 1).bit_length() + _SPARE_LEVELS * (count.bit_count() > 1)
    branches: dict[Path, list[int]] = {}
    for client in sorted(range(len(leaves)), key=leaves.__getitem__):
        branches.setdefault(leaves[client][:depth], []).append(client)
    loads = np.array([sum(costs[client] + 1 for client in own) for own in branches.values()])
    middles = (np.cumsum(loads) - loads / 2) / loads.sum()
    dealt: dict[int, list[int]] = {}
    for middle, own in zip(middles, branches.values(), strict=True):
        dealt.setdefault(int(middle * count), []).extend(own)
    return list(dealt.values())


class PartialSums:
    """Attributes: `sums` has the terms' totals for each branch whose sibling is not in yet."""

    def __init__(self, shapes: Sequence[Any]):
        self.sums: dict[Path, list[Any]] = {}
        self._shapes = shapes

    def add(self, path: Path, terms: list[Any]) -> None:
        while path and (sibling := path[:-1] + str(1 - int(path[-1]))) in self.sums:
            pair = [self.sums.pop(sibling), terms][:: 1 if sibling < path else -1]
            path, terms = path[:-1], list(map(_sum, *pair, self._shapes, strict=True))
        self.sums[path] = terms


def _sum(left: Any, right: Any, shape: Any) -> np.ndarray:
    if isinstance(left, SparseRows):
        add_to(total := np.zeros(shape, left.rows.dtype), left)
    else:
        total = aligned.copy(np.asarray(left))
    add_to(total, right)
    return total
