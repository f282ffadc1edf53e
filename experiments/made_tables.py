"""Generated tables, each with its own size, correlation, tails, noise, curvature and clients."""

from typing import Any

import numpy as np
import pandas as pd


def made_table(seed: int) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A table with a `target`, and the flags to train on it. Even seeds give amounts."""
    rng = np.random.default_rng(seed)
    rows, width = rng.choice([500, 1000, 2000, 5000]), rng.choice([3, 8, 20, 50, 120])
    shared, factors = rng.choice([0, 0.5, 0.9]), rng.choice([1, 3])
    mixing = rng.normal(size=(factors, width))
    common = rng.normal(size=(rows, factors)) @ (mixing / np.linalg.norm(mixing, axis=0))
    x = np.sqrt(shared) * common + np.sqrt(1 - shared) * rng.normal(size=(rows, width))
    if rng.random() < 0.3:  # as incomes and counts are
        x[:, ::3] = np.exp(x[:, ::3])
    frame = pd.DataFrame(x * 10 ** rng.uniform(-2, 3, width)).add_prefix("x")

    outputs = 1 if seed % 2 == 0 else rng.choice([2, 2, 3, 6])
    useful = rng.choice([min(3, width), width])
    signal = x[:, :useful] @ rng.normal(size=(useful, outputs))
    signal = (signal - signal.mean(0)) / signal.std(0)
    if rng.random() < 0.3:
        signal += np.outer(np.tanh(x[:, 1] * x[:, 2]), rng.normal(size=outputs))
    for number, levels in enumerate(rng.choice([3, 8, 40], rng.choice([0, 0, 3]))):
        codes = rng.choice(levels, rows, p=rng.dirichlet(np.ones(levels)))
        frame[f"kind{number}"] = np.char.add("k", codes.astype(str))
        signal += rng.normal(0, 0.4, (levels, outputs))[codes]
    signal += rng.choice([0.15, 0.4, 1.0, 3.0]) * rng.normal(size=signal.shape)
    if outputs == 1:
        frame["target"] = 50 + 10 * signal[:, 0]
    else:
        signal[:, 0] += rng.choice([0, 1.5]) * signal.std()  # one class may be most of the rows
        frame["target"] = np.char.add("class", signal.argmax(1).astype(str))
    clients = [{}, {"num_clients": 12}, {"num_clients": 4, "partition": "iid"}]
    return frame, clients[rng.integers(3)]
