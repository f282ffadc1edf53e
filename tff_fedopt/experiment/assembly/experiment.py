"""Joins a task, an algorithm and a backend into an experiment."""

import functools
from pathlib import Path
from typing import Any

import tensorflow_federated as tff
import tree

from tff_fedopt import privacy
from tff_fedopt.backends import contexts
from tff_fedopt.data.batches import Batches
from tff_fedopt.experiment.assembly import assessment, saved_models
from tff_fedopt.experiment.assembly.process import process_for
from tff_fedopt.experiment.cohorts import federation_for
from tff_fedopt.experiment.run import Experiment
from tff_fedopt.learning import evaluation
from tff_fedopt.model_view import keras_models
from tff_fedopt.model_view.view import ModelFn
from tff_fedopt.support.options import Settings
from tff_fedopt.tasks import own_files
from tff_fedopt.tasks.catalog import TASKS
from tff_fedopt.tasks.task import Task
from tff_fedopt.training.federation import Federation
from tff_fedopt.training.scoring import Scorer


def prepare(settings: Settings, task: Task | None = None) -> Experiment:
    """Also installs the backend that the settings name. `task` is theirs, if loaded already."""
    keras_models.require_tensorflow_backend()
    contexts.set_execution_context(settings.backend, threads=settings.threads)
    return experiment_for(settings, task or TASKS[settings.task].load(settings))


def experiment_for(settings: Settings, task: Task) -> Experiment:
    """On the backend that is installed."""
    context = tff.framework.get_context_stack().current
    federation = federation_for(settings, task.train)
    process = process_for(settings, model_fn_for(task), federation.clients_per_round)
    state = process.initialize()
    if settings.initial_weights:
        weights = saved_models.load_weights(task.model, Path(settings.initial_weights).expanduser())
        state = state._replace(global_model_weights=weights)
    facts = {
        "data": task.data_note,
        "validation_is_test": task.validation is task.test,
        "server_state_bytes": sum(leaf.nbytes for leaf in tree.flatten(state)),
        "client_state_bytes": process.client_state_bytes,
        **({"privacy": _privacy(settings, federation)} if settings.privacy == "dp" else {}),
    }
    if is_own := settings.task in own_files.KINDS:
        # Choosing by clients' validation losses would escape a private run's guarantee.
        facts |= {"baseline": assessment.baseline(task), "keeps_best": not process.is_private}
    fingerprints = [*(s.fingerprint for s in task.splits().values()), task.model.fingerprint]
    return Experiment(
        process=process,
        initial_state=state,
        federation=federation,
        keys=context.keys,
        install=functools.partial(tff.framework.set_default_context, context),
        scorer=Scorer(*evaluation.computations_of(process.view)),
        validation=task.validation,
        test=task.test,
        data_fingerprint="-".join(filter(None, fingerprints)),
        save_model=functools.partial(saved_models.save, task),
        facts=lambda: {"backend": context.name, "device": context.device, **facts},
        assess=functools.partial(assessment.class_metrics, task)
        if is_own and task.classes
        else None,
    )


def model_fn_for(task: Task) -> ModelFn:
    model, input_spec = task.model, Batches.of(task.train.examples(0, 1), 1).element_spec
    return lambda: keras_models.from_keras_model(
        model.fed(model.build()), model.loss(), model.input_spec or input_spec, model.metrics
    )


def _privacy(settings: Settings, federation: Federation) -> dict[str, Any]:
    rate = federation.clients_per_round / len(federation.ids)
    delta = settings.dp_delta or min(1e-5, 0.1 / len(federation.ids))
    noise, rounds = settings.dp_noise_multiplier, settings.total_rounds
    void = (
        "Void, since --dp_reproducible makes noise and cohorts predictable. "
        * settings.dp_reproducible
    )
    return {
        "epsilon": privacy.epsilon(noise, rate, rounds, delta),
        "delta": delta,
        "rounds": rounds,
        "noise_multiplier": noise,
        "sampling_rate": rate,
        "assumption": void + privacy.ASSUMPTION,
    }
