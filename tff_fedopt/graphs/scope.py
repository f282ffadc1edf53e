"""The order of side effects, and the randomness, of a graph being traced."""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Iterator, Sequence

import tensorflow as tf

from tff_fedopt.graphs import sequences
from tff_fedopt.graphs.randomness import Randomness
from tff_fedopt.graphs.sequences import GraphSequence
from tff_fedopt.graphs.variables import Cell
from tff_fedopt.support.tensors import Tensors

type Value = tf.Tensor | Cell | GraphSequence


@dataclasses.dataclass
class Scope:
    """A graph or function body being traced: its randomness, and its side effects in order."""

    randomness: Randomness
    last_effect: list[tf.Operation] = dataclasses.field(default_factory=list)
    made: dict[Hashable, list[Value]] = dataclasses.field(default_factory=dict)
    """The results of ops that need be made only once in this graph."""

    @contextlib.contextmanager
    def after_effects(self) -> Iterator[None]:
        with tf.control_dependencies(self.last_effect):
            yield

    def sealed(self, tensors: Sequence[Value]) -> Tensors:
        """The tensors, available only once every side effect has happened."""
        if not self.last_effect:
            return [as_tensor(value) for value in tensors]
        with self.after_effects():
            return [tf.identity(as_tensor(value)) for value in tensors]

    def nested(self, build: Callable[[Callable[..., Tensors]], Tensors]) -> Tensors:
        """Builds a loop or a conditional, whose bodies keep their place among the effects.

        `build` is given `traced(body, iteration=None)`, which runs `body(scope)` in a new scope.
        """
        inner_scopes = []

        def traced(
            body: Callable[[Scope], Sequence[Value]], iteration: tf.Tensor | None = None
        ) -> Tensors:
            same = iteration is None
            inner = Scope(self.randomness if same else self.randomness.in_iteration(iteration))
            inner_scopes.append(inner)
            return inner.sealed(body(inner))

        with self.after_effects():
            results = build(traced)
        if any(inner.last_effect for inner in inner_scopes):
            self.last_effect = [result.op for result in results]
        return results

    def fold(
        self,
        sequence: Value,
        element: sequences.Element,
        initial: Tensors,
        shapes: sequences.Shapes,
        body: Callable[[Scope, Tensors, Tensors], Sequence[Value]],
    ) -> Tensors:
        """Loops `body(scope, state, element)` over a sequence."""
        return self.nested(
            lambda traced: sequences.as_sequence(sequence).fold(
                element,
                initial,
                shapes,
                lambda index, state, item: traced(lambda inner: body(inner, state, item), index),
            )
        )


def as_tensor(value: Value) -> tf.Tensor:
    return value.variant() if isinstance(value, GraphSequence) else value
