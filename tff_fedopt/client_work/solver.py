"""The local solver: one client's training in one round, as start, step and finish."""

import dataclasses
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tff_fedopt.client_work import touched_rows
from tff_fedopt.client_work.corrections import Client, Correction, LocalStep, Outcome, Server
from tff_fedopt.client_work.deferred import Deferred
from tff_fedopt.client_work.path_length import advance_by_coordinate, path_length
from tff_fedopt.client_work.weighting import Weighting
from tff_fedopt.graphs.randomness import fold_in
from tff_fedopt.model_view.view import ModelView, ModelWeights
from tff_fedopt.optimizers import Adaptive, Optimizer, PlainSgd
from tff_fedopt.support import tensors
from tff_fedopt.support.tensors import Tensors


class ClientInputs(NamedTuple):
    """All that a client has at the start of a round, but its data."""

    weights: ModelWeights
    optimizer_hparams: Any
    correction_hparams: Any
    server_states: Any
    client_states: Any
    population_weight: tf.Tensor
    weight: tf.Tensor
    """NaN for the weight of the batches that it trains on."""
    seed: tf.Tensor
    full_gradient: Tensors
    cohort_gradient: Tensors


class Progress(NamedTuple):
    weights: ModelWeights
    optimizer: Any
    memories: Any
    paths: Any
    touched: touched_rows.Marks
    damping: tf.Tensor
    metric_state: Tensors
    seed: tf.Tensor
    steps: tf.Tensor
    count: tf.Tensor
    loss_sum: tf.Tensor


class Contribution(NamedTuple):
    """What a client sends. All of it is zero if the client is left out."""

    update: Tensors
    weight: tf.Tensor
    normaliser: Any
    statistics: Tensors
    """The change in each statistic, times `weight`."""
    messages: Any
    report: Any


class LocalResult(NamedTuple):
    contribution: Contribution
    client_states: Any
    update_norm: tf.Tensor
    status: OrderedDict[str, tf.Tensor]
    """`valid`, `empty` and `non_finite`: one is 1, the others 0."""


@dataclasses.dataclass(frozen=True)
class LocalSolver:
    view: ModelView
    optimizer: Optimizer
    corrections: Sequence[Correction]
    weighting: Weighting
    normaliser: str | None
    """What the aggregator divides by: a `scalar`, one for each `coordinate`, or nothing."""

    @property
    def needs_path_length(self) -> bool:
        for_normaliser = bool(self.normaliser) and not self._tracks_coordinates
        return for_normaliser or any(c.needs_path_length for c in self.corrections)

    @property
    def needs_cohort_gradient(self) -> bool:
        return any(c.needs_cohort_gradient for c in self.corrections)

    @property
    def _tracks_coordinates(self) -> bool:
        return self.normaliser == "coordinate" and isinstance(self.optimizer, Adaptive)

    def lone_inputs(self, weights: ModelWeights, seed: int) -> ClientInputs:
        """For a client that trains by itself, without corrections."""
        hparams = self.optimizer.get_hparams(self.optimizer.initialize(self.view.specs.trainable))
        key, zero = tf.constant([seed, 0], tf.int64), tf.zeros([])
        return ClientInputs(weights, hparams, {}, {}, {}, zero, zero, key, [], [])

    def start(self, inputs: ClientInputs) -> Progress:
        specs = self.view.specs.trainable
        fresh = self.optimizer.initialize(specs)
        damping = sum(c.damping(_client(inputs, c).server) for c in self.corrections)
        moves_all_rows = any(c.moves_idle_rows for c in self.corrections)
        moves_all_rows |= not isinstance(self.optimizer, PlainSgd)
        return Progress(
            weights=inputs.weights,
            optimizer=self.optimizer.set_hparams(fresh, inputs.optimizer_hparams),
            memories=[c.start(_client(inputs, c)) for c in self.corrections],
            paths=[(zeros, zeros) for zeros in tensors.zeros(specs) if self._tracks_coordinates],
            touched=touched_rows.unmarked(specs, [] if moves_all_rows else self.view.sparse),
            damping=tf.cast(damping, tf.float32),
            metric_state=self.view.initial_metric_state(),
            seed=inputs.seed,
            steps=tf.constant(0),
            count=tf.zeros([], tf.float64),
            loss_sum=tf.zeros([]),
        )

    def step(self, progress: Progress, batch: Any) -> Progress:
        (held, non_trainable), deferred = progress.weights, self._deferred(progress)

        def run(at: Tensors) -> Any:
            weights = ModelWeights(at, non_trainable)
            return self.view.run(
                weights, progress.metric_state, batch, progress.seed, training=True
            )

        result = run(deferred.applied(held))
        gradients, trainable = result.gradients, result.trainable
        touched = touched_rows.marked(progress.touched, gradients)
        if self.corrections:
            rows = touched_rows.TouchedRows(touched)
            weights, gradients = rows.taken(trainable), rows.summed(gradients)
            for correction, memory in zip(self.corrections, progress.memories, strict=True):
                step = LocalStep(
                    weights, _dense(gradients), lambda at: _dense(run(at).gradients), rows.taken
                )
                gradients = correction.correct(memory, step)
            gradients = deferred.chosen(result.gradients, others=rows.as_slices(gradients))
            trainable = deferred.chosen(held, others=trainable)
        optimizer, trainable = self.optimizer.next(progress.optimizer, trainable, gradients)
        if progress.paths and isinstance(self.optimizer, Adaptive):
            paths = advance_by_coordinate(
                self.optimizer, optimizer, progress.damping, progress.paths
            )
            progress = progress._replace(paths=paths)
        return progress._replace(
            weights=ModelWeights(self.view.constrained(trainable), result.non_trainable),
            optimizer=optimizer,
            touched=touched,
            metric_state=result.metric_state,
            seed=fold_in(progress.seed, 0),
            steps=progress.steps + 1,
            count=progress.count + self.weighting.of_batch(batch),
            loss_sum=progress.loss_sum + tf.cast(result.loss, tf.float32),
        )

    def finish(self, inputs: ClientInputs, progress: Progress) -> LocalResult:
        before, (held, non_trainable) = inputs.weights, progress.weights
        after = ModelWeights(self._deferred(progress).applied(held), non_trainable)
        weight, length = self.weight_of(inputs, progress.count), None
        if self.needs_path_length:
            hparams, dtype = inputs.optimizer_hparams, before.trainable[0].dtype
            length = path_length(self.optimizer, hparams, progress.damping, progress.steps, dtype)
        rows = touched_rows.TouchedRows(progress.touched)
        update = tensors.each(tf.subtract, *map(rows.taken, (before.trainable, after.trainable)))
        whole = rows.spread(update, self.view.specs.trainable)
        outcome = Outcome(whole, weight, tensors.divide(progress.loss_sum, progress.steps), length)
        states, messages = OrderedDict(), OrderedDict()
        for c in self.corrections:
            states[c.name], messages[c.name] = c.finish(_client(inputs, c), outcome)
        statistics = [
            _as_float(after.non_trainable[index]) - _as_float(before.non_trainable[index])
            for index in self.view.statistics
        ]
        contribution = Contribution(
            update=update,
            weight=weight,
            normaliser=self._normaliser(inputs, progress, length),
            statistics=tensors.scale(statistics, weight),
            messages=messages,
            report=self.view.report(after, progress.metric_state),
        )
        empty = tf.logical_not(progress.count > 0)
        norm = tensors.norm(update)  # which spares a pass to check the update
        finite = tensors.all_finite(
            [contribution._replace(update=[], report=()), progress.loss_sum]
        )
        finite &= tf.cond(
            tf.math.is_finite(norm), lambda: tf.constant(True), lambda: tensors.all_finite(update)
        )
        valid = finite & ~empty
        status = OrderedDict(valid=valid, empty=empty, non_finite=~finite & ~empty)
        sent = tensors.select(valid, contribution)
        return LocalResult(
            sent._replace(update=rows.spread(sent.update, self.view.specs.trainable)),
            tensors.select(valid, states, inputs.client_states),
            norm,
            tensors.each(lambda flag: tf.cast(flag, tf.int32), status),
        )

    def _deferred(self, progress: Progress) -> Deferred:
        can_wait = isinstance(self.optimizer, PlainSgd) and len(self.corrections) == 1
        can_wait = can_wait and self.corrections[0].adds_memory
        positions, terms = (self.view.sparse, progress.memories[0]) if can_wait else ([], [])
        return Deferred(positions, terms, progress.steps, self.optimizer, progress.optimizer)

    def weight_of(self, inputs: ClientInputs, count: tf.Tensor) -> tf.Tensor:
        return tf.where(
            tf.math.is_nan(inputs.weight), self.weighting.of_client(count), inputs.weight
        )

    def _normaliser(
        self, inputs: ClientInputs, progress: Progress, length: tf.Tensor | None
    ) -> Any:
        if self.normaliser == "coordinate":
            lengths: Any = [path[0] for path in progress.paths] or [length] * len(
                progress.weights.trainable
            )
        else:
            lengths = length if self.normaliser else ()
        return tensors.divide(lengths, inputs.optimizer_hparams.get("learning_rate", 1.0))


def _client(inputs: ClientInputs, correction: Correction) -> Client:
    return Client(
        server_weights=inputs.weights.trainable,
        server=Server(inputs.correction_hparams, inputs.server_states[correction.name]),
        state=inputs.client_states[correction.name],
        population_weight=inputs.population_weight,
        full_gradient=inputs.full_gradient,
        cohort_gradient=inputs.cohort_gradient,
    )


def _dense(gradients: Sequence[Any]) -> Tensors:
    return [tf.convert_to_tensor(gradient) for gradient in gradients]


def _as_float(tensor: tf.Tensor) -> tf.Tensor:
    return tensor if tensor.dtype.is_floating else tf.cast(tensor, tf.float64)
