"""Setting examples aside for validation and testing."""

import numpy as np

from tff_fedopt.data.partition import Rng, ranks_within
from tff_fedopt.errors import InputError

TRAIN, VALIDATION, TEST = range(3)


def hold_out(owners: np.ndarray, unit: str, validation: float, test: float, rng: Rng) -> np.ndarray:
    """Each example's split. `unit` is `examples`, some of each client's, or whole `clients`."""
    if validation + test >= 1:
        raise InputError("--validation_fraction and --test_fraction leave nothing to train on.")
    if unit == "clients":
        present, owners = np.unique(owners, return_inverse=True)
        counts = [
            max(1, round(share * len(present))) if share else 0 for share in (test, validation)
        ]
        ranks = rng.permutation(len(present))[owners]
        tested, held = counts[0], sum(counts)
    else:
        sizes, ranks = np.bincount(owners), ranks_within(owners, rng)
        # Rounding at random keeps the totals right among small clients; each keeps one to train on.
        noise = rng.random(len(sizes))
        tested, held = (
            np.minimum(np.floor(share * sizes + noise), sizes - 1)[owners]
            for share in (test, test + validation)
        )
    splits = np.where(ranks < tested, TEST, np.where(ranks < held, VALIDATION, TRAIN))
    wanted = {"training": True, "validation": validation, "testing": test}
    for split, (name, share) in enumerate(wanted.items()):
        if share and not np.any(splits == split):
            raise InputError(
                f"Holding out {unit} leaves none for {name}: there are {len(owners)} examples and "
                f"{len(np.unique(owners))} clients. Change --holdout or its fractions."
            )
    return splits
