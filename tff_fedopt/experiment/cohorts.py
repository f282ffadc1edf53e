"""The federation that settings describe."""

import numpy as np
import tree

from tff_fedopt.data.batches import Batches
from tff_fedopt.data.clients import Clients
from tff_fedopt.data.examples import check_size
from tff_fedopt.errors import InputError
from tff_fedopt.support import seeds
from tff_fedopt.support.options import Settings
from tff_fedopt.training.federation import Federation
from tff_fedopt.training.local_work import LocalWork
from tff_fedopt.training.sampling import Sampling


def federation_for(settings: Settings, clients: Clients) -> Federation:
    limit = settings.max_elements_per_client

    def batches(client: int, round_number: int, epochs: int) -> Batches:
        shuffle = seeds.generator(settings.seed, "shuffle", round_number, client)
        return clients.batches(client, settings.client_batch_size, limit, epochs, shuffle)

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
