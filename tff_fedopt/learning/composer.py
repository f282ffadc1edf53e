"""Joins client work, aggregation and a server optimizer into one round."""

from collections import OrderedDict
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.aggregators import noise
from tff_fedopt.aggregators.weighted import Factory, create_weighted
from tff_fedopt.client_work.process import ClientState, ClientWork
from tff_fedopt.learning import traffic
from tff_fedopt.model_view.view import ModelWeights
from tff_fedopt.optimizers import Optimizer
from tff_fedopt.support import tensors
from tff_fedopt.support.internals import of_tensorflow
from tff_fedopt.support.tensors import local

templates = tff.learning.templates
State: TypeAlias = tff.learning.templates.LearningAlgorithmState  # noqa: UP040 (also used as a value)


class RoundOutput(NamedTuple):
    state: Any
    metrics: Any
    client_states: Any
    client_metrics: Any


class Round:
    """`run(state, data, client_states, assignments) -> RoundOutput`, and what surrounds it.

    TFF's `compose_learning_process` wires the same stages, but cannot carry client state or
    BatchNorm's statistics, nor undo a round.
    """

    def __init__(
        self,
        client_work: ClientWork,
        aggregator: Factory,
        server_optimizer: Optimizer,
        diagnostics: bool,
    ):
        self.client_work = client_work
        self.view = client_work.solver.view
        self._optimizer, self._diagnostics = server_optimizer, diagnostics
        sent, normalised = client_work.sent_type, client_work.solver.normaliser
        weight_type = tff.to_type((sent.weight, sent.normaliser)) if normalised else sent.weight
        self.distributor = templates.build_broadcast_process(self.view.weights_type)
        self.aggregator = create_weighted(aggregator, sent.update, weight_type)
        self.is_private = noise.is_private(aggregator, self.aggregator)
        self._bytes_up = traffic.bytes_up(client_work, self.aggregator)
        self.initialize = tff.federated_computation(self._initialize)
        self.state_type = self.initialize.type_signature.result
        client_types = list(client_work.next.type_signature.parameter)[2:]
        self.run = tff.federated_computation(self._run, self.state_type, *client_types)

    def _initialize(self) -> Any:
        def of_server() -> Any:
            specs = self.view.specs.trainable
            return self.view.initial_weights(), self._optimizer.initialize(specs)

        weights, optimizer = tff.federated_eval(local(of_server), tff.SERVER)
        stages = self.distributor, self.client_work, self.aggregator
        return tff.federated_zip(State(weights, *(s.initialize() for s in stages), optimizer))

    def _run(self, state: Any, data: Any, client_states: Any, assignments: Any) -> RoundOutput:
        weights = state.global_model_weights
        distributed = self.distributor.next(state.distributor, weights)
        worked = self.client_work.next(
            state.client_work, distributed.result, data, client_states, assignments
        )
        sent = worked.result.contribution
        normalised = self.client_work.solver.normaliser
        weight = tff.federated_zip((sent.weight, sent.normaliser)) if normalised else sent.weight
        aggregated = self.aggregator.next(state.aggregator, sent.update, weight)
        stages = OrderedDict(distributor=distributed, client_work=worked, aggregator=aggregated)
        proposed = OrderedDict((name, stage.state) for name, stage in stages.items())
        statistics = tff.federated_sum(tff.federated_zip((sent.statistics, sent.weight)))
        state, accepted, finalized, summary = tff.federated_map(
            local(self._settle),
            (state, proposed, statistics, worked.measurements.clients, aggregated.result),
        )
        metrics = OrderedDict((name, stage.measurements) for name, stage in stages.items())
        settled = tff.federated_broadcast(accepted), client_states, worked.result.client_states
        reported = sent.report, worked.result.update_norm, worked.result.status
        return RoundOutput(
            state,
            tff.federated_zip(OrderedDict(metrics, finalizer=finalized, round=summary)),
            tff.federated_map(local(_settle_client), settled),
            tff.federated_map(local(self._client_metrics), reported),
        )

    def _settle(
        self, old: Any, proposed: Any, statistics: Any, clients: Any, update: Any
    ) -> tuple[Any, ...]:
        """The server's step, which is undone with the rest of the round unless all is finite."""
        corrected = self.client_work.corrected_update(proposed["client_work"], update)
        optimizer, trainable = of_tensorflow.with_autograph(self._optimizer.next)(
            old.finalizer, old.global_model_weights.trainable, corrected
        )
        trainable = self.view.constrained(trainable)
        others = list(old.global_model_weights.non_trainable)
        before = [others[index] for index in self.view.statistics]
        after = [
            value + tf.cast(change if value.dtype.is_floating else tf.round(change), value.dtype)
            for value, change in zip(before, tensors.divide(*statistics), strict=True)
        ]
        # Frozen weights stay out of the check and the choice, so that they only pass through.
        old = old._replace(
            global_model_weights=old.global_model_weights._replace(non_trainable=before)
        )
        new = State(ModelWeights(trainable, after), **proposed, finalizer=optimizer)
        # A private round adds its noise whoever came: skipping it would show that nobody did.
        accepted = ((clients["valid"] > 0) | self.is_private) & tensors.all_finite(new)

        size = tf.cast(tf.add_n(list(clients.values())), tf.int64)
        summary = OrderedDict(
            rolled_back=tf.cast(~accepted, tf.int32),
            bytes_down=size * traffic.bytes_down(self.client_work),
            bytes_up=size * self._bytes_up,
        )
        if self._diagnostics:
            step = tensors.each(tf.subtract, old.global_model_weights.trainable, trainable)
            summary["update_norm"] = tf.sqrt(tensors.squared_norm(update))
            summary["server_step_size"] = tensors.divide(
                tf.sqrt(tensors.squared_norm(step)), summary["update_norm"]
            )
        state = tensors.select(accepted, new, old)
        trainable, settled = state.global_model_weights
        for index, value in zip(self.view.statistics, settled, strict=True):
            others[index] = value
        return (
            state._replace(global_model_weights=ModelWeights(trainable, others)),
            accepted,
            OrderedDict(update_non_finite=tf.cast(~tensors.all_finite(corrected), tf.int32)),
            summary,
        )

    def _client_metrics(self, report: Any, norm: tf.Tensor, status: Any) -> Any:
        return OrderedDict(self.view.finalize(report), update_norm=norm, valid=status["valid"])

    def get_hparams(self, state: Any) -> Any:
        return OrderedDict(
            client_work=self.client_work.get_hparams(state.client_work),
            finalizer=self._optimizer.get_hparams(state.finalizer),
        )

    def set_hparams(self, state: Any, hparams: Any) -> Any:
        return state._replace(
            client_work=self.client_work.set_hparams(state.client_work, hparams["client_work"]),
            finalizer=self._optimizer.set_hparams(state.finalizer, hparams["finalizer"]),
        )


def _settle_client(accepted: tf.Tensor, old: ClientState, corrections: Any) -> ClientState:
    return old._replace(corrections=tensors.select(accepted, corrections, old.corrections))
