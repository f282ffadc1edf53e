"""Evaluating a model on a split of any size, with the spread over its clients."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tree

from tff_fedopt.data.batches import Batches
from tff_fedopt.data.clients import Clients
from tff_fedopt.support import seeds
from tff_fedopt.training import tables

BATCH_SIZE = 100
_CLIENTS_AT_ONCE = 512
_FEWEST_TO_STACK = 2000  # clients; for fewer, tracing the stacks takes longer than they save
_MOST_BYTES_TO_STACK = 4096  # of one client; a larger one's own arithmetic outweighs its call
_ROWS_IN_A_STACK = 4096
type Columns = dict[str, np.ndarray]


class Score(NamedTuple):
    metrics: dict[str, Any]
    """Over all examples; and `NAME_median` and `NAME_worst_tenth` over clients."""
    by_client: Columns
    """Each metric, and `client` for the ids."""


class _Part(NamedTuple):
    clients: np.ndarray
    report: Any
    columns: Columns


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
    """Attributes:
    evaluate: `build_fed_eval`'s computation.
    finalize: takes its `report`.
    evaluate_stacks: the same for stacks of clients of one size. It gives None if it cannot.
    """

    evaluate: Callable[[Any, list[Any]], Any]
    finalize: Callable[[Any], Any]
    evaluate_stacks: Callable[[Any, list[Any]], Any] | None = None

    def __call__(self, weights: Any, split: Clients, clients: np.ndarray) -> Score:
        parts = list(self._in_stacks(weights, split, clients))
        rest = clients[~np.isin(clients, np.concatenate([[], *(p.clients for p in parts)]))]
        parts += self._one_by_one(weights, rest, lambda client: batches_of(split, client))
        return self._joined(parts, split.ids)

    def of(self, weights: Any, ids: Sequence[str], data: Callable[[int], Any]) -> Score:
        """`data(number)` is what `evaluate` takes for the client with that place among `ids`."""
        return self._joined(list(self._one_by_one(weights, np.arange(len(ids)), data)), ids)

    def _one_by_one(
        self, weights: Any, clients: np.ndarray, data: Callable[[int], Any]
    ) -> Iterator[_Part]:
        for start in range(0, len(clients), _CLIENTS_AT_ONCE):
            group = clients[start : start + _CLIENTS_AT_ONCE]
            result = self.evaluate(weights, list(map(data, group)))
            yield _Part(group, result.report, columns_of(result.client_metrics))

    def _in_stacks(self, weights: Any, split: Clients, clients: np.ndarray) -> Iterator[_Part]:
        if not self.evaluate_stacks or len(clients) < _FEWEST_TO_STACK:
            return
        row_bytes = sum(array.nbytes for array in tree.flatten(split.examples(clients[0], 1)))
        sizes = split.sizes[clients]
        is_tiny = sizes <= min(BATCH_SIZE, _MOST_BYTES_TO_STACK // row_bytes)
        for size in np.unique(sizes[is_tiny]) if is_tiny.sum() >= _FEWEST_TO_STACK else ():
            alike = clients[sizes == size]
            groups = np.array_split(alike, math.ceil(len(alike) * size / _ROWS_IN_A_STACK))
            result = self.evaluate_stacks(weights, [_stack(split, group) for group in groups])
            if result is None:
                return
            metrics = tree.map_structure(
                lambda *parts: np.concatenate(parts), *result.client_metrics
            )
            yield _Part(alike, result.report, _flat(metrics))

    def _joined(self, parts: list[_Part], ids: Sequence[str]) -> Score:
        clients = np.concatenate([part.clients for part in parts])
        order = np.argsort(clients)
        columns = {"client": np.array(ids, object)[clients[order]]} | {
            name: np.concatenate([part.columns[name] for part in parts])[order]
            for name in parts[0].columns
        }
        total = tree.map_structure(_sum, *(part.report for part in parts))
        metrics = tables.flatten(self.finalize(total))
        for name in [name for name in metrics if not name.startswith("num_")]:
            worst_first = np.sort(columns[name])[:: -1 if lower_is_better(name) else 1]
            metrics[f"{name}_median"] = np.median(worst_first)
            metrics[f"{name}_worst_tenth"] = worst_first[: math.ceil(len(order) / 10)].mean()
        return Score(metrics, columns)


def _stack(split: Clients, clients: np.ndarray) -> Any:
    return tree.map_structure(
        lambda array: array.reshape(len(clients), -1, *array.shape[1:]), split.examples_of(clients)
    )


def batches_of(split: Clients, client: int) -> Batches:
    return split.batches(client, BATCH_SIZE)


def columns_of(client_metrics: Sequence[Any]) -> Columns:
    return _flat(tree.map_structure(lambda *values: np.stack(values), *client_metrics))


def _flat(stacked: Any) -> Columns:
    """A metric that is an array has a column for each entry, as in `tables.flatten`."""
    return {
        "/".join(map(str, (*path, *place))): values[:, *place]
        for path, values in tree.flatten_with_path(stacked)
        for place in np.ndindex(values.shape[1:])
    }


def rows_of(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, map(tables.as_cell, row), strict=True)) for row in rows]


def _sum(*parts: np.ndarray) -> np.ndarray:
    return np.sum(parts, axis=0, dtype=np.float64).astype(parts[0].dtype)
