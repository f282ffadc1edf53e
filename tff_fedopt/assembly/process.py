"""The process that settings describe."""

import re

from tff_fedopt import algorithms, optimizers, schedules
from tff_fedopt.aggregators import FedNovaFactory
from tff_fedopt.client_work import Correction, Proximal, Scaffold
from tff_fedopt.model_view import ModelFn
from tff_fedopt.processes import FedOptProcess
from tff_fedopt.settings.options import Settings


def process_for(settings: Settings, model_fn: ModelFn) -> FedOptProcess:
    parts = settings.algorithm.split("+")
    corrections: list[Correction] = []
    if "fedprox" in parts:
        corrections.append(Proximal(settings.proximal_strength))
    if "scaffold" in parts:
        corrections.append(Scaffold(int(settings.scaffold_option)))
    return algorithms.build_fed_opt(
        model_fn,
        client_optimizer=_optimizer(settings, "client"),
        client_schedule=_schedule(settings, "client"),
        corrections=corrections,
        client_weighting=settings.client_weighting,
        model_aggregator=FedNovaFactory() if "fednova" in parts else None,
        server_optimizer=_optimizer(settings, "server"),
        server_schedule=_schedule(settings, "server"),
        seed=settings.seed,
    )


def _optimizer(settings: Settings, side: str) -> optimizers.Optimizer:
    name = settings[f"{side}_optimizer"]
    flags = settings.group(f"{side}_{name}_")
    options = {re.sub(r"beta(\d)", r"beta_\1", k): v for k, v in flags.items()}  # Yogi's spelling
    return getattr(optimizers, name)(settings[f"{side}_learning_rate"], **options)


def _schedule(settings: Settings, side: str) -> schedules.Schedule | None:
    options = settings.group(f"{side}_lr_")
    name, warm_up = options.pop("schedule"), options.pop("warmup_steps")
    if "boundaries" in options:
        options["boundaries"] = [int(number) for number in options["boundaries"].split(",")]
    schedule = getattr(schedules, name)(**options)
    if warm_up:
        return schedules.warm_up(warm_up, schedule)
    return None if name == "constant" else schedule
