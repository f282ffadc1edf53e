"""From what the user gave to the settings of a run: defaults, then the task's, then theirs."""

import dataclasses
import difflib
import itertools
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import aggregation, optimization, parts, training
from tff_fedopt.experiment.settings.optimization import OTHER_PARTS, SERVER_PARTS
from tff_fedopt.support import checks, plugins
from tff_fedopt.support.options import Option, Settings, When, plain
from tff_fedopt.tasks.catalog import TASKS

_MIME = {
    "mime_optimizer": "adam",
    "mime_adam_epsilon": 1e-3,
    "client_learning_rate": 0.003,
    "server_learning_rate": 1.0,
}
_ADAPTIVE_CLIENTS = {
    "client_optimizer": "adagrad",
    "client_adagrad_epsilon": 1e-3,
    "client_learning_rate": 0.01,
    "server_learning_rate": 1.0,
}
_UNTUNED: dict[str, dict[str, Any]] = {
    "mime": _MIME,
    "mimelite": _MIME,
    "local_correction": _ADAPTIVE_CLIENTS | {"server_learning_rate": 30.0},
    "joint_correction": _ADAPTIVE_CLIENTS,
}
"""Where a sweep starts, on a task that has no preset of its own for these."""


def _task_options() -> list[Option]:
    options = dict.fromkeys(option for task in TASKS.values() for option in task.options)
    users = {o: tuple(name for name, t in TASKS.items() if o in t.options) for o in options}
    return [dataclasses.replace(o, needs=o.needs or When("task", users[o])) for o in options]


TASK_OPTIONS = [
    Option("task", tuple(TASKS), None, "What to train, on which data."),
    *_task_options(),
]
OPTIONS = {
    option.name: option
    for option in (
        *TASK_OPTIONS[:1],
        *optimization.OPTIONS[:1],
        *training.RUN_OPTIONS,
        *training.CLUSTER_OPTIONS,
        *training.COHORT_OPTIONS,
        *optimization.OPTIONS[1:],
        *aggregation.OPTIONS,
        *TASK_OPTIONS[1:],
    )
}
DECIDING = [*(name for name, option in OPTIONS.items() if option.decides_result), "own_code"]
"""The settings that decide a run's result. The last is no flag, but a digest of users' files."""
PROBLEM = [
    *(o.name for o in TASK_OPTIONS if o.decides_result and o.name not in ("model", "text_length")),
    *("data_path", "clients_per_round", "sampling", "client_dropout", "availability_groups"),
    *("rounds_per_turn", "straggler_fraction", "client_max_epochs", "max_elements_per_client"),
    *("privacy", "dp_epsilon", "dp_noise_multiplier", "dp_delta", "compression_bits"),
]
"""The settings that say what the problem is. One value of them is no better than another."""
_PATHS = ("data_path", "data_dir", "cache_dir", "initial_weights")


def read(given: Mapping[str, Any]) -> dict[str, Any]:
    """Each setting checked by itself, as its flag would give it. None stands for not given."""
    values = {}
    for name, value in given.items():
        if "." in name:
            values[name] = plain(value)
            if not isinstance(values[name], str | int | float | None):
                raise InputError(
                    f"--{name} must be a number, a truth value or text, not {value!r}."
                )
        elif name not in OPTIONS:
            close = "".join(
                f" Did you mean {n}?" for n in difflib.get_close_matches(name, OPTIONS, 1)
            )
            raise InputError(f"There is no setting called {name}.{close}")
        elif value is not None:
            values[name] = OPTIONS[name].read(value)
    return values


def resolve(given: Mapping[str, Any]) -> Settings:
    """Checks each given setting, and that whatever it belongs to is selected."""
    given = read(given)
    if "task" not in given:
        raise InputError(f"Choose a task with --task: one of {', '.join(TASKS)}.")
    if "server_optimizer" in given and "algorithm" not in given:
        given["algorithm"] = _server_part([], given)
    if "dp_epsilon" in given and "dp_noise_multiplier" in given:
        raise InputError("--dp_epsilon and --dp_noise_multiplier each decide the noise: drop one.")
    values = _selected(given)
    require_effect(given, [values])
    if values["experiment_name"] is None:
        values["experiment_name"] = f"{values['task']}_{parts.label(values['algorithm'])}"
    if own_code := parts.own_code(values):
        values["own_code"] = own_code
    return Settings(values, {name: value for name, value in given.items() if name in values})


def _selected(given: Mapping[str, Any]) -> dict[str, Any]:
    given = {"privacy": "dp", **given} if "dp_epsilon" in given else given
    own = {name: v for name, v in given.items() if "." in name and parts.parameter(name, given)}
    return _select(_preset(given) | dict(given)) | own


def require_effect(names: Iterable[str], runs: list[Any]) -> None:
    """On one of the runs' settings. One that only says where a task keeps files is harmless."""
    for name in sorted(set(names).difference(*runs)):
        if "." in name:
            function = name.partition(".")[0]
            raise InputError(f"--{name} has no effect here: no function of yours is {function}.")
        if OPTIONS[name].decides_result or name == "data_path":
            needs: Any = OPTIONS[name].needs
            while not any(needs.name in settings for settings in runs):
                needs = OPTIONS[needs.name].needs
            chosen = ",".join(dict.fromkeys(str(s[needs.name]) for s in runs if needs.name in s))
            raise InputError(
                f"--{name} has no effect here: it needs {needs}, and that is {chosen}."
            )


def applicable(given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, without the settings that belong to something that is not selected."""
    selected = _selected(read(given))
    return {name: value for name, value in given.items() if name in selected}


def anchored(given: Mapping[str, Any]) -> dict[str, Any]:
    """With paths that lead to the same files from any folder."""
    paths = {n: str(Path(given[n]).expanduser().absolute()) for n in _PATHS if given.get(n)}
    if "algorithm" in given:
        paths["algorithm"] = "+".join(map(plugins.anchored, parts.split(given["algorithm"])))
    if "model" in given:
        paths["model"] = plugins.anchored(given["model"])
    return {**given, **paths}


def require_rates(settings: Settings) -> None:
    """Refuses to start on rates that nobody has seen to learn."""
    unknown = _UNTUNED.keys() - TASKS[settings.task].presets_for(settings).keys()
    if "client_learning_rate" not in settings.given:
        for part in unknown.intersection(parts.split(settings.algorithm)):
            raise InputError(
                f"No rates are known for {part} on this task and model. `tff-fedopt sweep` with "
                "the same flags finds --client_learning_rate and --server_learning_rate."
            )


def _select(chosen: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, option in OPTIONS.items():
        if option.needs is None or option.needs.holds(values):
            values[name] = chosen.get(name, option.default)
    if values.get("dp_epsilon"):
        del values["dp_noise_multiplier"]
    return values


def _layer(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    task = TASKS.get(given.get("task", ""))
    return {**_UNTUNED.get(name, {}), **(task.presets_for(given).get(name, {}) if task else {})}


def _preset(given: Mapping[str, Any]) -> dict[str, Any]:
    names = parts.split(given.get("algorithm", OPTIONS["algorithm"].default))
    for part in itertools.filterfalse(plugins.is_own, names):
        choices = [*SERVER_PARTS, *OTHER_PARTS, "FILE.py:FUNCTION"]
        checks.one_of(choices, **{"each part of --algorithm": part})
    server = _server_part(names, given)
    # A server optimizer changes the best rates most, so its preset has the last word.
    layers = ["all", "fedavg", *sorted(set(names) - set(SERVER_PARTS))]
    layers += [server] if server != "fedavg" else []
    preset: dict[str, Any] = {"server_optimizer": SERVER_PARTS.get(server, "own")}
    for layer in layers:
        preset |= _layer(layer, given)
    if rate := parts.own_rate(server):
        if rate.default is rate.empty:
            raise InputError(f"Give the learning_rate of {server} a default, to start from.")
        preset["server_learning_rate"] = rate.default
    for part in set(names) & _UNTUNED.keys():  # these change what the client's rate means
        preset["client_learning_rate"] = _layer(part, given)["client_learning_rate"]
    if given.get("privacy", "none") != "none":
        preset |= {"sampling": "poisson", "client_weighting": "uniform"}
    if given.get("privacy") == "dp":
        preset |= {"clipping": "adaptive", "clipping_quantile": 0.5}
    if given.get("sampling") == "size":  # weighting by size too would count it twice
        preset["client_weighting"] = "uniform"
    if {"median", "trimmed_mean"} & set(names) or any(parts.is_unweighted(p, given) for p in names):
        preset["client_weighting"] = "uniform"
    if server == "fedavgm":
        preset.setdefault("server_sgd_momentum", 0.9)
    tuned_for = preset.get("client_optimizer", "sgd")
    if (
        given.get("client_optimizer", tuned_for) != tuned_for
        and "client_learning_rate" not in given
    ):
        raise InputError(f"The task's client rate is for {tuned_for}: give --client_learning_rate.")
    return preset


def _server_part(names: list[str], given: Mapping[str, Any]) -> str:
    named = [part for part in names if part in SERVER_PARTS or parts.own_rate(part)]
    if len(named) > 1:
        raise InputError(
            f"A run has one server optimizer, but {' and '.join(named)} each name one."
        )
    if "server_optimizer" not in given:
        return named[0] if named else "fedavg"
    fitting = [part for part, name in SERVER_PARTS.items() if name == given["server_optimizer"]]
    if named and named[0] not in fitting:
        raise InputError(
            f"--algorithm={named[0]} has its own server optimizer. For "
            f"--server_optimizer={given['server_optimizer']}, use --algorithm={fitting[0]}."
        )
    return named[0] if named else fitting[0]


def deciding(*settings: Mapping[str, Any]) -> list[str]:
    """`DECIDING`, and what decides these runs besides."""
    own = sorted({name for values in settings for name in values if "." in name})
    spreads_epsilon = any(values.get("dp_epsilon") for values in settings)
    return [*DECIDING, *own, *["total_rounds"] * spreads_epsilon]


def identity(settings: Settings, names: Iterable[str] | None = None) -> str:
    def is_named(name: str) -> bool:
        option = OPTIONS.get(name)
        return not option or option.named_at_default or settings[name] != option.default

    names = deciding(settings) if names is None else names
    return json.dumps(
        {n: settings[n] for n in names if n in settings and is_named(n)}, sort_keys=True
    )


def changed_settings(stored: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """The stored value of each setting that decides the result and is now different."""
    before = _select(stored)  # an option newer than the checkpoint was at its default
    before |= {name: value for name, value in stored.items() if name not in OPTIONS}
    before, now = anchored(before), anchored(settings)
    names = deciding(stored, settings)
    return {name: before.get(name) for name in names if before.get(name) != now.get(name)}
