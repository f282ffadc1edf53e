"""Stateless forms of the candidate samplers behind sampled softmax and NCE."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tff_fedopt.errors import InputError
from tff_fedopt.graphs import sequences
from tff_fedopt.graphs.nodes import Node

_STEPS = 2**53  # float32's 23 bits would never draw the rarest of a million classes


class _Distribution(NamedTuple):
    classes: int
    """How many can be drawn."""
    quantile: Callable[[tf.Tensor], tf.Tensor]
    probability: Callable[[tf.Tensor], tf.Tensor]


def _whole(x: tf.Tensor, classes: int) -> tf.Tensor:
    return tf.clip_by_value(tf.cast(x, tf.int64), 0, classes - 1)


def _uniform(attrs: Any) -> _Distribution:
    classes = attrs["range_max"].i
    return _Distribution(
        classes,
        lambda share: _whole(share * classes, classes),
        lambda ids: tf.ones_like(ids, tf.float64) / classes,
    )


def _log_uniform(attrs: Any) -> _Distribution:
    classes = attrs["range_max"].i
    span = math.log1p(classes)
    return _Distribution(
        classes,
        lambda share: _whole(tf.math.expm1(share * span), classes),
        lambda ids: tf.math.log1p(1 / tf.cast(ids + 1, tf.float64)) / span,
    )


def _fixed_unigram(attrs: Any) -> _Distribution:
    counts, reserved = list(attrs["unigrams"].list.f), attrs["num_reserved_ids"].i
    if attrs["vocab_file"].s:
        with tf.io.gfile.GFile(attrs["vocab_file"].s) as file:
            counts = [float(line.rpartition(",")[2]) for line in file if line.strip()]
    weights = np.pad(np.power(counts, attrs["distortion"].f), (reserved, 0))
    if attrs["num_shards"].i != 1 or len(weights) != attrs["range_max"].i:
        raise InputError("FixedUnigramCandidateSampler needs one shard, and range_max unigrams.")
    ends = np.cumsum(weights)
    return _Distribution(
        int(np.count_nonzero(weights)),
        lambda share: tf.searchsorted(ends / ends[-1], share, "right", tf.int64),
        lambda ids: tf.gather(weights / ends[-1], ids),
    )


SAMPLERS = {
    "UniformCandidateSampler": _uniform,
    "LogUniformCandidateSampler": _log_uniform,
    "FixedUnigramCandidateSampler": _fixed_unigram,
}


def sample(
    node: Node, seed_of: Callable[[Any], tf.Tensor], true_classes: tf.Tensor
) -> list[tf.Tensor]:
    """The candidates, and the expected counts of the true classes and of the candidates."""
    distribution, count = SAMPLERS[node.op](node.attr), node.attr["num_sampled"].i

    def draw(block: Any, size: int) -> tf.Tensor:
        steps = tf.raw_ops.StatelessRandomUniformInt(
            shape=[size], seed=seed_of(block), minval=np.int64(0), maxval=np.int64(_STEPS)
        )
        return distribution.quantile(tf.cast(steps, tf.float64) / _STEPS)

    if not node.attr["unique"].b:
        candidates, tries = draw(0, count), tf.constant(count)
    elif count <= distribution.classes:
        candidates, tries = _first_distinct(draw, count)
    else:
        raise InputError(f"{node.op} cannot draw {count} of {distribution.classes} classes.")

    def expected_count(ids: tf.Tensor) -> tf.Tensor:
        chance = distribution.probability(ids)
        at_least_once = -tf.math.expm1(tf.cast(tries, tf.float64) * tf.math.log1p(-chance))
        return tf.cast(tf.where(tf.equal(tries, count), chance * count, at_least_once), tf.float32)

    return [candidates, expected_count(true_classes), expected_count(candidates)]


def _first_distinct(draw: Callable[[Any, int], tf.Tensor], count: int) -> list[tf.Tensor]:
    """The first `count` different draws, and how many draws that took. Every shape is fixed."""
    size = 3 * count  # what was found, with -1 for the rest, and then a block of draws

    def step(block: tf.Tensor, state: list[tf.Tensor]) -> list[Any]:
        found, tries = state
        ids = tf.concat([found, draw(block, size - count)], 0)
        keys = -tf.math.top_k(-(ids * size + np.arange(size)), size).values  # by id, then place
        in_order = keys // size
        starts_run = tf.concat([[True], tf.not_equal(in_order[1:], in_order[:-1])], 0)
        is_new = tf.cast(starts_run & (in_order >= 0), tf.int32)
        is_new = tf.scatter_nd((keys % size)[:, None], is_new, [size])
        earlier = tf.cumsum(is_new) - is_new
        is_tried = tf.cast(earlier < count, tf.int32)
        indices = tf.where(is_new * is_tried > 0, earlier, count)
        found = tf.scatter_nd(indices[:, None], ids + 1, [count + 1])[:count] - 1
        return [block + 1, [found, tries + tf.reduce_sum(is_tried[count:])]]

    start = [tf.fill([count], np.int64(-1)), tf.constant(0)]
    shapes = [tensor.shape for tensor in start]
    return sequences.loop(lambda _, state: state[0][-1] < 0, step, [tf.constant(0)], start, shapes)[
        1
    ]
