"""FedAdam and its family as TensorFlow Federated computations, with a fast simulator."""

import importlib
from typing import Any

from tff_fedopt import installation
from tff_fedopt.errors import DivergedError, InputError

installation.install(
    lambda: importlib.import_module(f"{__name__}.runtime.default").DefaultContext()
)

# Importing TFF takes seconds, so each name is imported on first use.
_NAMES_BY_MODULE = {
    "algorithms": [
        "build_fed_adagrad",
        "build_fed_adam",
        "build_fed_avg",
        "build_fed_avg_m",
        "build_fed_nova",
        "build_fed_opt",
        "build_fed_prox",
        "build_fed_yogi",
        "build_joint_correction",
        "build_local_correction",
        "build_mime",
        "build_mime_lite",
        "build_scaffold",
    ],
    "data.batches": ["Batches"],
    "evaluation": ["build_fed_eval"],
    "keras_models": ["from_keras_model"],
    "model_files": ["load_model"],
    "runtime.backends": ["create_async_context", "set_execution_context"],
    "simulation": ["simulate"],
    "training.local_work": ["LocalWork"],
    "training.sampling": ["Sampling"],
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
_SUBMODULES = ["aggregators", "client_work", "optimizers", "privacy", "schedules"]
__all__ = ["DivergedError", "InputError"]
__all__ += [*_MODULE_BY_NAME, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_MODULE_BY_NAME.get(name, name)}")
    return module if name in _SUBMODULES else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
