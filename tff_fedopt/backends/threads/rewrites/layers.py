"""Kernels in place of the stretches that are marked as normalisation, recurrence or activation."""

import collections
from typing import Any

from tff_fedopt.graphs import marks, nodes
from tff_fedopt.graphs.editing import Editor
from tff_fedopt.graphs.nodes import Node

_FEWEST_NUMBERS = 1000  # in one example and the weights; fewer do not repay loading Numba


def use_kernels(body: Editor) -> None:
    found = [(node, mark) for node in body.nodes if (mark := marks.of(node))]
    linked = collections.defaultdict(list)
    for node, mark in found:
        if mark.kind == marks.GRADIENT:
            linked[nodes.producer(node.input[mark.results])].append(node)
    forward = [(node, mark) for node, mark in found if mark.kind != marks.GRADIENT]
    sizes = [sum(map(body.known_size, node.input[mark.results :])) for node, mark in forward]
    for node, mark in forward if max(sizes, default=0) >= _FEWEST_NUMBERS else ():
        _replace(body, node, mark, linked[node.name])
    if found:
        body.prune()


def _kernel(mark: marks.Mark) -> Any:
    """Its `forward` gives the results, and a memory from which `backward` gives the gradients."""
    if mark.kind == "activation":
        from tff_fedopt.backends.threads.kernels.activations import Activation

        return Activation(**mark.settings)
    if mark.kind == "recurrence":
        from tff_fedopt.backends.threads.kernels.recurrence import Recurrence

        return Recurrence(**mark.settings)
    from tff_fedopt.backends.threads.kernels.normalisation import Normalisation

    return Normalisation(**mark.settings)


def _replace(body: Editor, node: Node, mark: marks.Mark, gradients: list[Node]) -> None:
    kernel, count = _kernel(mark), mark.results
    made = body.add(kernel.forward, node.input[count:])
    for gradient in gradients:
        sources = [*made[count:], *gradient.input[-count:]]
        found = body.add(lambda *t: kernel.backward(t[:-count], t[-count:]), sources)
        _take_over(body, gradient, found)
    _take_over(body, node, made[:count])


def _take_over(body: Editor, mark: Node, results: list[str]) -> None:
    """Later rewrites need the shapes that the mark's results had."""
    for index, result in enumerate(results):
        body.set_shape(result, body.spec(body.output(mark, index)).shape)
    body.replace(mark, *results, *mark.input[len(results) :])
