"""From what the user gave to the settings of a run: defaults, then the task's, then theirs."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Mapping
from typing import Any

from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import aggregation, optimization, parts, training
from tff_fedopt.experiment.settings.optimization import OTHER_PARTS, SERVER_PARTS
from tff_fedopt.support import checks, plugins
from tff_fedopt.support.options import Option, Settings, When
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
        *training.COHORT_OPTIONS,
        *optimization.OPTIONS[1:],
        *aggregation.OPTIONS,
        *TASK_OPTIONS[1:],
    )
}
DECIDING = [*(name for name, option in OPTIONS.items() if option.decides_result), "own_code"]
"""The settings that decide a run's result. The last is no flag, but a digest of users' files."""


def resolve(given: Mapping[str, Any]) -> Settings:
    """Checks each given setting, and that whatever it belongs to is selected."""
    for name, value in given.items():
        if name not in OPTIONS:
            raise InputError(f"There is no setting called {name}.")
        OPTIONS[name].validate(value)
    if "task" not in given:
        raise InputError(f"Choose a task with --task: one of {', '.join(TASKS)}.")
    if "server_optimizer" in given and "algorithm" not in given:
        given = {**given, "algorithm": _server_part([], given)}
    preset = _preset(given)
    values = _select(preset | dict(given))
    for name in given.keys() - values.keys():
        raise InputError(f"--{name} has no effect here: it needs {OPTIONS[name].needs}.")
    if values["experiment_name"] is None:
        values["experiment_name"] = f"{values['task']}_{parts.label(values['algorithm'])}"
    if own_code := parts.own_code(values):
        values["own_code"] = own_code
    return Settings(values, given)


def applicable(given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, without the settings that belong to something that is not selected."""
    selected = _select(_preset(given) | dict(given))
    return {name: value for name, value in given.items() if name in selected}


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


def identity(settings: Settings, names: Iterable[str] = DECIDING) -> str:
    return json.dumps({name: settings[name] for name in names if name in settings}, sort_keys=True)


def changed_settings(stored: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """The stored value of each setting that decides the result and is now different."""
    before = _select(stored)  # an option newer than the checkpoint was at its default
    before["own_code"] = stored.get("own_code")
    return {name: before.get(name) for name in DECIDING if before.get(name) != settings.get(name)}
