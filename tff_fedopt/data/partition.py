"""Seeded ways to deal pooled examples out to clients.

Each takes the labels, the number of clients and a generator, and gives each example's client.
"""

from collections.abc import Callable

import numpy as np

from tff_fedopt.errors import InputError

Rng = np.random.Generator


def _deal(order: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Cuts `order` into consecutive runs, sized in proportion to `shares`."""
    ends = np.rint(np.cumsum(shares) / np.sum(shares) * len(order))
    owners = np.empty(len(order), np.int64)
    owners[order] = np.searchsorted(ends, np.arange(len(order)), side="right")
    return owners


def _by_label(labels: np.ndarray, rng: Rng) -> np.ndarray:
    shuffled = rng.permutation(len(labels))
    return shuffled[np.argsort(labels[shuffled], kind="stable")]


def _log_gamma(shapes: np.ndarray, rng: Rng) -> np.ndarray:
    """In logarithms, since for a small shape every draw underflows."""
    return np.log(rng.gamma(shapes + 1)) - rng.exponential(size=len(shapes)) / shapes


def iid(labels: np.ndarray, clients: int, rng: Rng) -> np.ndarray:
    return _deal(rng.permutation(len(labels)), np.ones(clients))


def dirichlet(labels: np.ndarray, clients: int, rng: Rng, *, alpha: float) -> np.ndarray:
    """Each label is shared among the clients in proportions drawn from Dirichlet(alpha)."""
    owners = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        logs = _log_gamma(np.full(clients, alpha), rng)
        owners[rows] = _deal(rng.permutation(len(rows)), np.exp(logs - logs.max()))
    return owners


def dirichlet_by_client(labels: np.ndarray, clients: int, rng: Rng, *, alpha: float) -> np.ndarray:
    """Equal clients, each with a mix of labels from Dirichlet(alpha * their shares) (Hsu et al.).

    No example is used twice, so a client whose labels have run out draws among the others.
    """
    left = np.unique(labels, return_counts=True)[1]
    shapes, taken = alpha * left / left.sum(), []
    for size in np.bincount(iid(labels, clients, rng), minlength=clients):
        logs, counts = _log_gamma(shapes, rng), np.zeros_like(left)
        while wanted := size - counts.sum():
            open_logs = np.where(counts < left, logs, -np.inf)
            mix = np.exp(open_logs - open_logs.max())
            counts = np.minimum(counts + rng.multinomial(wanted, mix / mix.sum()), left)
        left = left - counts
        taken.append(np.repeat(np.arange(len(left)), counts))
    holders = np.repeat(np.arange(clients), list(map(len, taken)))
    owners = np.empty(len(labels), np.int64)
    owners[_by_label(labels, rng)] = holders[np.argsort(np.concatenate(taken), kind="stable")]
    return owners


def shards(labels: np.ndarray, clients: int, rng: Rng, *, per_client: int) -> np.ndarray:
    """Examples sorted by label are cut into equal shards, dealt at random (McMahan et al.)."""
    count = clients * per_client
    return rng.permutation(count)[_deal(_by_label(labels, rng), np.ones(count))] // per_client


def similarity(labels: np.ndarray, clients: int, rng: Rng, *, percent: float) -> np.ndarray:
    """`percent` of the examples are dealt IID, the rest sorted by label (Karimireddy et al.)."""
    mixed, rest = np.split(rng.permutation(len(labels)), [round(len(labels) * percent / 100)])
    owners = np.empty(len(labels), np.int64)
    owners[mixed] = iid(labels[mixed], clients, rng)
    owners[rest] = _deal(_by_label(labels[rest], rng), np.ones(clients))
    return owners


def skewed(labels: np.ndarray, clients: int, rng: Rng, *, sigma: float) -> np.ndarray:
    """IID examples, in log-normally distributed amounts."""
    logs = rng.normal(0, sigma, clients)
    return _deal(rng.permutation(len(labels)), np.exp(logs - logs.max()))


METHODS: dict[str, Callable[..., np.ndarray]] = {
    method.__name__: method
    for method in (iid, dirichlet, dirichlet_by_client, shards, similarity, skewed)
}


def partition(
    method: str, labels: np.ndarray, clients: int, rng: Rng, **options: float
) -> np.ndarray:
    """Each example's client. A client left with nothing takes one example from the largest."""
    if clients > len(labels):
        raise InputError(f"{len(labels)} examples cannot be split among {clients} clients.")
    owners = METHODS[method](labels, clients, rng, **options)
    sizes = np.bincount(owners, minlength=clients)
    empty = np.flatnonzero(sizes == 0)
    owners[np.argsort(-ranks_within(owners, rng), kind="stable")[: len(empty)]] = empty
    return owners


def ranks_within(owners: np.ndarray, rng: Rng) -> np.ndarray:
    """Numbers each client's examples from zero, in random order."""
    order, sizes = _by_label(owners, rng), np.bincount(owners)
    ranks = np.empty(len(owners), np.int64)
    ranks[order] = np.arange(len(owners)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks
