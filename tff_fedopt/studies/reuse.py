"""What a worker keeps for its next trials: loaded data, and traced computations."""

import dataclasses
from pathlib import Path
from typing import Any

import cachetools

from tff_fedopt.experiment.rates import RATES, with_rates
from tff_fedopt.experiment.run import Experiment
from tff_fedopt.experiment.settings import parts, resolve
from tff_fedopt.studies import sources
from tff_fedopt.support.installation import import_tff
from tff_fedopt.support.options import Settings
from tff_fedopt.tasks.catalog import TASKS
from tff_fedopt.tasks.task import Task

_KEPT = 4
_tasks: cachetools.LRUCache[str, Task] = cachetools.LRUCache(_KEPT)
_experiments: cachetools.LRUCache[str, Experiment] = cachetools.LRUCache(_KEPT)
_built: cachetools.LRUCache[str, Any] = cachetools.LRUCache(_KEPT)
_contexts: dict[tuple[str, int | None], Any] = {}
_OF_TASK = [*(option.name for option in resolve.TASK_OPTIONS), "seed", "own_code"]


def kind_of(settings: Settings) -> str:
    """Equal for trials that differ only in their seeds, and in rates that are part of the state."""
    names = [name for name in resolve.deciding(settings) if name not in (*RATES, "seed")]
    return resolve.identity(settings, [*names, "data_path"])


def experiment(settings: Settings, save_model: bool) -> Experiment:
    """Algorithms share a task, seeds their computations, and rates a whole experiment."""
    import_tff()
    from tff_fedopt.experiment.assembly.experiment import experiment_for

    folder = Path(settings.root_output_dir)
    # A task fits some defaults to its data, so it matters which settings the user gave.
    given = [name for name in [*_OF_TASK, "clients_per_round"] if name in settings.given]
    of_model = parts.arguments(settings.get("model", ""), settings)
    task_key = str(
        [
            resolve.identity(settings, _OF_TASK),
            given,
            of_model,
            settings.privacy,
            sources.checked(settings, folder),
        ]
    )
    rounds = settings.privacy == "dp" and settings.total_rounds
    key = str([task_key, kind_of(settings), settings.backend, settings.threads, rounds])
    if key not in _experiments:
        if task_key not in _tasks:
            _tasks[task_key] = TASKS[settings.task].load(settings)
        _install(settings.backend, settings.threads)
        _experiments[key] = experiment_for(settings, _tasks[task_key], _built)
    sources.record(sources.checked(settings, folder), folder)  # a file that was refused may change
    kept = _experiments[key]
    return dataclasses.replace(
        kept,
        initial_state=with_rates(kept.initial_state, settings),
        save_model=kept.save_model if save_model else lambda *_: None,
    )


def _install(backend: str, threads: int | None) -> None:
    """The same context each time, since it holds what it has compiled."""
    import tensorflow_federated as tff

    from tff_fedopt.backends import contexts

    if (backend, threads) not in _contexts:
        _contexts[backend, threads] = contexts.create_context(backend, threads=threads)
    tff.framework.set_default_context(_contexts[backend, threads])
