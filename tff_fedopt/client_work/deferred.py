"""A term that plain SGD would add to every row of an embedding at every step, added only once."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from tff_fedopt.optimizers import Optimizer, State
from tff_fedopt.support import tensors
from tff_fedopt.support.tensors import Tensors


@dataclasses.dataclass(frozen=True)
class Deferred:
    """The weights at `positions` are held without `steps` steps along their `terms`."""

    positions: Sequence[int]
    terms: Tensors
    steps: Any
    optimizer: Optimizer
    state: State

    def applied(self, held: Tensors) -> Tensors:
        """The true weights. A backend need work out only the rows that are read."""
        if not self.positions:
            return held
        weights, terms = ([each[at] for at in self.positions] for each in (held, self.terms))
        _, stepped = self.optimizer.next(self.state, weights, tensors.scale(terms, self.steps))
        true = dict(zip(self.positions, stepped, strict=True))
        return [true.get(at, weight) for at, weight in enumerate(held)]

    def chosen(self, own: Sequence[Any], others: Sequence[Any]) -> list[Any]:
        return [own[at] if at in self.positions else other for at, other in enumerate(others)]
