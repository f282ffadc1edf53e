"""The local solver across a cohort, as a TFF process."""

from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.client_work import passes
from tff_fedopt.client_work.solver import Briefing, LocalSolver
from tff_fedopt.graphs.randomness import fold_in
from tff_fedopt.optimizers import scale_learning_rate
from tff_fedopt.schedules import Schedule

local = tff.tensorflow.computation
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
        train = self._build_train(state_type)

        @tff.federated_computation(
            tff.FederatedType(state_type, tff.SERVER),
            *(tff.FederatedType(t, tff.CLIENTS) for t in list(train.type_signature.parameter)[1:]),
        )
        def next_fn(
            state: Any, weights: Any, data: Any, client_states: Any, assignments: Any
        ) -> Any:
            given = tff.federated_broadcast(state), weights, data, client_states, assignments
            results = tff.federated_map(train, given)
            sent = results.contribution
            sums = tff.federated_sum(
                tff.federated_zip((sent.messages, sent.report, results.status))
            )
            state, measurements = tff.federated_map(local(self._conclude), (state, sums))
            return tff.templates.MeasuredProcessOutput(state, results, measurements)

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

    def _build_train(self, state_type: tff.Type) -> tff.Computation:
        solver, view = self.solver, self.solver.view
        brief = local(
            self._brief, state_type, view.weights_type, self.client_state_type, ASSIGNMENT_TYPE
        )
        briefing_type = brief.type_signature.result
        data_type = tff.SequenceType(view.batch_type)
        needs_gradient = any(c.needs_full_gradient for c in solver.corrections)
        if needs_gradient:
            full_gradient = passes.build_full_gradient(view, solver.weighting)
            add_gradient = local(
                lambda briefing, gradient: briefing._replace(full_gradient=gradient),
                briefing_type,
                full_gradient.type_signature.result,
            )
            briefing_type = add_gradient.type_signature.result
        solve = passes.over_batches(
            briefing_type, view.batch_type, solver.start, solver.step, solver.finish
        )

        @tff.federated_computation(
            state_type, view.weights_type, data_type, self.client_state_type, ASSIGNMENT_TYPE
        )
        def train(state: Any, weights: Any, data: Any, client_state: Any, assignment: Any) -> Any:
            briefing = brief(state, weights, client_state, assignment)
            if needs_gradient:
                briefing = add_gradient(briefing, full_gradient((weights, briefing.seed), data))
            return solve(briefing, data)

        return train

    def _scheduled(self, state: WorkState) -> Any:
        return scale_learning_rate(state.optimizer_hparams, self._schedule, state.rounds)

    def _brief(
        self, state: WorkState, weights: Any, client: ClientState, assignment: Any
    ) -> Briefing:
        seed = fold_in(tf.stack([state.seed, assignment["salt"]]), state.rounds)
        return Briefing(
            weights=weights,
            optimizer_hparams=self._scheduled(state),
            correction_hparams=state.correction_hparams,
            server_states=state.corrections,
            client_states=client.corrections,
            population_weight=client.population_weight,
            weight=assignment["weight"],
            seed=fold_in(seed, 0),
            full_gradient=[],
        )

    def _conclude(self, state: WorkState, sums: Any) -> tuple[WorkState, Any]:
        messages, report, status = sums
        corrections = OrderedDict(
            (c.name, c.update_server(state.corrections[c.name], messages[c.name]))
            for c in self.solver.corrections
        )
        measurements = OrderedDict(train=self.solver.view.finalize(report), clients=status)
        if "learning_rate" in state.optimizer_hparams:
            measurements["client_learning_rate"] = self._scheduled(state)["learning_rate"]
        return state._replace(rounds=state.rounds + 1, corrections=corrections), measurements
