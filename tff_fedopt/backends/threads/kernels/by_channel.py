"""Passes over flat rows of channels, in the order of memory.

What is known of each channel is repeated along a *line*: several rows, which are read as one.
"""

import functools
import math
from typing import Any

from tff_fedopt.backends.threads.kernels.vectors import LANES
from tff_fedopt.support.internals.numba_helpers import borrowing

_STEP = 4 * LANES  # LLVM's loops take so many numbers at once
_LINE = 256  # numbers that are read side by side, at least
_RUN = 64  # lines added in float32, before their sum joins one in float64
_NEAR = 16  # a squared mean of so many variances costs their difference four bits
summing = functools.partial(borrowing, fastmath={"reassoc"})  # so that sums can use vectors


@borrowing
def line_for(rows: int, channels: int) -> int:
    """Its length, which is of whole vectors if there are rows enough."""
    count = _STEP // math.gcd(_STEP, channels)
    return min(count * -(-_LINE // (count * channels)), max(rows, 1)) * channels


@borrowing
def sums(totals: Any, run: Any, u: Any, u_centre: Any, x: Any, centre: Any) -> None:
    """By channel: of `u - u_centre`, and of that times `x - centre`. The centres are lines."""
    totals[:], line, channels = 0, len(centre), totals.shape[1]
    for top in range(0, len(x), _RUN * line):
        run[:] = 0
        for start in range(top, min(top + _RUN * line, len(x)), line):
            first, second, us, xs = run[0], run[1], u[start:], x[start : start + line]
            for at in range(len(xs)):
                term = us[at] - u_centre[at]
                first[at] += term
                second[at] += term * (xs[at] - centre[at])
        for which in range(2):
            for start in range(0, line, channels):
                terms = run[which, start:]
                for column in range(channels):
                    totals[which, column] += terms[column]


@summing
def group_means(means: Any, totals: Any, factors: Any, rows: int) -> None:
    """Of `totals * factors`, which are by channel."""
    size = len(totals) // len(means)
    for group in range(len(means)):
        total, terms, weights = 0.0, totals[group * size :], factors[group * size :]
        for index in range(size):
            total += terms[index] * weights[index]
        means[group] = total / (size * rows)


@borrowing
def spread(channels: Any, groups: Any) -> None:
    size = len(channels) // len(groups)
    for group in range(len(groups)):
        channels[group * size : (group + 1) * size] = groups[group]


@borrowing
def repeat(line: Any, channels: int) -> None:
    """Its first row, along it."""
    for start in range(channels, len(line), channels):
        row = line[start:]
        for column in range(channels):
            row[column] = line[column]


@borrowing
def moments(
    means: Any, variances: Any, x: Any, totals: Any, run: Any, ones: Any, centre: Any
) -> None:
    """In one pass about zero; and in a second, about the means, if those are far from it."""
    channels, rows = totals.shape[1], len(x) // totals.shape[1]
    centre[:] = 0
    sums(totals, run, x, centre, x, centre)
    group_means(means, totals[0], ones, rows)
    group_means(variances, totals[1], ones, rows)
    is_near = True
    for group in range(len(means)):
        variances[group] -= means[group] * means[group]
        is_near &= means[group] * means[group] <= _NEAR * variances[group]
    if not is_near:
        spread(centre[:channels], means)
        repeat(centre, channels)
        sums(totals, run, x, centre, x, centre)
        group_means(variances, totals[1], ones, rows)


@borrowing
def scale(target: Any, source: Any, centre: Any, factor: Any, offset: Any) -> None:
    for start in range(0, len(source), len(centre)):
        x, y = source[start:], target[start : start + len(centre)]
        for at in range(len(y)):
            y[at] = (x[at] - centre[at]) * factor[at] + offset[at]


@borrowing
def scale_back(target: Any, upstream: Any, source: Any, lines: Any) -> None:
    centre, factor, shift, slope = lines
    for start in range(0, len(source), len(centre)):
        x, incoming, by_x = source[start:], upstream[start:], target[start : start + len(centre)]
        for at in range(len(by_x)):
            by_x[at] = incoming[at] * factor[at] - shift[at] - (x[at] - centre[at]) * slope[at]
