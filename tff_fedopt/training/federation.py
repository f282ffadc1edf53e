"""The clients of a run, and the rules by which they take part."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tff_fedopt.errors import InputError
from tff_fedopt.support import checks
from tff_fedopt.training.local_work import LocalWork
from tff_fedopt.training.sampling import Sampling


@dataclasses.dataclass(frozen=True)
class Federation:
    """Attributes:
    batches: from a client's number, the round and a number of epochs to its batches.
    sizes: gives every client's number of examples.
    cohort_seed: for cohorts; `seed` is for the rest.
    """

    ids: Sequence[Hashable]
    batches: Callable[[int, int, int], Any]
    sizes: Callable[[], np.ndarray]
    clients_per_round: int
    seed: int
    cohort_seed: int
    sampling: Sampling
    local_work: LocalWork

    def __post_init__(self) -> None:
        checks.at_least(1, clients_per_round=self.clients_per_round)
        checks.seed(seed=self.seed)
        available, work = len(self.ids) // self.sampling.groups, self.local_work
        if self.clients_per_round > available:
            raise InputError(
                f"clients_per_round is {self.clients_per_round}, but there are only {available} "
                f"training clients{' available at a time' * (self.sampling.groups > 1)}."
            )
        if work.drop_stragglers and not work.on_time(self.clients_per_round):
            raise InputError("Dropping that share of stragglers leaves no client in a round.")

    def cohort(self, round_number: int) -> tuple[list[int], list[Any]]:
        size, data = self.clients_per_round, []
        drawn = self.sampling.cohort(
            len(self.ids), size, self.cohort_seed, round_number, self.sizes
        )
        jobs = self.local_work.jobs(
            drawn, self.ids, self.seed, round_number, independent=self.sampling.method == "poisson"
        )
        for job in jobs:
            batches = self.batches(job.client, round_number, job.epochs)
            data.append(batches if job.max_steps is None else batches.take(job.max_steps))
        return [job.client for job in jobs], data

    def expected_visitors(self, rounds: int) -> int:
        missed = (1 - self.clients_per_round / len(self.ids)) ** rounds
        return round(len(self.ids) * (1 - missed))
