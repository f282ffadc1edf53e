"""Marks around a stretch of a graph, which say what it computes.

A mark is an `IdentityN`, so the graph means the same with it. A backend that knows a faster way to
the same values may take it; the stretch is then no longer needed.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tff_fedopt.graphs.editing import Editor
from tff_fedopt.graphs.nodes import MARK, Node
from tff_fedopt.support.internals import of_tensorflow
from tff_fedopt.support.tensors import Tensors


class Mark(NamedTuple):
    kind: str
    """`GRADIENT` takes another mark's first result, and then the gradients of all its results."""
    results: int
    """The node's first inputs are the stretch's results, and the rest its arguments."""
    settings: dict[str, Any]


GRADIENT = "gradient"


def of(node: Node) -> Mark | None:
    return Mark(*json.loads(node.attr[MARK].s)) if MARK in node.attr else None


def _mark(kind: str, results: Sequence[Any], arguments: Sequence[Any], **settings: Any) -> Tensors:
    passed = tf.identity_n([*map(tf.convert_to_tensor, results), *map(tf.stop_gradient, arguments)])
    of_tensorflow.set_attr(passed[0].op, MARK, json.dumps(Mark(kind, len(results), settings)))
    return passed[: len(results)]


def marked(
    kind: str,
    function: Callable[..., Tensors],
    inputs: Tensors,
    constants: Tensors,
    **settings: Any,
) -> Tensors:
    """`function(*inputs)`. It may also read `constants`, which must need no gradient."""
    upstream: list[Tensors] = []

    def through(tensors: Tensors, backwards: Callable[..., Tensors]) -> Tensors:
        identity = of_tensorflow.custom_gradient(lambda *given: (tf.identity_n(given), backwards))
        return identity(*tensors)

    def before(*gradients: Any) -> Tensors:
        upstream.append(list(map(tf.convert_to_tensor, gradients)))
        return upstream[-1]

    def after(*gradients: Any) -> Tensors:
        # A later pass may hold second derivatives too, and `vectorized_map` adds an axis.
        ranks = [[tf.convert_to_tensor(t).shape.rank for t in ts] for ts in (gradients, inputs)]
        is_plain = len(upstream) == 1 and ranks[0] == ranks[1]
        upstream.append([])
        return _mark(GRADIENT, gradients, [results[0], *upstream[0]]) if is_plain else [*gradients]

    outputs = through(function(*through(inputs, after)), before)
    results = _mark(kind, outputs, [*inputs, *constants], **settings)
    return results


def remove(graph_def: tf.compat.v1.GraphDef) -> None:
    """Or all that a mark takes would be computed, though nothing reads it."""
    for editor in map(Editor, (graph_def, *graph_def.library.function)):
        for node in [node for node in editor.nodes if of(node)]:
            editor.replace(node, *node.input)
