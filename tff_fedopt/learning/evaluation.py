"""Federated evaluation."""

from typing import Any, NamedTuple

import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.client_work import passes
from tff_fedopt.graphs.randomness import fold_in
from tff_fedopt.model_view.view import ModelFn, ModelView


class Evaluation(NamedTuple):
    metrics: Any
    """Over all clients' examples."""
    client_metrics: Any
    report: Any
    """The sums behind `metrics`, which add up over groups of clients."""


def build_fed_eval(model_fn: ModelFn) -> tff.Computation:
    """A computation from `(model_weights, [each client's batches])` to an `Evaluation`.

    Args:
      model_fn: as for `build_fed_opt`.

    Example:
      >>> evaluate = tff_fedopt.build_fed_eval(model_fn)
      >>> weights = [np.zeros((3, 1), "float32"), np.zeros(1, "float32")], []
      >>> float(evaluate(weights, batches).metrics["loss"])
      1.0
    """
    return computations_of(ModelView(model_fn))[0]


def computations_of(view: ModelView) -> tuple[tff.Computation, tff.Computation]:
    """The evaluation, and what turns the sum of its reports into metrics."""

    def step(carry: Any, batch: Any) -> Any:
        weights, metric_state, seed = carry
        metric_state = view.run(weights, metric_state, batch, seed, training=False).metric_state
        return weights, metric_state, fold_in(seed, 0)

    report = passes.over_batches(
        view.weights_type,
        view.batch_type,
        lambda weights: (weights, view.initial_metric_state(), tf.zeros([2], tf.int64)),
        step,
        lambda weights, carry: view.report(weights, carry[1]),
    )
    finalize = tff.tensorflow.computation(view.finalize, report.type_signature.result)

    @tff.federated_computation(
        tff.FederatedType(view.weights_type, tff.SERVER),
        tff.FederatedType(tff.SequenceType(view.batch_type), tff.CLIENTS),
    )
    def evaluate(model_weights: Any, client_data: Any) -> Evaluation:
        reports = tff.federated_map(report, (tff.federated_broadcast(model_weights), client_data))
        total = tff.federated_sum(reports)
        return Evaluation(
            tff.federated_map(finalize, total), tff.federated_map(finalize, reports), total
        )

    return evaluate, finalize
