"""A round dressed as the TFF process that users hold."""

import functools
from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.client_work import passes
from tff_fedopt.graphs.randomness import client_salt, secret_salt
from tff_fedopt.learning.composer import Round
from tff_fedopt.support import server_state, tensors
from tff_fedopt.support.tensors import local


class StatefulOutput(NamedTuple):
    state: Any
    metrics: Any
    client_states: Any


class FedOptProcess:
    """What every process of ours has besides `initialize` and `next`.

    Attributes:
      round: `(state, data, client_states, assignments)` to state, metrics, client states and
        each client's metrics. `next` is this with defaults filled in.
      initial_client_state: from a client's share of the population's weight to its first state.
      client_state_bytes: the size of that state's tensors; zero for a stateless algorithm.
      frozen: the positions of the non-trainable weights that never change.
      is_private: whether its aggregator is differentially private.
    """

    initialize: tff.Computation

    def __init__(self, parts: Round):
        self._parts, self.view = parts, parts.view
        self.round, self.is_private = parts.run, parts.is_private
        self.frozen = parts.view.frozen
        self.initial_client_state = parts.client_work.initial_client_state
        self.client_state_bytes = _client_state_bytes(parts)

    @functools.cached_property
    def weigh(self) -> tff.Computation:
        """From each client's batches to its weight."""
        weigh = passes.build_weigh(self.view, self._parts.client_work.solver.weighting)
        data_type = self.round.type_signature.parameter[1]
        return tff.federated_computation(lambda data: tff.federated_map(weigh, data), data_type)

    # Each of these is traced only when it is first wanted.
    @functools.cached_property
    def get_model_weights(self) -> tff.Computation:
        return local(server_state.model_of, self._parts.state_type.member)

    @functools.cached_property
    def set_model_weights(self) -> tff.Computation:
        return local(server_state.with_model, self._parts.state_type.member, self.view.weights_type)

    @functools.cached_property
    def get_hparams(self) -> tff.Computation:
        return local(self._parts.get_hparams, self._parts.state_type.member)

    @functools.cached_property
    def set_hparams(self) -> tff.Computation:
        hparams_type = self.get_hparams.type_signature.result
        return local(self._parts.set_hparams, self._parts.state_type.member, hparams_type)

    def _run(self, state: Any, data: Any, client_states: Any) -> Any:
        salt = secret_salt if self.is_private else client_salt
        assign = local(lambda: OrderedDict(salt=salt(), weight=tf.constant(np.nan)))
        return self.round(state, data, client_states, tff.federated_eval(assign, tff.CLIENTS))


class StatelessProcess(FedOptProcess, tff.learning.templates.LearningProcess):
    """`next(state, data) -> (state, metrics)`."""

    def __init__(self, parts: Round):
        FedOptProcess.__init__(self, parts)

        @tff.federated_computation(*list(self.round.type_signature.parameter)[:2])
        def next_fn(state: Any, client_data: Any) -> Any:
            nothing = local(lambda: self.initial_client_state(tf.zeros([])))
            output = self._run(state, client_data, tff.federated_eval(nothing, tff.CLIENTS))
            return tff.learning.templates.LearningProcessOutput(output.state, output.metrics)

        # `LearningProcess`'s own would need the four accessors now.
        tff.templates.IterativeProcess.__init__(self, parts.initialize, next_fn)


class StatefulProcess(FedOptProcess, tff.templates.IterativeProcess):
    """`next(state, data, client_states) -> (state, metrics, client_states)`."""

    def __init__(self, parts: Round):
        FedOptProcess.__init__(self, parts)

        @tff.federated_computation(*list(self.round.type_signature.parameter)[:3])
        def next_fn(state: Any, client_data: Any, client_states: Any) -> Any:
            output = self._run(state, client_data, client_states)
            return StatefulOutput(output.state, output.metrics, output.client_states)

        tff.templates.IterativeProcess.__init__(self, parts.initialize, next_fn)


def _client_state_bytes(parts: Round) -> int:
    return tensors.size_in_bytes(parts.client_work.client_state_type.corrections)


def process_of(parts: Round) -> FedOptProcess:
    return StatefulProcess(parts) if _client_state_bytes(parts) else StatelessProcess(parts)
