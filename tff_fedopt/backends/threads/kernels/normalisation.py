"""Batch, group and layer normalisation, and their gradients, in a few passes over the data.

Each is the same on an array of [blocks, rows, channels]: a block's rows and a group's channels
share a mean and a variance.
"""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tff_fedopt.backends.threads.kernels import by_channel
from tff_fedopt.backends.threads.kernels.lanes import load, store
from tff_fedopt.backends.threads.kernels.vectors import LANES
from tff_fedopt.support.internals import c_api
from tff_fedopt.support.tensors import Tensors

_MISFIT = "The shapes in a normalisation do not fit."


@dataclasses.dataclass(frozen=True)
class Normalisation:
    over: str
    """A block is the `batch`, an `example` or a `position`."""
    epsilon: float
    groups: int | None = None
    """By default, one for each channel."""
    momentum: float = 0.0

    def forward(self, x: tf.Tensor, gamma: Any, beta: Any, *moving: Any) -> tuple[Tensors, Tensors]:
        shape, channels = tf.shape(x, tf.int64), x.shape[-1]
        rows = tf.reshape(x, [-1, channels])
        blocks = {"batch": 1, "example": shape[0], "position": tf.shape(rows, tf.int64)[0]}
        sizes = tf.stack([tf.constant(self.groups or channels, tf.int64), blocks[self.over]])
        given = sizes, tf.constant(self.epsilon), rows, gamma
        results = [rows.shape, [None, self.groups or channels], [None, self.groups or channels]]
        y, *moments = _normalise(*given, beta, c_api.reason(_MISFIT), results=results)
        pairs = zip(moving, moments, strict=False)
        moved = [old * self.momentum + new[0] * (1 - self.momentum) for old, new in pairs]
        return [tf.reshape(y, shape), *moved], [*given, *moments]

    def backward(self, memory: Tensors, upstream: Tensors) -> Tensors:
        _, _, rows, gamma, *_ = memory
        by_rows, *by_weights = _normalise_back(
            *memory,
            tf.reshape(upstream[0], tf.shape(rows)),
            results=[rows.shape, gamma.shape, gamma.shape],
        )
        return [tf.reshape(by_rows, tf.shape(upstream[0])), *by_weights]


@by_channel.summing
def _by_rows(
    y: Any, means: Any, variances: Any, x: Any, gamma: Any, beta: Any, epsilon: Any
) -> None:
    """For blocks of one row and one group, where sums by channel would be as large as the data."""
    share = np.float32(1 / x.shape[1])
    for row in range(len(x)):
        mean = variance = np.float32(0)
        for column in range(x.shape[1]):
            mean += x[row, column]
        means[row] = mean * share
        for column in range(x.shape[1]):
            y[row, column] = x[row, column] - means[row]
        for column in range(x.shape[1]):
            variance += y[row, column] * y[row, column]
        variances[row] = variance * share
        inverse = np.float32(1) / np.sqrt(variances[row] + epsilon)
        for column in range(0, x.shape[1], LANES):
            scaled = load(y, (row, column)) * inverse * load(gamma, (column,))
            store(y, (row, column), scaled + load(beta, (column,)))


@by_channel.summing
def _by_rows_back(
    results: Any, upstream: Any, means: Any, variances: Any, x: Any, gamma: Any, epsilon: Any
) -> None:
    (by_x, by_gamma, by_beta), share = results, np.float32(1 / x.shape[1])
    for row in range(len(x)):
        inverse = np.float32(1) / np.sqrt(variances[row, 0] + epsilon)
        for column in range(0, x.shape[1], LANES):
            at, channel = (row, column), (column,)
            standard, incoming = (load(x, at) - means[row, 0]) * inverse, load(upstream, at)
            store(by_x, at, standard)
            store(by_gamma, channel, load(by_gamma, channel) + incoming * standard)
            store(by_beta, channel, load(by_beta, channel) + incoming)
        shift = slope = np.float32(0)
        for column in range(x.shape[1]):
            shift += upstream[row, column] * gamma[column]
            slope += upstream[row, column] * gamma[column] * by_x[row, column]
        for column in range(0, x.shape[1], LANES):
            at = row, column
            direct = load(upstream, at) * load(gamma, (column,)) - shift * share
            store(by_x, at, (direct - load(by_x, at) * (slope * share)) * inverse)


@c_api.op
def _normalise(_: Any, given: Any) -> None:
    groups, blocks = c_api.matrix(given, 0, np.int64)[0]
    epsilon, x = c_api.matrix(given, 1, np.float32)[0, 0], c_api.matrix(given, 2, np.float32)
    gamma, beta = c_api.matrix(given, 3, np.float32)[0], c_api.matrix(given, 4, np.float32)[0]
    rows, channels = len(x) // max(blocks, 1), x.shape[1]
    if not len(gamma) == len(beta) == channels or channels % groups:
        return c_api.refuse(given, 5)
    y = c_api.result(given, 0, x.shape)
    means, variances = (
        c_api.result(given, 1, (blocks, groups)),
        c_api.result(given, 2, (blocks, groups)),
    )
    if len(y) != x.size or not len(means) == len(variances) == blocks * groups:
        return None
    if rows == groups == 1:
        return _by_rows(y.reshape(x.shape), means, variances, x, gamma, beta, epsilon)
    line, size, flat = by_channel.line_for(rows, channels), rows * channels, x.reshape(-1)
    totals, run = np.empty((2, channels)), np.empty((2, line), np.float32)
    lines = np.ones((4, line), np.float32)  # unpacked, Numba would not know its rows as contiguous
    centre, factor, offset, ones = lines[0], lines[1], lines[2], lines[3]
    for block in range(blocks):
        source, target = flat[block * size :][:size], y[block * size :][:size]
        mean, variance = means[block * groups :][:groups], variances[block * groups :][:groups]
        by_channel.moments(mean, variance, source, totals, run, ones, centre)
        by_channel.spread(centre[:channels], mean)
        by_channel.spread(factor[:channels], variance)
        for column in range(channels):
            factor[column] = gamma[column] / np.sqrt(factor[column] + epsilon)
            offset[column] = beta[column]
        for known in (centre, factor, offset):
            by_channel.repeat(known, channels)
        by_channel.scale(target, source, centre, factor, offset)


@c_api.op
def _normalise_back(_: Any, given: Any) -> None:
    groups, blocks = c_api.matrix(given, 0, np.int64)[0]
    epsilon, x = c_api.matrix(given, 1, np.float32)[0, 0], c_api.matrix(given, 2, np.float32)
    gamma, upstream = c_api.matrix(given, 3, np.float32)[0], c_api.matrix(given, 6, np.float32)
    means, variances = c_api.matrix(given, 4, np.float32), c_api.matrix(given, 5, np.float32)
    rows, channels = len(x) // max(blocks, 1), x.shape[1]
    by_x = c_api.result(given, 0, x.shape)
    by_gamma, by_beta = c_api.result(given, 1, gamma.shape), c_api.result(given, 2, gamma.shape)
    if len(by_x) != x.size or not len(by_gamma) == len(by_beta) == channels:
        return None
    by_gamma[:], by_beta[:] = 0, 0
    if rows == groups == 1:
        results = by_x.reshape(x.shape), by_gamma, by_beta
        return _by_rows_back(results, upstream, means, variances, x, gamma, epsilon)
    size, flats = rows * channels, (x.reshape(-1), upstream.reshape(-1))
    line = by_channel.line_for(rows, channels)
    totals, run = np.empty((2, channels)), np.empty((2, line), np.float32)
    lines = np.zeros((5, line), np.float32)
    centre, factor, shift, slope, zeros = lines[0], lines[1], lines[2], lines[3], lines[4]
    of_groups = np.empty(groups, np.float32)
    for block in range(blocks):
        part = slice(block * size, (block + 1) * size)
        source, incoming = flats[0][part], flats[1][part]
        by_channel.spread(centre[:channels], means[block])
        by_channel.spread(factor[:channels], variances[block])
        by_channel.repeat(centre, channels)
        by_channel.sums(totals, run, incoming, zeros, source, centre)
        for which, known in enumerate((shift, slope)):
            by_channel.group_means(of_groups, totals[which], gamma, rows)
            by_channel.spread(known[:channels], of_groups)
        for column in range(channels):
            inverse = np.float32(1) / np.sqrt(factor[column] + epsilon)
            factor[column] = gamma[column] * inverse
            shift[column] *= inverse
            slope[column] *= inverse * inverse * inverse
            by_beta[column] += totals[0, column]
            by_gamma[column] += totals[1, column] * inverse
        for known in (factor, shift, slope):
            by_channel.repeat(known, channels)
        by_channel.scale_back(by_x[part], incoming, source, (centre, factor, shift, slope))
