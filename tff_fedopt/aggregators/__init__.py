"""`tff.aggregators` factories."""

from tff_fedopt.aggregators.fed_nova import FedNovaFactory

__all__ = ["FedNovaFactory"]
