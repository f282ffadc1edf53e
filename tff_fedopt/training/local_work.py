"""How much each client does in a round: a function of the seed and the round."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tff_fedopt.errors import InputError
from tff_fedopt.support import checks, seeds


class Job(NamedTuple):
    client: int
    epochs: int
    max_steps: int | None


@dataclasses.dataclass(frozen=True)
class LocalWork:
    """How long each client trains. Its weight stays that of its data, whatever it does.

    Attributes:
      epochs: passes over the client's data; or a mapping from each client's id to that.
      max_epochs: if given, each round draws each client's epochs from `epochs` up to this.
      max_steps: a cap on batches; or a mapping from client ids to their caps.
      straggler_fraction: this share of each cohort does from 1 to `epochs - 1` epochs.
      drop_stragglers: leave those clients out instead.

    Example:
      >>> local_work = tff_fedopt.LocalWork(epochs=5, straggler_fraction=0.5)
    """

    epochs: int | Mapping[Any, int] = 1
    max_epochs: int | None = None
    max_steps: int | Mapping[Any, int] | None = None
    straggler_fraction: float = 0.0
    drop_stragglers: bool = False

    def __post_init__(self) -> None:
        checks.fraction(straggler_fraction=self.straggler_fraction)
        for epochs in _each(self.epochs):
            checks.at_least(1, epochs=epochs)
            checks.at_least(
                epochs, max_epochs=epochs if self.max_epochs is None else self.max_epochs
            )
            if epochs < 2 and self.straggler_fraction and not self.drop_stragglers:
                raise InputError("Stragglers do fewer epochs than others, so train at least two.")
        for steps in _each(self.max_steps):
            checks.at_least(1, max_steps=steps)

    @property
    def is_equal(self) -> bool:
        """Whether the batches that clients train on are in proportion to their data."""
        unequal = self.max_epochs or self.max_steps or self.straggler_fraction
        return not (unequal or isinstance(self.epochs, Mapping))

    def on_time(self, cohort_size: int) -> int:
        return round(cohort_size * (1 - self.straggler_fraction))

    def jobs(
        self,
        cohort: np.ndarray,
        ids: Sequence[Hashable],
        seed: int,
        round_number: int,
        *,
        independent: bool = False,
    ) -> list[Job]:
        """An `independent` client's job does not depend on who else is in the cohort."""
        rng = seeds.generator(seed, "local work", round_number)
        jobs = []
        for client, rank in zip(cohort.tolist(), rng.permutation(len(cohort)), strict=True):
            epochs, steps = self.epochs, self.max_steps
            if isinstance(epochs, Mapping):
                if ids[client] not in epochs:
                    raise InputError(f"LocalWork.epochs has no entry for client {ids[client]!r}.")
                epochs = epochs[ids[client]]
            if self.max_epochs:
                if independent:
                    rng = seeds.generator(seed, "local work", round_number, client)
                epochs = int(rng.integers(epochs, self.max_epochs + 1))
            if rank >= self.on_time(len(cohort)):
                if self.drop_stragglers:
                    continue
                epochs = int(rng.integers(1, epochs))
            cap = steps.get(ids[client]) if isinstance(steps, Mapping) else steps
            jobs.append(Job(client, epochs, cap))
        return jobs


def _each(amount: int | Mapping[Any, int] | None) -> list[int]:
    if isinstance(amount, Mapping):
        return list(amount.values())
    return [] if amount is None else [amount]
