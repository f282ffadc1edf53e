"""Federated evaluation."""

import functools
from typing import Any, NamedTuple

import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.client_work import passes
from tff_fedopt.client_work.solver import LocalSolver
from tff_fedopt.client_work.weighting import BY_NAME
from tff_fedopt.graphs.randomness import fold_in
from tff_fedopt.model_view.view import ModelFn, ModelView
from tff_fedopt.optimizers import Optimizer
from tff_fedopt.support.tensors import each, local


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
    return Evaluator(ModelView(model_fn)).evaluate


class Evaluator:
    """The computations that score a model. `finalize` turns a sum of reports into metrics."""

    def __init__(self, view: ModelView):
        self._view, self._stacks_fail = view, False
        self._report = passes.over_batches(
            view.weights_type,
            view.batch_type,
            self._start,
            self._step,
            lambda weights, carry: view.report(weights, carry[1]),
        )
        self.finalize = local(view.finalize, self._report.type_signature.result)
        self.evaluate = self._over_clients(self._report, tff.SequenceType(view.batch_type))

    def fine_tuned(self, optimizer: Optimizer, seed: int) -> tff.Computation:
        """As `evaluate`, but each client has two sequences, and first trains on the first."""
        view, data_type = self._view, tff.SequenceType(self._view.batch_type)
        solver = LocalSolver(view, optimizer, [], BY_NAME["examples"], None)
        tune = passes.over_batches(
            view.weights_type,
            view.batch_type,
            lambda weights: solver.start(solver.lone_inputs(weights, seed)),
            solver.step,
            lambda _, progress: progress.weights,
        )
        report = tff.federated_computation(
            lambda weights, data: self._report(tune(weights, data[0]), data[1]),
            view.weights_type,
            (data_type, data_type),
        )
        return self._over_clients(report, tff.to_type((data_type, data_type)))

    def evaluate_stacks(self, weights: Any, stacks: list[Any]) -> Evaluation | None:
        """For stacks of clients, each with one batch. None if the model cannot be vectorised."""
        if not self._stacks_fail:
            try:
                return self._of_stacks(weights, stacks)
            except ValueError, TypeError, NotImplementedError, tf.errors.OpError:
                self._stacks_fail = True  # bad data fails again in `evaluate`, with its own message
        return None

    def _start(self, weights: Any) -> Any:
        return weights, self._view.initial_metric_state(), tf.zeros([2], tf.int64)

    def _step(self, carry: Any, batch: Any) -> Any:
        weights, metric_state, seed = carry
        after = self._view.run(weights, metric_state, batch, seed, training=False)
        return weights, after.metric_state, fold_in(seed, 0)

    def _over_clients(self, report: tff.Computation, data_type: tff.Type) -> tff.Computation:
        def outcome(weights: Any, data: Any) -> Any:
            made = report(weights, data)
            return made, self.finalize(made)

        return self._federated(tff.federated_computation(outcome), data_type)

    @functools.cached_property
    def _of_stacks(self) -> tff.Computation:
        view = self._view

        def outcome(weights: Any, stack: Any) -> Any:
            def of_client(batch: Any) -> Any:
                report = view.report(weights, self._step(self._start(weights), batch)[1])
                return report, view.finalize(report)

            reports, metrics = tf.vectorized_map(of_client, stack, warn=False)
            specs = tff.types.type_to_tf_tensor_specs(self._report.type_signature.result)
            sums = each(lambda t, s: tf.reshape(tf.reduce_sum(t, 0), s.shape), reports, specs)
            return sums, metrics

        batch = tff.types.type_to_tf_tensor_specs(view.batch_type)
        stack = each(lambda spec: tf.TensorSpec([None, *spec.shape], spec.dtype), batch)
        return self._federated(local(outcome), tff.types.tensorflow_to_type(stack))

    def _federated(self, outcome: tff.Computation, data_type: tff.Type) -> tff.Computation:
        """`outcome` gives a client's report and its metrics."""

        @tff.federated_computation(
            tff.FederatedType(self._view.weights_type, tff.SERVER),
            tff.FederatedType(data_type, tff.CLIENTS),
        )
        def evaluate(model_weights: Any, client_data: Any) -> Evaluation:
            given = tff.federated_broadcast(model_weights), client_data
            reports, metrics = tff.federated_map(outcome, given)
            total = tff.federated_sum(reports)
            return Evaluation(tff.federated_map(self.finalize, total), metrics, total)

        return evaluate
