"""What a client does in a round: one local solver, and corrections to it."""

from tff_fedopt.client_work.corrections import Client, Correction, LocalStep, Outcome
from tff_fedopt.client_work.proximal import Proximal
from tff_fedopt.client_work.scaffold import Scaffold

__all__ = ["Client", "Correction", "LocalStep", "Outcome", "Proximal", "Scaffold"]
