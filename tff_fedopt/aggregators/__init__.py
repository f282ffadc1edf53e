"""Means of clients' updates, as `tff.aggregators` factories.

It may import `support`.
"""

from tff_fedopt.aggregators.normalised import (
    FedNovaFactory,
    JointCorrectionFactory,
    LocalCorrectionFactory,
)
from tff_fedopt.aggregators.safe import private, robust

__all__ = [
    "FedNovaFactory",
    "JointCorrectionFactory",
    "LocalCorrectionFactory",
    "private",
    "robust",
]
