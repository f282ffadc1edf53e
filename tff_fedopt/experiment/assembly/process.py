"""The process that settings describe."""

import re
from typing import Any

from tff_fedopt import aggregators, algorithms, client_work, optimizers, schedules
from tff_fedopt.errors import InputError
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


def process_for(
    settings: Settings, model_fn: ModelFn, clients_per_round: int, noise: float | None
) -> FedOptProcess:
    """`noise` is the multiplier of a private run."""
    parts, own = split(settings.algorithm), own_parts(settings)
    aggregator = _aggregator(settings, own.aggregator, clients_per_round, noise)
    server = own.server_optimizer or optimizer_for(
        settings, "server", settings.server_learning_rate
    )
    for part in filter(_NORMALISING.__contains__, parts):
        aggregator = _NORMALISING[part](aggregator)
    return algorithms.build_fed_opt(
        model_fn,
        client_optimizer=optimizer_for(settings, "client", settings.client_learning_rate),
        client_schedule=_schedule(settings, "client"),
        corrections=own.corrections + _corrections(settings, parts),
        client_weighting=settings.client_weighting,
        model_aggregator=aggregator,
        server_optimizer=optimizers.LastTwoAveraged(server) if "fedexp" in parts else server,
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
    if "feddyn" in parts:
        corrections.append(client_work.FedDyn(settings.feddyn_alpha))
    return corrections + [
        _MIMES[p](optimizer_for(settings, "mime", 1.0)) for p in parts if p in _MIMES
    ]


def _aggregator(settings: Settings, own: Any, clients_per_round: int, noise: float | None) -> Any:
    parts = split(settings.algorithm)
    means = [part for part in parts if part in ("fedexp", "median", "trimmed_mean")]
    if len(rivals := means + ["your aggregator"] * bool(own) + ["privacy"] * bool(noise)) > 1:
        raise InputError(f"{' and '.join(rivals)} each replace the mean, so they do not combine.")
    if own:
        return own
    options = {name: value for name, value in settings.items() if name.startswith("clipping")}
    if noise:
        return aggregators.private(noise, clients_per_round, **options)
    options |= {name: value for name, value in settings.items() if name.startswith("zeroing")}
    bits, inner = settings.compression_bits, None
    if "fedexp" in parts:  # inside the clipping, or one huge update would set the step
        mean = aggregators.robust(zeroing="none", clipping="none", compression_bits=bits)
        bits, inner = None, aggregators.FedExPFactory(settings.fedexp_epsilon, mean)
    elif means:
        if settings.client_weighting != "uniform":
            raise InputError(f"{means[0]} counts clients alike: drop --client_weighting.")
        inner = aggregators.TrimmedMeanFactory(settings.get("trim_fraction", 0.5))
    return aggregators.robust(compression_bits=bits, inner=inner, **options)


def optimizer_for(settings: Settings, side: str, rate: float) -> optimizers.Optimizer:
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
