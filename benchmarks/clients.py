"""A workload's clients as tff_fedopt's tasks hold theirs: slices of shared, read-only arrays."""

import numpy as np
import workloads as W

from tff_fedopt.data.batches import Batches
from tff_fedopt.data.clients import ArrayClients


def clients_of(w):
    columns = zip(*(w.client(client, sparse=True) for client in range(W.POOL)), strict=True)
    arrays = [
        np.concatenate(c, dtype=np.int32 if c[0].dtype == np.int64 else None) for c in columns
    ]
    x = tuple(arrays[:2]) if w.name == "so_tag" else arrays[0]
    owners = np.repeat(np.arange(W.POOL), w.sizes())
    clients = ArrayClients.grouped(range(W.POOL), owners, (x, arrays[-1]), np.arange(len(owners)))
    return [Batches.of(clients.examples(client), w.batch_size) for client in range(W.POOL)]


def sampled_change(initial, state):
    """How far some thousands of values of each weight have moved, for comparing two runs."""
    pairs = zip(initial, state.global_model_weights.trainable, strict=True)
    changes = [np.ravel(np.asarray(after) - before) for before, after in pairs]
    return np.concatenate([change[:: change.size // 4001 | 1] for change in changes])
