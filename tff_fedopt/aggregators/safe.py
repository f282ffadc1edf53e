"""Robust, compressed and private means, made of `tff.aggregators`."""

import math
from typing import Any

import tensorflow_federated as tff

from tff_fedopt.aggregators.weighted import Factory
from tff_fedopt.errors import InputError
from tff_fedopt.support import checks

_MODES = ("none", "fixed", "adaptive")
_SMALLEST_COMPRESSED = 256
"""Smaller tensors, such as biases, are sent as they are."""


def robust(
    *,
    zeroing: str = "adaptive",
    zeroing_norm: float = 10.0,
    clipping: str = "adaptive",
    clipping_norm: float = 1.0,
    clipping_quantile: float = 0.8,
    compression_bits: int | None = None,
    inner: Factory | None = None,
) -> Factory:
    """A weighted mean. With the defaults it is `tff.learning.robust_aggregator()`.

    The adaptive norms are from Andrew et al., 2021: https://arxiv.org/abs/1905.03871

    Args:
      zeroing: an update with an entry beyond the norm becomes zero: `none`, `fixed` or `adaptive`.
      zeroing_norm: that norm, or its first estimate; the adaptive one is `2 q + 1`, for the 98th
        percentile `q`.
      clipping: an update is scaled down to an L2 norm: `none`, `fixed` or `adaptive`.
      clipping_norm: that norm, or its first estimate.
      clipping_quantile: the share of updates that the adaptive norm leaves whole.
      compression_bits: each entry is rounded at random to this many bits, without bias.
      inner: takes the place of the weighted mean, after zeroing and clipping.

    Example:
      >>> mean = tff_fedopt.aggregators.robust(clipping="fixed", compression_bits=8)
    """
    checks.one_of(_MODES, zeroing=zeroing, clipping=clipping)
    checks.positive(zeroing_norm=zeroing_norm, clipping_norm=clipping_norm)
    checks.fraction(clipping_quantile=clipping_quantile)
    estimate = tff.aggregators.PrivateQuantileEstimationProcess.no_noise
    summing = None
    if compression_bits is not None:
        if inner:
            raise InputError("Compression is part of the weighted mean, which this run replaces.")
        checks.one_of(range(1, 17), compression_bits=compression_bits)
        summing = tff.aggregators.EncodedSumFactory.quantize_above_threshold(
            compression_bits, _SMALLEST_COMPRESSED
        )
    factory = inner or tff.aggregators.MeanFactory(summing)
    norm: Any = float(clipping_norm)
    if clipping != "none":
        norm = estimate(norm, float(clipping_quantile), 0.2) if clipping == "adaptive" else norm
        factory = tff.aggregators.clipping_factory(norm, factory)
    if zeroing != "none":
        norm = float(zeroing_norm)
        norm = estimate(norm, 0.98, math.log(10), 2.0, 1.0) if zeroing == "adaptive" else norm
        factory = tff.aggregators.zeroing_factory(norm, factory)
    return factory


def private(
    noise_multiplier: float,
    clients_per_round: float,
    *,
    clipping: str = "fixed",
    clipping_norm: float = 1.0,
    clipping_quantile: float = 0.5,
) -> Factory:
    """Clipped updates and Gaussian noise, summed and divided by `clients_per_round`.

    With a `fixed` norm, the noise is `noise_multiplier * clipping_norm / clients_per_round`.
    An `adaptive` norm spends part of the same budget on counting the clipped updates.

    McMahan et al., 2018: https://arxiv.org/abs/1710.06963

    Args:
      noise_multiplier: the noise on the sum, in clipping norms.
      clients_per_round: the expected size of a cohort.
      clipping: `fixed` or `adaptive`.
      clipping_norm: that norm, or its first estimate.
      clipping_quantile: the share of updates that the adaptive norm leaves whole.

    Example:
      >>> mean = tff_fedopt.aggregators.private(1.0, clients_per_round=100, clipping_norm=0.5)
    """
    checks.one_of(_MODES[1:], **{"clipping, under differential privacy,": clipping})
    checks.positive(
        noise_multiplier=noise_multiplier,
        clients_per_round=clients_per_round,
        clipping_norm=clipping_norm,
    )
    checks.fraction(clipping_quantile=clipping_quantile)
    factory = tff.aggregators.DifferentiallyPrivateFactory
    settings = (noise_multiplier, clients_per_round, clipping_norm)
    if clipping == "fixed":
        return factory.gaussian_fixed(*map(float, settings))
    # TFF's own choice, a twentieth of the cohort, leaves a small cohort no budget for its updates.
    count_noise = max(clients_per_round / 20, noise_multiplier)
    return factory.gaussian_adaptive(
        *map(float, settings),
        target_unclipped_quantile=float(clipping_quantile),
        clipped_count_stddev=float(count_noise),
    )
