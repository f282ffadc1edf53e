"""What we rely on of JAX and tf2jax beyond their stable interfaces. It needs no TensorFlow."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax.extend import backend, core

BACKEND_LOGGER = "jax._src.xla_bridge"
Literal, Primitive, ShapedArray = core.Literal, core.Primitive, jax.core.ShapedArray
eval_jaxpr, max_dim, min_dim = jax.core.eval_jaxpr, jax.core.max_dim, jax.core.min_dim


def compiled(module: bytes, device: Any) -> Callable[[list[Any]], list[Any]]:
    """From StableHLO, which is stable for years; `jax.export`'s own format lasts six months."""
    options = backend.get_compile_options(1, 1)
    return device.client.compile_and_load(module, [device], options).execute


def evaluate_dimension(dimension: Any, symbols: Mapping[str, Any]) -> Any:
    """A symbolic JAX dimension, at the given values of its symbols."""
    return dimension._evaluate(symbols)


def tf2jax_op(node: Any) -> Callable[..., Any] | None:
    """tf2jax's function for one node, if it has one. Its public interface takes whole graphs."""
    from tf2jax._src import ops

    return None if ops.get_unsupported_operations([node.op]) else ops.get_parser(node.op)(node)
