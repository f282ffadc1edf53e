"""The process that settings describe."""

import re
from typing import Any

from tff_fedopt import aggregators, algorithms, client_work, optimizers, schedules
from tff_fedopt.experiment.assembly.own_parts import own_parts
from tff_fedopt.experiment.settings.parts import split
from tff_fedopt.learning.processes import FedOptProcess
from tff_fedopt.model_view.view import ModelFn
from tff_fedopt.support.options import Settings

_NORMALISING = {
    "fednova": aggregators.FedNovaFactory,
    "local_correction": aggregators.LocalCorrectionFactory,
    "joint_correction": aggregators.JointCorrectionFactory,
}
_MIMES = {"mime": client_work.Mime, "mimelite": client_work.MimeLite}


def process_for(settings: Settings, model_fn: ModelFn, clients_per_round: int) -> FedOptProcess:
    parts, own = split(settings.algorithm), own_parts(settings)
    aggregator = own.aggregator or _aggregator(settings, clients_per_round)
    for part in filter(_NORMALISING.__contains__, parts):
        aggregator = _NORMALISING[part](aggregator)
    return algorithms.build_fed_opt(
        model_fn,
        client_optimizer=_optimizer(settings, "client", settings.client_learning_rate),
        client_schedule=_schedule(settings, "client"),
        corrections=own.corrections + _corrections(settings, parts),
        client_weighting=settings.client_weighting,
        model_aggregator=aggregator,
        server_optimizer=own.server_optimizer
        or _optimizer(settings, "server", settings.server_learning_rate),
        server_schedule=_schedule(settings, "server"),
        diagnostics=settings.diagnostics,
        seed=settings.seed,
    )


def _corrections(settings: Settings, parts: list[str]) -> list[client_work.Correction]:
    corrections: list[client_work.Correction] = []
    if "fedprox" in parts:
        kind = client_work.AdaptiveProximal if settings.proximal_adaptive else client_work.Proximal
        corrections.append(kind(settings.proximal_strength))
    if "scaffold" in parts:
        corrections.append(client_work.Scaffold(int(settings.scaffold_option)))
    return corrections + [
        _MIMES[p](_optimizer(settings, "mime", 1.0)) for p in parts if p in _MIMES
    ]


def _aggregator(settings: Settings, clients_per_round: int) -> Any:
    options = {name: value for name, value in settings.items() if name.startswith("clipping")}
    if settings.privacy == "dp":
        return aggregators.private(settings.dp_noise_multiplier, clients_per_round, **options)
    options |= {name: value for name, value in settings.items() if name.startswith("zeroing")}
    return aggregators.robust(compression_bits=settings.compression_bits, **options)


def _optimizer(settings: Settings, side: str, rate: float) -> optimizers.Optimizer:
    name = settings[f"{side}_optimizer"]
    flags = settings.group(f"{side}_{name}_")
    options = {re.sub(r"beta(\d)", r"beta_\1", k): v for k, v in flags.items()}  # Yogi's spelling
    return getattr(optimizers, name)(rate, **options)


def _schedule(settings: Settings, side: str) -> schedules.Schedule | None:
    options = settings.group(f"{side}_lr_")
    name, warm_up = options.pop("schedule"), options.pop("warmup_steps")
    if "boundaries" in options:
        options["boundaries"] = [int(number) for number in options["boundaries"].split(",")]
    schedule = getattr(schedules, name)(**options)
    if warm_up:
        return schedules.warm_up(warm_up, schedule)
    return None if name == "constant" else schedule
