"""Evaluating a model on a split of any size, with the spread over its clients."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from tff_fedopt.data.batches import Batches
from tff_fedopt.data.clients import Clients
from tff_fedopt.support import seeds
from tff_fedopt.training import tables

_BATCH_SIZE = 100
_CLIENTS_AT_ONCE = 512


class Score(NamedTuple):
    metrics: dict[str, Any]
    """Over all examples; and `NAME_median` and `NAME_worst_tenth` over clients."""
    clients: list[dict[str, Any]]


def lower_is_better(metric: str) -> bool:
    return "loss" in metric or "error" in metric


def sample_clients(split: Clients, examples: int | None, seed: int) -> np.ndarray:
    """The clients to evaluate: all, or the fewest of a fixed shuffle that have `examples`."""
    clients = np.flatnonzero(split.sizes)
    if examples is None:
        return clients
    shuffled = seeds.generator(seed, "validation sample").permutation(clients)
    return np.sort(shuffled[: np.searchsorted(np.cumsum(split.sizes[shuffled]), examples) + 1])


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Attributes: `evaluate` is `build_fed_eval`'s computation; `finalize` takes its `report`."""

    evaluate: Callable[[Any, list[Batches]], Any]
    finalize: Callable[[Any], Any]

    def __call__(self, weights: Any, split: Clients, clients: np.ndarray) -> Score:
        reports, rows = [], []
        for start in range(0, len(clients), _CLIENTS_AT_ONCE):
            group = clients[start : start + _CLIENTS_AT_ONCE]
            result = self.evaluate(weights, [batches_of(split, c) for c in group])
            reports.append(result.report)
            rows += client_rows([split.ids[c] for c in group], result.client_metrics)
        metrics = tables.flatten(self.finalize(tree.map_structure(_sum, *reports)))
        for name in [name for name in metrics if not name.startswith("num_")]:
            worst_first = np.sort([row[name] for row in rows])[
                :: -1 if lower_is_better(name) else 1
            ]
            metrics[f"{name}_median"] = np.median(worst_first)
            metrics[f"{name}_worst_tenth"] = worst_first[: math.ceil(len(rows) / 10)].mean()
        return Score(metrics, rows)


def batches_of(split: Clients, client: int) -> Batches:
    return Batches.of(split.examples(client), _BATCH_SIZE)


def client_rows(ids: Sequence[Any], metrics: Sequence[Any]) -> list[dict[str, Any]]:
    pairs = zip(ids, metrics, strict=True)
    return [
        {"client": tables.as_text(client), **tables.flatten(values)} for client, values in pairs
    ]


def _sum(*parts: np.ndarray) -> np.ndarray:
    return np.sum(parts, axis=0, dtype=np.float64).astype(parts[0].dtype)
