"""The local solver across a cohort, as a TFF process."""

from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.client_work import passes
from tff_fedopt.client_work.corrections import Server
from tff_fedopt.client_work.solver import ClientInputs, LocalSolver
from tff_fedopt.graphs.randomness import fold_in
from tff_fedopt.optimizers import scale_learning_rate
from tff_fedopt.schedules import Schedule
from tff_fedopt.support import tensors
from tff_fedopt.support.tensors import local

ASSIGNMENT_TYPE = tff.to_type(OrderedDict(salt=np.int64, weight=np.float32))
"""`salt` varies dropout between clients; a `weight` of NaN means that of the client's batches."""


class WorkState(NamedTuple):
    rounds: tf.Tensor
    seed: tf.Tensor
    optimizer_hparams: Any
    correction_hparams: Any
    corrections: Any


class ClientState(NamedTuple):
    """What a client keeps between rounds. `corrections` has an entry for each, by name."""

    population_weight: Any
    corrections: Any


class ClientWork(tff.templates.MeasuredProcess):
    """`next(state, weights, data, client_states, assignments)` gives each client's `LocalResult`.

    TFF's `ClientWorkProcess` has the same role, but no place for what clients keep.
    """

    def __init__(self, solver: LocalSolver, schedule: Schedule | None, seed: int):
        self.solver, self._schedule, self._seed = solver, schedule, seed
        initial_state = local(self._initial_state)
        state_type = initial_state.type_signature.result
        self.initial_client_state = local(self._initial_client_state, np.float32)
        self.client_state_type = self.initial_client_state.type_signature.result
        client_types: tuple[Any, ...] = (
            solver.view.weights_type,
            tff.SequenceType(solver.view.batch_type),
        )
        client_types += self.client_state_type, ASSIGNMENT_TYPE

        @tff.federated_computation(
            tff.FederatedType(state_type, tff.SERVER),
            *(tff.FederatedType(member, tff.CLIENTS) for member in client_types),
        )
        def next_fn(
            state: Any, weights: Any, data: Any, client_states: Any, assignments: Any
        ) -> Any:
            given = tff.federated_broadcast(state), weights, client_states, assignments
            client_inputs = tff.federated_map(local(self._inputs_of), given)
            if any(correction.needs_full_gradient for correction in solver.corrections):
                client_inputs = self._with_gradients(client_inputs, data)
            solve = passes.over_batches(
                client_inputs.type_signature.member,
                solver.view.batch_type,
                solver.start,
                solver.step,
                solver.finish,
            )
            results = tff.federated_map(solve, (client_inputs, data))
            sent = results.contribution
            sums = tff.federated_sum(
                tff.federated_zip((sent.messages, sent.report, results.status))
            )
            state, measurements = tff.federated_map(local(self._conclude), (state, sums))
            return tff.templates.MeasuredProcessOutput(state, results, measurements)

        self.sent_type = next_fn.type_signature.result.result.member.contribution
        self.message_types = [
            self.sent_type.messages[c.name] for c in solver.corrections if not c.only_measures
        ]
        initialize = tff.federated_computation(
            lambda: tff.federated_eval(initial_state, tff.SERVER)
        )
        super().__init__(initialize, next_fn, next_is_multi_arg=True)

    def get_hparams(self, state: WorkState) -> OrderedDict[str, Any]:
        return OrderedDict(**state.optimizer_hparams, **state.correction_hparams)

    def set_hparams(self, state: WorkState, hparams: OrderedDict[str, Any]) -> WorkState:
        return state._replace(
            optimizer_hparams=OrderedDict((n, hparams[n]) for n in state.optimizer_hparams),
            correction_hparams=OrderedDict((n, hparams[n]) for n in state.correction_hparams),
        )

    def corrected_update(self, state: WorkState, update: Any) -> Any:
        for c in self.solver.corrections:
            server = Server(state.correction_hparams, state.corrections[c.name])
            update = c.correct_update(server, update)
        return update

    def _initial_state(self) -> WorkState:
        optimizer, corrections = self.solver.optimizer, self.solver.corrections
        specs = self.solver.view.specs.trainable
        return WorkState(
            rounds=tf.constant(0),
            seed=tf.constant(self._seed, tf.int64),
            optimizer_hparams=optimizer.get_hparams(optimizer.initialize(specs)),
            correction_hparams=OrderedDict(
                (name, tf.constant(float(value)))
                for correction in corrections
                for name, value in correction.hparams().items()
            ),
            corrections=OrderedDict((c.name, c.server_state(specs)) for c in corrections),
        )

    def _initial_client_state(self, population_weight: tf.Tensor) -> ClientState:
        specs = self.solver.view.specs.trainable
        states = OrderedDict((c.name, c.client_state(specs)) for c in self.solver.corrections)
        return ClientState(population_weight, states)

    def _with_gradients(self, client_inputs: Any, data: Any) -> Any:
        def contribution(inputs: ClientInputs, gradient: Any, count: tf.Tensor) -> Any:
            weight = self.solver.weight_of(inputs, count)
            return tensors.select(
                tensors.all_finite(gradient), (tensors.scale(gradient, weight), weight)
            )

        def add(inputs: ClientInputs, own: Any, cohorts: Any) -> ClientInputs:
            return inputs._replace(full_gradient=own, cohort_gradient=cohorts)

        full_gradient = passes.build_full_gradient(self.solver.view, self.solver.weighting)
        starts = tff.federated_zip((client_inputs.weights, client_inputs.seed))
        gradients, counts = tff.federated_map(full_gradient, (starts, data))
        mean = client_inputs.cohort_gradient
        if self.solver.needs_cohort_gradient:
            total = tff.federated_sum(
                tff.federated_map(local(contribution), (client_inputs, gradients, counts))
            )
            mean = tff.federated_broadcast(
                tff.federated_map(local(lambda sums: tensors.divide(*sums)), total)
            )
        return tff.federated_map(local(add), (client_inputs, gradients, mean))

    def _scheduled(self, state: WorkState) -> Any:
        return scale_learning_rate(state.optimizer_hparams, self._schedule, state.rounds)

    def _inputs_of(
        self, state: WorkState, weights: Any, client: ClientState, assignment: Any
    ) -> ClientInputs:
        seed = fold_in(tf.stack([state.seed, assignment["salt"]]), state.rounds)
        return ClientInputs(
            weights=weights,
            optimizer_hparams=self._scheduled(state),
            correction_hparams=state.correction_hparams,
            server_states=state.corrections,
            client_states=client.corrections,
            population_weight=client.population_weight,
            weight=assignment["weight"],
            seed=fold_in(seed, 0),
            full_gradient=[],
            cohort_gradient=[],
        )

    def _conclude(self, state: WorkState, sums: Any) -> tuple[WorkState, Any]:
        messages, report, status = sums
        corrections = OrderedDict()
        measurements = OrderedDict(train=self.solver.view.finalize(report), clients=status)
        for c in self.solver.corrections:
            server = Server(state.correction_hparams, state.corrections[c.name])
            corrections[c.name] = c.update_server(server, messages[c.name])
            if measured := c.measure(server, messages[c.name]):
                measurements[c.name] = OrderedDict(measured)
        if "learning_rate" in state.optimizer_hparams:
            measurements["client_learning_rate"] = self._scheduled(state)["learning_rate"]
        return state._replace(rounds=state.rounds + 1, corrections=corrections), measurements
