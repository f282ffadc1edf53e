"""FedAdam and its family as TensorFlow Federated computations, with a fast simulator."""

import importlib

import lazy_loader

from tff_fedopt.support import installation

installation.install(
    lambda: importlib.import_module(f"{__name__}.backends.default").DefaultContext()
)
# Importing TFF takes seconds, so each name in __init__.pyi is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
