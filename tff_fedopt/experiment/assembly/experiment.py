"""Joins a task, an algorithm and a backend into an experiment."""

import functools
from collections.abc import MutableMapping
from typing import Any

import numpy as np
import tensorflow_federated as tff
import tree

from tff_fedopt import privacy
from tff_fedopt.backends import contexts
from tff_fedopt.data.batches import Batches
from tff_fedopt.errors import InputError
from tff_fedopt.experiment.assembly import assessment, origins, saved_models
from tff_fedopt.experiment.assembly.process import process_for
from tff_fedopt.experiment.cohorts import federation_for
from tff_fedopt.experiment.rates import RATES, with_rates
from tff_fedopt.experiment.run import Experiment
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.learning import evaluation
from tff_fedopt.model_view import keras_models
from tff_fedopt.model_view.view import ModelFn, ModelView
from tff_fedopt.support import memory, server_state, tensors
from tff_fedopt.support.options import Settings
from tff_fedopt.tasks import own_files
from tff_fedopt.tasks.catalog import TASKS
from tff_fedopt.tasks.task import Task
from tff_fedopt.training import rounds
from tff_fedopt.training.federation import Federation
from tff_fedopt.training.scoring import Scorer

type Built = MutableMapping[str, tuple[Any, evaluation.Evaluator]]
"""Processes and their evaluators, which serve any seed and data that give the same graphs."""


def install(settings: Settings, task: Task | None = None, cluster: Any = None) -> Task:
    """Installs the backend that the settings name, and gives their task.

    Args:
      settings: of the run.
      task: theirs, if it is loaded already.
      cluster: a Dask client, whose workers are to share the clients.
    """
    context = contexts.create_context(settings.backend, threads=settings.threads, cluster=cluster)
    tff.framework.set_default_context(context)
    keras_models.require_tensorflow_backend()
    task = task or TASKS[settings.task].load(settings)
    if cluster:
        origins.attach(task, settings)
    return task


def experiment_for(settings: Settings, task: Task, built: Built | None = None) -> Experiment:
    """On the backend that is installed, with the computations in `built` if they are there."""
    context = tff.framework.get_context_stack().current
    federation = federation_for(settings, task.train)
    spending = _privacy(settings, federation) if settings.privacy == "dp" else {}
    noise, epsilons = spending.get("noise_multiplier"), spending.pop("epsilons", ())
    view, size = ModelView(model_fn_for(task), settings.seed), federation.clients_per_round
    key = "" if built is None else str([_algorithm_of(settings), size, noise, view.fingerprint()])
    built = {} if built is None else built
    if key not in built:
        built[key] = process_for(settings, view, size, noise), evaluation.Evaluator(view)
    process, evaluator = built[key]
    rounds.require_fitting(process, federation)
    state = process.initialize()
    if process.view is not view:
        work = state.client_work._replace(seed=np.int64(settings.seed))
        weights = tensors.local(view.initial_weights)()
        state = with_rates(state._replace(global_model_weights=weights, client_work=work), settings)
    if settings.initial_weights:
        weights = saved_models.load_weights(task.model, settings.initial_weights)
        state = state._replace(global_model_weights=weights)
    state = server_state.sharing(state, process.frozen)
    memory.release(state_bytes := sum(leaf.nbytes for leaf in tree.flatten(state)))
    facts = {
        "data": task.data_note,
        "validation_is_test": task.validation is task.test,
        "server_state_bytes": state_bytes,
        "client_state_bytes": process.client_state_bytes,
        **({"privacy": spending} if spending else {}),
    }
    # Choosing by clients' validation losses would escape a private run's guarantee.
    may_choose = not (process.is_private or task.validation is task.test)
    if settings.patience and not may_choose:
        raise InputError("--patience needs validation data apart from the test's, and no privacy.")
    is_own = settings.task in own_files.KINDS
    if is_own or settings.patience:
        facts["keeps_best"] = may_choose
    if is_assessed := is_own and task.model.constant is not None:
        facts["baseline"] = assessment.baseline(task)
    fingerprints = [task.fingerprint, task.model.fingerprint]
    return Experiment(
        process=process,
        initial_state=state,
        federation=federation,
        keys=context.keys,
        install=functools.partial(tff.framework.set_default_context, context),
        scorer=scorer_of(evaluator),
        validation=task.validation,
        test=task.test,
        data_fingerprint="-".join(filter(None, fingerprints)),
        save_model=functools.partial(saved_models.save, task),
        facts=lambda: {
            "backend": context.name,
            "device": context.device,
            **_traffic(context),
            **facts,
        },
        assess=functools.partial(assessment.class_metrics, task)
        if is_assessed and task.classes
        else None,
        epsilons=epsilons,
    )


def scorer_of(evaluator: evaluation.Evaluator) -> Scorer:
    return Scorer(evaluator.evaluate, evaluator.finalize, evaluator.evaluate_stacks)


def _traffic(context: Any) -> dict[str, Any]:
    return {"cluster_bytes": dict(context.traffic)} if context.name == "cluster" else {}


def _algorithm_of(settings: Settings) -> str:
    others = {*RATES, "seed", *(option.name for option in resolve.TASK_OPTIONS)}
    return resolve.identity(settings, set(resolve.deciding(settings)) - others)


def model_fn_for(task: Task) -> ModelFn:
    model, input_spec = task.model, Batches.of(task.train.examples(0, 1), 1).element_spec
    return lambda: keras_models.from_keras_model(
        model.fed(model.build()), model.loss(), model.input_spec or input_spec, model.metrics
    )


def _privacy(settings: Settings, federation: Federation) -> dict[str, Any]:
    rate = federation.clients_per_round / len(federation.ids)
    delta = settings.dp_delta or min(1e-5, 0.1 / len(federation.ids))
    count, noise = settings.total_rounds, settings.get("dp_noise_multiplier")
    noise = noise or privacy.noise_multiplier(settings.dp_epsilon, rate, count, delta)
    epsilons = privacy.epsilons(noise, rate, range(1, count + 1), delta)
    void = (
        "Void, since --dp_reproducible makes noise and cohorts predictable. "
        * settings.dp_reproducible
    )
    return {
        "epsilon": epsilons[-1],
        "epsilons": epsilons,
        "delta": delta,
        "rounds": count,
        "noise_multiplier": noise,
        "sampling_rate": rate,
        "assumption": void + privacy.ASSUMPTION,
    }
