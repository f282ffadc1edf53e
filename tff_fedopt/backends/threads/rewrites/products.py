"""The matrix products of dense layers."""

import math

import tensorflow as tf

from tff_fedopt.graphs.editing import Editor
from tff_fedopt.graphs.nodes import Node

_FEWEST_WEIGHTS = 40_000  # fewer do not repay loading Numba
_NARROWEST = 48  # a narrower matrix would leave vector registers mostly empty


def _products(body: Editor) -> list[Node]:
    float32 = tf.float32.as_datatype_enum
    return [node for node in body.nodes if node.op == "MatMul" and node.attr["T"].type == float32]


def _transposes(product: Node) -> tuple[bool, bool]:
    return product.attr["transpose_a"].b, product.attr["transpose_b"].b


def _scaling(body: Editor, product: Node) -> Node | None:
    scaling = body.sole_reader(product, "Mul", 1)
    return scaling if scaling and body.spec(scaling.input[0]).shape.rank == 0 else None


def compile_large(body: Editor, has_numba: bool) -> None:
    """oneDNN copies the weights for each product, which a small batch does not repay."""
    sides = [(product, _sides_of_weights(body, product)) for product in _products(body)]
    suited = [(product, known) for product, known in sides if min(known, default=0) >= _NARROWEST]
    if has_numba or any(math.prod(known) >= _FEWEST_WEIGHTS for _, known in suited):
        for product, _ in suited:
            _compile(body, product)


def _sides_of_weights(body: Editor, product: Node) -> list[int]:
    """Those that are known."""
    left, right = (body.spec(source).shape for source in product.input[:2])
    weights = body.spec(body.output(product)).shape if _transposes(product)[0] else right
    return list(filter(None, weights)) if left.rank == right.rank == 2 else []


def _compile(body: Editor, product: Node) -> None:
    """With it go a scalar factor, and then a bias or the subtraction from weights."""
    from tff_fedopt.backends.threads.kernels.products import multiply_add

    chain, sources = [product], {"left": product.input[0], "right": product.input[1]}
    if scaling := _scaling(body, product):
        chain.append(scaling)
        sources["scale"] = scaling.input[0]
    step, after = body.sole_reader(chain[-1], "Sub", 1), []
    bias = body.sole_reader(chain[-1], "BiasAdd", 0)
    if step and _is_loop_variable(body, step, product):
        chain.append(step)
        sources["base"] = step.input[0]
        # Once its other readers have run, the weights can be written in place.
        readers = body.readers(step.input[0])
        after = [node.name for node in readers if not body.depends(node, product)]
    elif bias and body.is_parameter(bias.input[1]):
        chain.append(bias)
        sources["base"] = bias.input[1]

    def build(*tensors: tf.Tensor) -> tf.Tensor:
        given = dict(zip(sources, tensors, strict=True))
        return multiply_add(**given, transposes=_transposes(product), subtract=chain[-1] is step)

    (made,) = body.add(build, list(sources.values()), after)
    for node in chain:
        body.replace(node, made)


def _is_loop_variable(body: Editor, step: Node, product: Node) -> bool:
    weights, result = step.input[0], body.output(step)
    is_carried = body.is_parameter(weights) and body.uses(result) == 1 and not body.readers(result)
    return is_carried and body.spec(weights) == body.spec(body.output(product))
