"""Finds the loops that `ChangedRows` can serve, and rewrites them to use it.

Such a loop reads a large matrix only by rows, and subtracts from some of them. Afterwards, all that
is wanted is how far some rows have moved.
"""

from typing import Any

import tensorflow as tf

from tff_fedopt.backends.threads.rewrites.row_reads import matrix_read_by
from tff_fedopt.graphs import sparse_rows
from tff_fedopt.graphs.editing import Editor, Loop
from tff_fedopt.graphs.nodes import Node


def keep_changes_apart(loop: Loop, position: int, scatter: Node) -> bool:
    """Gives whether it could. `scatter` alone writes the loop's variable at `position`."""
    outside, inside, condition = loop.outside, loop.inside, loop.condition
    original, matrix = loop.node.input[position], scatter.input[0]
    readers = [n for n in inside.readers(matrix) if n is not scatter and n.op != "Shape"]
    differences = _differences(outside, original, outside.output(loop.node, position))
    if not (
        differences
        and scatter.op == "TensorScatterSub"
        and sparse_rows.is_large(inside.spec(matrix))
        and all(matrix_read_by(inside, node) is not None for node in readers)
        and not Editor(condition).readers(condition.signature.input_arg[position].name)
    ):
        return False
    from tff_fedopt.backends.threads.kernels.changed_rows import ChangedRows

    def add(
        editor: Editor, method: Any, state: list[str], *sources: str, **order: Any
    ) -> list[str]:
        return editor.add(
            lambda *t: method(ChangedRows(*t[:3]), *t[3:]), [*state, *sources], **order
        )

    _, *first = outside.add(ChangedRows.of, [original])
    carried, last = zip(*map(loop.carry_also, first), strict=True)
    for difference, rows in differences:
        outside.replace(difference, *add(outside, ChangedRows.changes_of, [original, *last], rows))
    state, reads = [matrix, *carried], []
    for node in readers:
        if _gathers_rows(inside, node):
            reads += add(inside, ChangedRows.gather, state, node.input[1])
        else:
            reads += add(inside, ChangedRows.product, state, *node.input[:3])
        inside.replace(node, reads[-1])
    values, picks, scalings = _unformed(inside, scatter.input[2], inside.spec(matrix).shape[1])

    def minus(changed: ChangedRows, indices: tf.Tensor, values: tf.Tensor, *rest: Any) -> Any:
        factors = tf.ones([])
        for scaling in rest[len(picks) :]:
            factors *= tf.reshape(scaling, [-1])
        picked = rest[0] if picks else tf.range(tf.shape(values)[0])
        return changed.minus(tf.reshape(indices, [-1]), values, picked, factors)

    same, *changed = add(
        inside, minus, state, scatter.input[1], values, *picks, *scalings, after=reads
    )
    inside.replace(scatter, same)
    loop.body.ret.update(zip(carried, changed, strict=True))
    return True


def _gathers_rows(editor: Editor, node: Node) -> bool:
    return matrix_read_by(editor, node) == 0


def _differences(graph: Editor, original: str, final: str) -> list[tuple[Node, str]]:
    """Each `original[rows] - final[rows]`, with its `rows`; or none, if `final` has another use."""
    found, readers = [], graph.readers(final)
    for node in readers:
        made = graph.output(node)
        if node.op == "Identity" and (further := _differences(graph, original, made)):
            found += further
            continue
        uses = [use for use in graph.readers(made) if use.op == "Sub"]
        if not (_gathers_rows(graph, node) and len(uses) == 1 == graph.uses(made)):
            return []
        before, rows = graph.maker(uses[0].input[0], "GatherV2"), node.input[1]
        if not (before and _gathers_rows(graph, before) and before.input[:2] == [original, rows]):
            return []
        found.append((uses[0], rows))
    return found if graph.uses(final) == len(readers) else []


def _unformed(body: Editor, values: str, width: int) -> tuple[str, list[str], list[str]]:
    """`values` as a matrix, the rows gathered from it if any, and what those were multiplied by."""
    scalings, whole_rows = [], tf.TensorShape([None, width])
    while product := body.maker(values, "Mul"):
        for factor, rest in (product.input[:2], product.input[1::-1]):
            shape = body.spec(factor).shape
            by_row = shape.rank == 0 or shape.is_subtype_of(tf.TensorShape([None, 1]))
            if by_row and body.spec(rest).shape.is_subtype_of(whole_rows):
                values = rest
                scalings.append(factor)
                break
        else:
            break
    gather = body.maker(values, "GatherV2")
    if gather is None or body.is_parameter(gather.input[0]):  # which may be written in place
        return values, [], scalings
    picks_rows = _gathers_rows(body, gather) and body.spec(gather.input[1]).shape.rank == 1
    return (gather.input[0], gather.input[1:2], scalings) if picks_rows else (values, [], scalings)
