"""The privacy that a run has spent."""

import dp_accounting

from tff_fedopt.support import checks

ASSUMPTION = (
    "Each client joins each round independently, with the sampling rate, and the cohorts stay "
    "secret. Neighbouring data sets differ by one whole client. It covers the model, not the "
    "metrics."
)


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
    checks.positive(noise_multiplier=noise_multiplier, delta=delta)
    checks.fraction(sampling_rate=sampling_rate, delta=delta)
    noise = dp_accounting.GaussianDpEvent(noise_multiplier)
    accountant = dp_accounting.rdp.RdpAccountant()
    accountant.compose(dp_accounting.PoissonSampledDpEvent(sampling_rate, noise), rounds)
    return float(accountant.get_epsilon(delta))
