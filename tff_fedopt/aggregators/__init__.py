"""Means of clients' updates, as `tff.aggregators` factories.

It may import `support`.
"""

from tff_fedopt.aggregators.extrapolated import FedExPFactory
from tff_fedopt.aggregators.normalised import (
    FedNovaFactory,
    JointCorrectionFactory,
    LocalCorrectionFactory,
)
from tff_fedopt.aggregators.safe import private, robust
from tff_fedopt.aggregators.trimmed import TrimmedMeanFactory

__all__ = [
    "FedExPFactory",
    "FedNovaFactory",
    "JointCorrectionFactory",
    "LocalCorrectionFactory",
    "TrimmedMeanFactory",
    "private",
    "robust",
]
