"""Chains of elementwise ops on whole weights, compiled by XLA into one pass over memory.

An optimizer or a correction is such a chain. TensorFlow would write out every link of it.
"""

import collections
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tff_fedopt.graphs import nodes
from tff_fedopt.graphs.editing import Editor
from tff_fedopt.graphs.nodes import Node
from tff_fedopt.support.internals.of_tensorflow import MUST_COMPILE, create_op

_ELEMENTWISE = {
    *("Abs", "AddV2", "DivNoNan", "Maximum", "Minimum", "Mul", "Neg"),
    *("RealDiv", "Rsqrt", "Sign", "Sqrt", "Square", "Sub", "ZerosLike"),
}
_FEWEST_OPS = 4  # TensorFlow runs a shorter chain faster, in place
# Compiling takes tens of milliseconds. These are the elements, over all its ops, that repay it.
_WORK_IN_A_LOOP, _WORK_OUTSIDE = 300_000, 5_000_000
_FLOAT32 = tf.float32.as_datatype_enum


def fuse(graph_def: tf.compat.v1.GraphDef, loop_bodies: Sequence[Any]) -> None:
    """Changes `graph_def`, which must have its shapes, and `loop_bodies` from its library."""
    for owner, least in [(graph_def, _WORK_OUTSIDE), *((b, _WORK_IN_A_LOOP) for b in loop_bodies)]:
        editor = Editor(owner)
        for chain in _chains(editor.nodes):
            if len(chain) >= _FEWEST_OPS and len(chain) * _shape(chain[0]).num_elements() >= least:
                graph_def.library.function.append(_replace(chain, editor))


def _shape(node: Node) -> tf.TensorShape:
    return [*nodes.shapes_attr(node), tf.TensorShape(None)][0]


def _chains(owner: Sequence[Node]) -> list[list[Node]]:
    """Connected elementwise nodes of one shape, in order, that no path leaves and comes back to."""
    awaited = {nodes.producer(s) for node in owner for s in node.input if s.startswith("^")}
    fusible = {
        node.name: _shape(node)
        for node in owner
        if node.op in _ELEMENTWISE
        and node.attr["T"].type == _FLOAT32
        and node.name not in awaited
        and not node.input[-1].startswith("^")
        and _shape(node).is_fully_defined()
        and _shape(node).rank
    }
    ordered = nodes.needed_in_order(owner, fusible, (), control=True)
    exits: dict[str, int] = collections.defaultdict(int)  # the most chains left on a path to it
    chain_of: dict[str, set[str]] = {}
    for node in ordered:
        sources = list(map(nodes.producer, node.input))
        alike = [s for s in sources if s in fusible and fusible[s] == fusible.get(node.name)]
        exits[node.name] = max(
            (exits[s] + (s in fusible and s not in alike) for s in sources), default=0
        )
        if node.name in fusible:
            joined = {node.name}.union(
                *(chain_of[s] for s in alike if exits[s] == exits[node.name])
            )
            chain_of |= dict.fromkeys(joined, joined)
    chains = collections.defaultdict(list)
    for node in (node for node in ordered if node.name in fusible):
        chains[id(chain_of[node.name])].append(node)
    return list(chains.values())


def _replace(chain: list[Node], editor: Editor) -> Any:
    """Puts a call in the chain's place, and gives the function that it calls."""
    made_here = {editor.output(node): node for node in chain}
    sources = [source for node in chain for source in node.input]
    inputs = [source for source in dict.fromkeys(sources) if source not in made_here]
    outputs = sorted(name for name in made_here if editor.uses(name) > sources.count(name))

    @tf.function(jit_compile=True, autograph=False)
    def fused(*arguments: tf.Tensor) -> list[tf.Tensor]:
        known = dict(zip(inputs, arguments, strict=True))
        for name, node in made_here.items():
            operands = [known[source] for source in node.input]
            (known[name],) = create_op(node.op, operands, nodes.public_attrs(node)).outputs
        return [known[name] for name in outputs]

    function = fused.get_concrete_function(*[tf.TensorSpec(None)] * len(inputs)).function_def
    call = editor.add_node(name=f"{chain[-1].name}/fused", op="PartitionedCall", input=inputs)
    call.attr["f"].func.name, call.attr[MUST_COMPILE].b = function.signature.name, True
    call.attr["Tin"].list.type[:] = [_FLOAT32] * len(inputs)
    call.attr["Tout"].list.type[:] = [_FLOAT32] * len(outputs)
    for name, node in made_here.items():
        if name in outputs:
            editor.replace(node, editor.output(call, outputs.index(name)))
        else:
            editor.remove(node)
    return function
