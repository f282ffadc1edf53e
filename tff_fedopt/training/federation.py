"""The clients of a run, and the rules by which they take part."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import tree

from tff_fedopt import checks, seeds
from tff_fedopt.data.batches import Batches
from tff_fedopt.data.clients import Clients
from tff_fedopt.data.examples import check_size
from tff_fedopt.errors import InputError
from tff_fedopt.options import Settings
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


def federation_for(settings: Settings, clients: Clients) -> Federation:
    limit = settings.max_elements_per_client

    def batches(client: int, round_number: int, epochs: int) -> Batches:
        shuffle = seeds.generator(settings.seed, "shuffle", round_number, client)
        arrays = clients.examples(client, limit)
        return Batches.of(arrays, settings.client_batch_size, epochs=epochs, shuffle=shuffle)

    size, cohort_seed = settings.clients_per_round, settings.client_datasets_random_seed
    if "clients_per_round" not in settings.given:
        size = max(1, min(size, len(clients) // settings.availability_groups))
    if settings.centralised:
        return _pooled(settings, clients, size)
    sampling = Sampling(
        settings.sampling,
        settings.client_dropout,
        settings.availability_groups,
        settings.rounds_per_turn,
        secret=settings.privacy != "none" and not settings.get("dp_reproducible"),
    )
    local_work = LocalWork(
        epochs=settings.client_epochs_per_round,
        max_epochs=settings.client_max_epochs,
        max_steps=settings.client_max_steps,
        straggler_fraction=settings.straggler_fraction,
        drop_stragglers=settings.drop_stragglers,
    )
    return Federation(
        ids=clients.ids,
        batches=batches,
        sizes=lambda: clients.sizes.clip(max=limit) if limit else clients.sizes,
        clients_per_round=size,
        seed=settings.seed,
        cohort_seed=settings.seed if cohort_seed is None else cohort_seed,
        sampling=sampling,
        local_work=local_work,
    )


def _pooled(settings: Settings, clients: Clients, cohort_size: int) -> Federation:
    """One client, which has a fresh sample of everyone's examples in each round."""
    if settings.privacy != "none":
        raise InputError("--centralised has no clients to keep private.")
    limit = settings.max_elements_per_client
    total = int(clients.sizes.clip(max=limit or None, min=0).sum())
    first = tree.flatten(clients.examples(int(clients.sizes.argmax()), 1))
    check_size(total * sum(array.nbytes for array in first), "The pooled data")
    try:
        pool = clients.pooled(limit)
    except ValueError:
        raise InputError("This task's clients differ in shape, so they cannot be pooled.") from None
    count = min(total, max(1, round(total * cohort_size / len(clients))))

    def batches(_: int, round_number: int, epochs: int) -> Batches:
        rng = seeds.generator(settings.seed, "pooled", round_number)
        rows = rng.choice(total, count, replace=False)
        sample = tree.map_structure(lambda array: array[rows], pool)
        return Batches.of(sample, settings.client_batch_size, epochs=epochs, shuffle=rng)

    work, seed = LocalWork(settings.client_epochs_per_round), settings.seed
    return Federation(
        ["pooled"], batches, lambda: np.array([count]), 1, seed, seed, Sampling(), work
    )
