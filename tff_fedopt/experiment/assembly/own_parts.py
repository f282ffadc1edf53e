"""What the user's own functions in `--algorithm` make."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tff_fedopt.aggregators import noise
from tff_fedopt.aggregators.weighted import Factory
from tff_fedopt.client_work import Correction
from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import aggregation, parts
from tff_fedopt.optimizers import Optimizer, check_optimizer
from tff_fedopt.support import plugins
from tff_fedopt.support.options import Settings


@dataclasses.dataclass
class OwnParts:
    server_optimizer: Optimizer | None = None
    aggregator: Factory | None = None
    corrections: list[Correction] = dataclasses.field(default_factory=list)


def own_parts(settings: Settings) -> OwnParts:
    if parts.own_code(settings) != settings.get("own_code"):
        raise InputError("Your Python file changed after the command started. Run it again.")
    own = OwnParts()
    for part in filter(plugins.is_own, parts.split(settings.algorithm)):
        function = plugins.function_named(part, "--algorithm")
        make = functools.partial(function, **parts.arguments(part, settings))
        if parts.own_rate(part):
            rate = settings.server_learning_rate
            own.server_optimizer = _tunable(make(learning_rate=rate), rate, part)
        elif isinstance(made := make(), Correction):
            own.corrections.append(made)
        elif isinstance(made, Factory):
            _require_sole_aggregator(own, settings, part)
            own.aggregator = made
        else:
            raise InputError(
                f"{part} must give a tff_fedopt.client_work.Correction or a tff.aggregators "
                f"factory, or take a learning_rate and give an optimizer; it gave {made!r}."
            )
    if settings.privacy == "own":
        if own.aggregator is None:
            raise InputError("--privacy=own needs your aggregator in --algorithm, as FILE.py:NAME.")
        own.aggregator.is_private = True
    elif own.aggregator and noise.holds_private(own.aggregator):
        raise InputError(
            "Your aggregator is private. Give --privacy=own, for the cohorts it needs."
        )
    return own


def _tunable(optimizer: Optimizer, rate: float, part: str) -> Optimizer:
    """Sweeps and exports change the rate in the state, and would miss one kept anywhere else."""
    check_optimizer(f"What {part} gives", optimizer)
    state = optimizer.initialize([tf.TensorSpec([2, 2])])
    kept = state.get("learning_rate", np.nan) if isinstance(state, Mapping) else np.nan
    if np.float32(kept) != np.float32(rate):
        raise InputError(
            f"The optimizer from {part} must keep its rate, as given, in state['learning_rate']. "
            "tff_fedopt.optimizers.Elementwise and TFF's own optimizers do."
        )
    return optimizer


def _require_sole_aggregator(own: OwnParts, settings: Settings, part: str) -> None:
    rivals = [
        f"--{o.name}"
        for o in aggregation.OPTIONS
        if settings.get(o.name, o.default) not in (o.default, "own")
    ]
    if own.aggregator or rivals:
        rival = "another of your functions" if own.aggregator else rivals[0]
        raise InputError(f"{part} and {rival} each replace the mean. Nest them in one function.")
