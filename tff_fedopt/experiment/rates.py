"""The settings that are state and not constants, so that changing them traces nothing."""

from typing import Any

import numpy as np
import tree

from tff_fedopt.support.options import Settings

RATES = {
    "client_learning_rate": ("client_work", "optimizer_hparams", "learning_rate"),
    "server_learning_rate": ("finalizer", "learning_rate"),
    "proximal_strength": ("client_work", "correction_hparams", "proximal_strength"),
    "feddyn_alpha": ("client_work", "correction_hparams", "feddyn_alpha"),
    **{f"server_{kind}_epsilon": ("finalizer", "epsilon") for kind in ("adam", "yogi", "adagrad")},
}


def with_rates(state: Any, settings: Settings) -> Any:
    rates = {path: np.float32(settings[name]) for name, path in RATES.items() if name in settings}
    leaves = [
        rates.get(tuple(part for part in path if part != "inner"), leaf)  # inside a schedule
        for path, leaf in tree.flatten_with_path(state)
    ]
    return tree.unflatten_as(state, leaves)
