"""Seeded clients, schedule and initial weights shared by every peer (NumPy only).

RandomState is used because its streams are frozen across NumPy versions.
Weights use the Keras layout: dense [in, out], conv HWIO, LSTM gates i, f, g, o.
"""

import functools
import itertools
import json
import os
import resource
import sys
import time
from dataclasses import dataclass, replace

import numpy as np
import ordinary

CLIENTS = int(os.environ.get("PEER_CLIENTS", 0))  # a round's cohort, if not the workload's own
POOL = max(200, CLIENTS)
WARMUP_ROUNDS = 1 if CLIENTS >= 100 else 2
ADAM_B1, ADAM_B2, ADAM_EPS = 0.9, 0.99, 1e-3
VOCAB, SEQ_LEN, EMBED, HIDDEN = 10004, 20, 96, 670
WORDS, TAGS, MAX_WORDS = 10000, 500, 32
AE_DIMS = (784, 1000, 500, 250, 30, 250, 500, 1000, 784)
AE_LINEAR_LAYER = 3

_SIGMA = float(np.sqrt(np.log1p((77 / 198) ** 2)))
_EMNIST = (198 * float(np.exp(-(_SIGMA**2) / 2)), _SIGMA, 20, 420)


@dataclass(frozen=True)
class Workload:
    name: str
    clients_per_round: int
    batch_size: int
    size_law: tuple  # lognormal median, sigma, then the clip range
    client_lr: float
    server_lr: float

    @property
    def fed_adam_options(self):
        rates = {"client_learning_rate": self.client_lr, "server_learning_rate": self.server_lr}
        return rates | {"beta_1": ADAM_B1, "beta_2": ADAM_B2, "epsilon": ADAM_EPS}

    def sizes(self):
        median, sigma, low, high = self.size_law
        draw = np.random.RandomState(0).lognormal(np.log(median), sigma, POOL)
        return np.clip(np.rint(draw), low, high).astype(int)

    def schedule(self, rounds):
        """Client ids per round. A longer schedule extends a shorter one."""
        rng = np.random.RandomState(1)
        return [
            rng.choice(POOL, self.clients_per_round, replace=False).tolist() for _ in range(rounds)
        ]

    def client(self, cid, sparse=False):
        """Arrays of one client, in training order: (x, y), or (x,) for the autoencoder.

        For so_tag, sparse=True gives the same rows as (word ids, values, y), with
        ids and values of shape [n, MAX_WORDS] and value 0 in the unused slots.
        """
        n, rng = self.sizes()[cid], np.random.RandomState([2, cid])
        if self.name.startswith("emnist"):
            y = rng.randint(62, size=n)
            glyphs = np.random.RandomState(3).rand(62, 784) < 0.2  # so there is something to learn
            x = (0.5 * glyphs[y] + 0.5 * rng.rand(n, 784)).astype(np.float32)
            if self.name == "emnist_autoencoder":
                return (x,)
            return (x.reshape(n, 28, 28, 1) if self.name == "emnist_cnn" else x), y
        if self.name == "so_word":
            tokens = _zipf(rng, VOCAB - 1, (n, SEQ_LEN + 1)) + 1
            lengths = np.clip(np.rint(rng.lognormal(np.log(13), 0.5, n)), 2, SEQ_LEN)
            tokens *= np.arange(SEQ_LEN + 1) <= lengths[:, None]
            return tokens[:, :-1].copy(), tokens[:, 1:].copy()
        counts = np.clip(rng.poisson(20, n), 1, MAX_WORDS)
        used = np.arange(MAX_WORDS) < counts[:, None]
        ids = rng.randint(WORDS, size=(n, MAX_WORDS)) * used
        values = (used / counts[:, None]).astype(np.float32)
        y = np.zeros((n, TAGS), np.float32)
        tags, num_tags = _zipf(rng, TAGS, (n, 3)), rng.randint(1, 4, n)
        for k in range(3):
            rows = np.flatnonzero(num_tags > k)
            y[rows, tags[rows, k]] = 1
        if sparse:
            return ids, values, y
        x = np.zeros((n, WORDS), np.float32)
        np.add.at(x, (np.arange(n)[:, None], ids), values)
        return x, y

    def multiply_adds(self, x):
        """In the plain products and convolutions of one training pass over the examples `x`."""
        kernels = list(self._kernel_sizes)
        if self.name == "so_word":
            return 3 * sum(kernels[1:]) * int(np.count_nonzero(x))
        if self.name == "so_tag":
            return 2 * TAGS * int(np.count_nonzero(x))
        if self.name == "emnist_cnn":
            kernels[:2] = kernels[0] * 26**2, kernels[1] * 24**2
        return (3 * sum(kernels) - kernels[0]) * len(x)  # the data needs no gradient

    @functools.cached_property
    def _kernel_sizes(self):
        return [a.size for layer in self.initial_weights() for a in layer if a.ndim > 1]

    def initial_weights(self):
        """A list of (kernel, bias); so_word starts with (table,), (kernel, recurrent, bias)."""
        rng = np.random.RandomState(4)

        def glorot(*shape):
            limit = np.sqrt(6 / (np.prod(shape[:-2]) * (shape[-2] + shape[-1])))
            return rng.uniform(-limit, limit, shape).astype(np.float32)

        def layer(*shape):
            return glorot(*shape), np.zeros(shape[-1], np.float32)

        if self.name == "emnist_cnn":
            return [layer(3, 3, 1, 32), layer(3, 3, 32, 64), layer(9216, 128), layer(128, 62)]
        if self.name == "emnist_logistic":
            return [layer(784, 62)]
        if self.name == "emnist_autoencoder":
            return [layer(a, b) for a, b in itertools.pairwise(AE_DIMS)]
        if self.name == "so_word":
            lstm = (glorot(EMBED, 4 * HIDDEN), *layer(HIDDEN, 4 * HIDDEN))
            return [(glorot(VOCAB, EMBED),), lstm, layer(HIDDEN, EMBED), layer(EMBED, VOCAB)]
        return [layer(WORDS, TAGS)]


@dataclass(frozen=True)
class Ordinary(Workload):
    kind: str
    size: ordinary.Size

    def client(self, cid, sparse=False):
        rng = np.random.RandomState([2, cid])
        return ordinary.examples(self.kind, self.size, self.sizes()[cid], rng)


def _ordinary(name, kind, size):
    steps = 12 if kind == "recommender" else 4
    law = steps * size.batch, 0.4, size.batch, 3 * steps * size.batch
    return Ordinary(name, CLIENTS or 8, size.batch, law, 0.03, 0.003, kind, size)


def _zipf(rng, n, shape):
    return np.minimum(((n + 1) ** rng.random_sample(shape)).astype(np.int64), n) - 1


WORKLOADS = {
    w.name: replace(w, clients_per_round=CLIENTS or w.clients_per_round)
    for w in (
        Workload("emnist_cnn", 10, 20, _EMNIST, 0.03, 0.003),
        Workload("emnist_logistic", 20, 20, _EMNIST, 0.03, 0.003),
        Workload("emnist_autoencoder", 10, 20, _EMNIST, 10.0, 0.01),
        Workload("so_word", 10, 16, (60, 1.0, 1, 256), 0.3, 0.01),
        Workload("so_tag", 10, 100, (150, 1.0, 1, 1000), 100.0, 0.1),
    )
}
ORDINARY = {
    kind + suffix: _ordinary(kind + suffix, kind, size)
    for kind, sizes in ordinary.SIZES.items()
    for suffix, size in zip(("_tuned", ""), sizes, strict=True)
}


def option(name, default):
    """An integer tuning option, read from the environment variable PEER_<name>."""
    return int(os.environ.get("PEER_" + name, default))


def parse_args():
    known = WORKLOADS | ORDINARY
    match sys.argv[1:]:
        case [name, rounds] if name in known and rounds.isdigit() and int(rounds):
            return known[name], int(rounds)
    sys.exit(f"usage: {sys.argv[0]} {{{','.join(known)}}} ROUNDS")


def peak_rss_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


class Clock:
    """Call tick() before the first round and after each one; `wait` finishes pending work.

    Under turns.py it pauses between turns. Of several processes one `leads`, and all then `meet`.
    """

    def __init__(self, wait=lambda: None, leads=True, meet=lambda: None):
        self.wait, self.leads, self.meet = wait, leads, meet
        self.times, self._started = [], None

    def tick(self):
        self.wait()
        if self._started:
            self.times.append(time.perf_counter() - self._started)
        if (turn := option("TURNS", 0)) and len(self.times) % turn == 0:
            if self.leads:
                print("\nready", flush=True)
                sys.stdin.readline()
            self.meet()
        self._started = time.perf_counter()


def final_loss(w, rounds, batch_loss, batches_of):
    """Example-weighted mean of batch losses over the last round's clients (untimed)."""
    pairs = [
        (float(batch_loss(b)), len(b[0])) for c in w.schedule(rounds)[-1] for b in batches_of(c)
    ]
    return sum(loss * n for loss, n in pairs) / sum(n for _, n in pairs)


def split(arrays, batch_size):
    return [
        tuple(a[i : i + batch_size] for a in arrays) for i in range(0, len(arrays[0]), batch_size)
    ]


def report(peer, w, clock, loss, rss_mb=None, **more):
    times, sizes = np.array(clock.times), w.sizes()
    steady = times[WARMUP_ROUNDS:]
    examples = sum(int(sizes[c].sum()) for c in w.schedule(len(times))[WARMUP_ROUNDS:])
    announce(
        peer,
        workload=w.name,
        first_round_s=round(float(times[0]), 5),
        steady_s_per_round=round(float(steady.mean()), 6) if len(steady) else None,
        steady_rounds_s=np.round(steady, 6).tolist(),
        examples_per_s=round(examples / float(steady.sum()), 1) if len(steady) else None,
        final_train_loss=round(loss, 6),
        peak_rss_mb=round(rss_mb or peak_rss_mb()),
        **more,
    )


def announce(peer, **result):
    """The line that turns.py looks for."""
    print(f"\n{json.dumps({'peer': peer, **result})}", flush=True)


def flops_a_round(w, rounds, multiply_adds):
    """The mean over the timed rounds. `multiply_adds` takes a client's inputs."""
    timed = w.schedule(rounds)[WARMUP_ROUNDS:]
    of_client = functools.cache(lambda client: multiply_adds(w.client(client)[0]))
    return 2 * sum(of_client(client) for cohort in timed for client in cohort) / max(len(timed), 1)
