"""What a client does in a round: one local solver, and corrections to it.

It may import `optimizers`, `schedules`, `model_view`, `graphs` and `support`.
"""

from tff_fedopt.client_work.corrections import Client, Correction, LocalStep, Outcome, Server
from tff_fedopt.client_work.dynamic import FedDyn
from tff_fedopt.client_work.mime import Mime, MimeLite
from tff_fedopt.client_work.proximal import AdaptiveProximal, Proximal
from tff_fedopt.client_work.scaffold import Scaffold

__all__ = [
    "AdaptiveProximal",
    "Client",
    "Correction",
    "FedDyn",
    "LocalStep",
    "Mime",
    "MimeLite",
    "Outcome",
    "Proximal",
    "Scaffold",
    "Server",
]
