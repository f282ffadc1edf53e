"""The products of attention, and of dense layers on sequences."""

import functools
import string

import tensorflow as tf

from tff_fedopt.graphs.editing import Editor
from tff_fedopt.graphs.nodes import Node

_FEWEST_NUMBERS = (
    10_000  # in the operands for one example, in all; fewer do not repay loading Numba
)


def read_in_place(body: Editor) -> None:
    found = [(node, labels) for node in body.nodes if (labels := _labels(body, node))]
    operands = [source for node, _ in found for source in node.input[:2]]
    if sum(map(body.known_size, operands)) < _FEWEST_NUMBERS:
        return
    from tff_fedopt.backends.threads.kernels.contractions import contract

    for node, (left, right, result) in found:
        last = node
        if weights := _sum_for_weights(body, node):
            last, result = weights, result[-2:]
        (made,) = body.add(functools.partial(contract, left, right, result), node.input[:2])
        body.set_shape(made, body.spec(body.output(last)).shape)
        body.replace(last, made)
    body.prune()


def _labels(body: Editor, node: Node) -> list[str] | None:
    """Of the operands and the result, if `contract` can compute it."""
    if node.op not in ("Einsum", "BatchMatMulV2") or node.attr["T"].type != tf.float32:
        return None
    ranks = [body.spec(source).shape.rank for source in node.input if not source.startswith("^")]
    if len(ranks) != 2 or not all(ranks):
        return None
    if node.op == "Einsum":
        labels = node.attr["equation"].s.decode().replace("->", ",").split(",")
    else:
        batch = string.ascii_uppercase[: max(ranks) - 2]
        labels = [
            (batch + (pair[::-1] if node.attr[adjoint].b else pair))[-rank:]
            for pair, adjoint, rank in zip(("ik", "kj"), ("adj_x", "adj_y"), ranks, strict=True)
        ] + [batch + "ij"]
    is_plain = all(part.isalpha() and len(set(part)) == len(part) for part in labels)
    return (
        labels
        if is_plain and (labels[2][-1] in labels[0]) != (labels[2][-1] in labels[1])
        else None
    )


def _sum_for_weights(body: Editor, product: Node) -> Node | None:
    """A shared matrix's gradient is a product for each example, then summed and reshaped."""
    summed = None if product.op == "Einsum" else body.sole_reader(product, "Sum", 0)
    if summed is None or (reshaped := body.sole_reader(summed, "Reshape", 0)) is None:
        return None
    each, total = (body.spec(body.output(n)).shape for n in (product, reshaped))
    fits = total.is_fully_defined() and each[-2:] == total
    return reshaped if fits and _sums_the_batch(body, summed, each.rank) else None


def _sums_the_batch(body: Editor, total: Node, rank: int) -> bool:
    if axes := body.maker(total.input[1], "Const"):
        return sorted(tf.make_ndarray(axes.attr["value"].tensor).flat) == list(range(rank - 2))
    return body.maker(total.input[1], "BroadcastGradientArgs") is not None
