"""The steps that a plan is made of."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow_federated as tff


@dataclasses.dataclass(eq=False, frozen=True)
class Slot:
    """One tensor or sequence; if `at_clients`, one for each client."""

    type: tff.Type
    at_clients: bool

    @property
    def is_sequence(self) -> bool:
        return isinstance(self.type, tff.SequenceType)


@dataclasses.dataclass(eq=False)
class Step:
    inputs: Sequence[Slot]
    outputs: Sequence[Slot]

    def needs(self) -> list[Slot]:
        return list(self.inputs)

    def _read_instead(self, others: dict[Slot, Slot]) -> None:
        self.inputs = [others.get(slot, slot) for slot in self.inputs]


@dataclasses.dataclass(eq=False)
class Constant(Step):
    value: Any


@dataclasses.dataclass(eq=False)
class Call(Step):
    """Runs a TFF `TensorFlow` proto."""

    computation: Any


@dataclasses.dataclass(eq=False)
class Loop(Step):
    """Runs `body` on each element of `inputs`, starting with `carry` at `initial`."""

    initial: Sequence[Slot]
    carry: Sequence[Slot]
    element: Sequence[Slot]
    body: Sequence[Step]
    results: Sequence[Slot]

    def captures(self) -> list[Slot]:
        own = {*self.carry, *self.element}
        return [slot for slot in needs_of(self.body, self.results) if slot not in own]

    def needs(self) -> list[Slot]:
        return [*self.inputs, *self.initial, *self.captures()]

    def _read_instead(self, others: dict[Slot, Slot]) -> None:
        super()._read_instead(others)
        self.initial = [others.get(slot, slot) for slot in self.initial]
        self.results = [others.get(slot, slot) for slot in self.results]
        for step in self.body:
            step._read_instead(others)


class Reduce(Loop):
    """Over a sequence; the output is the last carry."""

    def drop_unchanged(self) -> dict[Slot, Slot]:
        """Captures what the loop would carry unchanged. Gives what stands for each such output."""
        rows = list(zip(self.initial, self.carry, self.results, self.outputs, strict=True))
        same = [row for row in rows if row[1] is row[2] and row[0].type == row[1].type]
        captured = {carry: initial for initial, carry, *_ in same}
        self.initial, self.carry, self.results, self.outputs = (
            [row[column] for row in rows if row[1] not in captured] for column in range(4)
        )
        self._read_instead(captured)
        return {output: initial for initial, *_, output in same}


class Map(Loop):
    """Over a sequence; the output is the sequence of results."""


class Aggregate(Loop):
    """Over the clients, in order; the output is the last carry."""


def needs_of(steps: Sequence[Step], results: Iterable[Slot] = ()) -> list[Slot]:
    """The slots that `steps` and `results` use but `steps` do not make."""
    made = {slot for step in steps for slot in step.outputs}
    used = [*(slot for step in steps for slot in step.needs()), *results]
    return [slot for slot in dict.fromkeys(used) if slot not in made]


def live_steps[AnyStep: Step](steps: Sequence[AnyStep], results: Iterable[Slot]) -> list[AnyStep]:
    needed, live = set(results), []
    for step in reversed(steps):
        if needed.intersection(step.outputs):
            needed.update(step.needs())
            live.append(step)
    return live[::-1]
