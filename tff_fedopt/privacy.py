"""The privacy that a run has spent."""

import math
from collections.abc import Iterable

import dp_accounting
import scipy.optimize

from tff_fedopt.errors import InputError
from tff_fedopt.support import checks

ASSUMPTION = (
    "Each client joins each round independently, with the sampling rate, and the cohorts stay "
    "secret. Neighbouring data sets differ by one whole client. It covers the model, not the "
    "metrics."
)
_NOISES, _STEP = (0.05, 10_000), 3e-4


def epsilon(noise_multiplier: float, sampling_rate: float, rounds: int, delta: float) -> float:
    """By Renyi accounting of the Poisson-sampled Gaussian mechanism.

    Mironov et al., 2019: https://arxiv.org/abs/1908.10530

    Args:
      noise_multiplier: the noise, in clipping norms.
      sampling_rate: the chance that a client joins a round.
      rounds: how many were run.
      delta: the chance that the bound fails.

    Example:
      >>> tff_fedopt.privacy.epsilon(1.0, sampling_rate=0.01, rounds=100, delta=1e-5) < 2
      True
    """
    return epsilons(noise_multiplier, sampling_rate, [rounds], delta)[0]


def epsilons(
    noise_multiplier: float, sampling_rate: float, rounds: Iterable[int], delta: float
) -> list[float]:
    """`epsilon` after each of those numbers of rounds."""
    checks.positive(noise_multiplier=noise_multiplier, delta=delta)
    checks.fraction(sampling_rate=sampling_rate, delta=delta)
    noise = dp_accounting.GaussianDpEvent(noise_multiplier)
    one = dp_accounting.rdp.RdpAccountant()
    one.compose(dp_accounting.PoissonSampledDpEvent(sampling_rate, noise))
    convert = dp_accounting.rdp.compute_epsilon
    return [float(convert(one.orders, one.rdp * count, delta)[0]) for count in rounds]


def noise_multiplier(target: float, sampling_rate: float, rounds: int, delta: float) -> float:
    """The least noise, to a part in a thousand, with which `epsilon` stays within `target`.

    Args:
      target: the epsilon to spend.
      sampling_rate: as for `epsilon`.
      rounds: likewise.
      delta: likewise.

    Example:
      >>> noise = tff_fedopt.privacy.noise_multiplier(2.0, 0.01, rounds=100, delta=1e-5)
      >>> round(tff_fedopt.privacy.epsilon(noise, 0.01, rounds=100, delta=1e-5), 1)
      2.0
    """

    def excess(logarithm: float) -> float:
        return epsilon(math.exp(logarithm), sampling_rate, rounds, delta) - target

    low, high = map(math.log, _NOISES)
    if not excess(low) > 0 > excess(high):
        raise InputError(
            "No noise from {:g} to {:g} gives an epsilon of {}.".format(*_NOISES, target)
        )
    return math.exp(scipy.optimize.brentq(excess, low, high, xtol=_STEP) + 2 * _STEP)
