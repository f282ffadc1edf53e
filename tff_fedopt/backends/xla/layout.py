"""The order in which a computation's programs are called, and what passes between them."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from tff_fedopt.backends.xla.staging import Capacity

POSITIONS = -1
"""A slot for each client's position in the cohort; -1 pads a chunk."""
type Chunk = Callable[[int], list[Any]]
"""From a slot that the caller gave for each client, to its arrays for some of the clients."""


@dataclasses.dataclass
class Layout:
    """A plan by the numbers of its slots, and the shapes that its chunks are padded to.

    Attributes:
      stages: of each, the slots `server_inputs` and `server_outputs`; and for the pass over the
        cohort, `initial`, `inputs`, `totals` and `kept`.
      scalars: the slots and dtypes of the results that come to the host as one array.
    """

    parameters: list[int]
    results: list[int]
    at_clients: list[int]
    sequences: list[int]
    stages: list[dict[str, list[int]]]
    scalars: list[tuple[int, str]]
    width: int = 0
    capacities: dict[str, Capacity] = dataclasses.field(default_factory=dict)

    @property
    def shared(self) -> list[int]:
        """The parameters that are not by client."""
        return [slot for slot in self.parameters if slot not in self.at_clients]

    @property
    def fed(self) -> list[int]:
        """The slots that are asked of a chunk."""
        used = {slot for stage in self.stages for slot in stage["inputs"]}
        return [POSITIONS, *(slot for slot in self.at_clients if slot in used)]

    @property
    def made(self) -> list[int]:
        """The results that are neither parameters nor among `scalars`."""
        others = {*self.parameters, *dict(self.scalars)}
        return [slot for slot in dict.fromkeys(self.results) if slot not in others]

    def run(
        self,
        call: Callable[[str, list[Any]], Sequence[Any]],
        keys: Any,
        shared: Sequence[Any],
        chunks: Sequence[Chunk],
    ) -> list[Any]:
        """The words of `scalars`, if any, and then `made`: those by client as lists by chunk."""
        known = dict(zip(self.shared, shared, strict=True))
        kept: dict[int, list[Any]] = collections.defaultdict(list)
        for number, stage in enumerate(self.stages):
            server_key, *cohort_keys = keys[number]
            if stage["server_outputs"]:
                inputs = [server_key, *(known[slot] for slot in stage["server_inputs"])]
                known.update(
                    zip(stage["server_outputs"], call(f"server{number}", inputs), strict=True)
                )
            totals = [known[slot] for slot in stage["initial"]]
            for index, chunk in enumerate(chunks if stage["kept"] or totals else []):
                inputs = [*cohort_keys, *chunk(POSITIONS), *totals]
                for slot in stage["inputs"]:
                    if slot in self.at_clients:
                        inputs += chunk(slot)
                    else:
                        inputs.append(known[slot] if slot in known else kept[slot][index])
                outputs = call(f"cohort{number}", inputs)
                totals = list(outputs[: len(totals)])
                for slot, output in zip(stage["kept"], outputs[len(totals) :], strict=True):
                    kept[slot].append(output)
            known.update(zip(stage["totals"], totals, strict=True))
        words = call("scalars", [known[slot] for slot, _ in self.scalars]) if self.scalars else []
        return [*words, *(known[slot] if slot in known else kept[slot] for slot in self.made)]
