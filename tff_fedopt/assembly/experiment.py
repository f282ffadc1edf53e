"""Joins a task, an algorithm and a backend into an experiment."""

import functools
from pathlib import Path
from typing import Any

import tensorflow_federated as tff
import tree

from tff_fedopt import evaluation, seeds
from tff_fedopt.assembly import saved_models
from tff_fedopt.assembly.process import process_for
from tff_fedopt.data.batches import Batches
from tff_fedopt.model_view import ModelFn
from tff_fedopt.runtime import backends
from tff_fedopt.settings.options import Settings
from tff_fedopt.tasks.catalog import TASKS
from tff_fedopt.tasks.task import Task
from tff_fedopt.training.cohorts import LocalWork
from tff_fedopt.training.rounds import Federation
from tff_fedopt.training.run import Experiment


def prepare(settings: Settings) -> Experiment:
    """Also installs the backend that the settings name."""
    task = TASKS[settings.task].load(settings)
    federation = federation_for(settings, task)
    process = process_for(settings, model_fn_for(task))
    backends.set_execution_context(settings.backend, threads=settings.threads)
    state = process.initialize()
    if settings.initial_weights:
        weights = saved_models.load_weights(task.model, Path(settings.initial_weights).expanduser())
        state = state._replace(global_model_weights=weights)
    return Experiment(
        process=process,
        initial_state=state,
        federation=federation,
        scorer=evaluation.scorer_of(process.view),
        validation=task.validation,
        test=task.test,
        data_fingerprint="-".join(
            split.fingerprint for split in (task.train, task.validation, task.test)
        ),
        save_model=functools.partial(saved_models.save, task),
        facts={
            "backend": "threads" if settings.backend == "auto" else settings.backend,
            "data": task.data_note,
            "server_state_bytes": sum(leaf.nbytes for leaf in tree.flatten(state)),
            "client_state_bytes": process.client_state_bytes,
        },
    )


def model_fn_for(task: Task) -> ModelFn:
    model, input_spec = task.model, Batches.of(task.train.examples(0, 1), 1).element_spec
    return lambda: tff.learning.models.from_keras_model(
        model.build(), model.loss(), model.input_spec or input_spec, metrics=list(model.metrics)
    )


def federation_for(settings: Settings, task: Task) -> Federation:
    def batches(client: int, round_number: int, epochs: int) -> Any:
        return Batches.of(
            task.train.examples(client, settings.max_elements_per_client),
            settings.client_batch_size,
            epochs=epochs,
            shuffle=seeds.generator(settings.seed, "shuffle", round_number, client),
        )

    size, seed = settings.clients_per_round, settings.client_datasets_random_seed
    if "clients_per_round" not in settings.given:
        size = min(size, len(task.train))
    local_work = LocalWork(
        epochs=settings.client_epochs_per_round,
        max_epochs=settings.client_max_epochs,
        max_steps=settings.client_max_steps,
        straggler_fraction=settings.straggler_fraction,
        drop_stragglers=settings.drop_stragglers,
    )
    return Federation(
        task.train.ids, batches, size, settings.seed if seed is None else seed, local_work
    )
