"""Arithmetic on structures of tensors."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

type Tensors = list[tf.Tensor]
each = tf.nest.map_structure
local = tff.tensorflow.computation


def zeros(specs: Any) -> Any:
    return each(lambda spec: tf.zeros(spec.shape, spec.dtype), specs)


def scale(structure: Any, factor: tf.Tensor) -> Any:
    return each(lambda tensor: tensor * tf.cast(factor, tensor.dtype), structure)


def divide(structure: Any, divisor: tf.Tensor) -> Any:
    """Gives zeros for a zero divisor."""
    return each(lambda t: t * tf.math.reciprocal_no_nan(tf.cast(divisor, t.dtype)), structure)


def all_finite(structure: Any) -> tf.Tensor:
    """Whether each one's sum is, which is several times faster than `is_finite`."""
    floats = [
        t for t in map(tf.convert_to_tensor, tf.nest.flatten(structure)) if t.dtype.is_floating
    ]
    wide = [tf.cast(t, tf.float32) if t.dtype.size < tf.float32.size else t for t in floats]
    sums = [tf.cast(tf.reduce_sum(tensor), tf.float32) for tensor in wide]
    return tf.reduce_all(tf.math.is_finite(tf.stack(sums))) if sums else tf.constant(True)


def select(condition: tf.Tensor, if_true: Any, if_false: Any = None) -> Any:
    """One of two structures, uncopied; the second is zeros by default."""
    chosen = list(map(tf.convert_to_tensor, tf.nest.flatten(if_true)))
    others = [] if if_false is None else tf.nest.flatten(if_false)
    if not chosen or (others and all(tensor.shape.is_fully_defined() for tensor in chosen)):
        # Far fewer ops than a conditional. `tf.where` would copy.
        pairs = zip(chosen, others, strict=True)
        flat = [tf.raw_ops.Select(condition=condition, x=x, y=y) for x, y in pairs]
    else:
        flat = tf.cond(
            condition,
            lambda: [*chosen, condition],
            lambda: [*(others or each(tf.zeros_like, chosen)), condition],
        )[:-1]
    return tf.nest.pack_sequence_as(if_true, flat)


def size_in_bytes(value_type: tff.Type) -> int:
    specs = tf.nest.flatten(tff.types.type_to_tf_tensor_specs(value_type))
    return sum(int(np.prod(spec.shape.as_list())) * spec.dtype.size for spec in specs)


def widened(structure: Any) -> Any:
    return each(lambda tensor: tf.cast(tensor, tf.float64), structure)


def squared_norm(structure: Any) -> tf.Tensor:
    return tf.add_n([tf.reduce_sum(tf.square(t)) for t in tf.nest.flatten(widened(structure))])


def norm(structure: Any) -> tf.Tensor:
    """In float32, and in one pass."""
    halves = [tf.nn.l2_loss(tf.cast(t, tf.float32)) for t in tf.nest.flatten(structure)]
    return tf.sqrt(2 * tf.add_n(halves))
