"""The local solver: one client's training in one round, as start, step and finish."""

import dataclasses
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tff_fedopt import tensors
from tff_fedopt.client_work.corrections import Client, Correction, LocalStep, Outcome, Tensors
from tff_fedopt.client_work.path_length import path_length
from tff_fedopt.client_work.weighting import Weighting
from tff_fedopt.graphs.randomness import fold_in
from tff_fedopt.model_view import ModelView, ModelWeights
from tff_fedopt.optimizers import Optimizer


class Briefing(NamedTuple):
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


class Progress(NamedTuple):
    weights: ModelWeights
    optimizer: Any
    memories: Any
    tallies: Tensors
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
    status: OrderedDict[str, tf.Tensor]
    """`valid`, `empty` and `non_finite`: one is 1, the others 0."""


@dataclasses.dataclass(frozen=True)
class LocalSolver:
    view: ModelView
    optimizer: Optimizer
    corrections: Sequence[Correction]
    weighting: Weighting
    sends_normaliser: bool

    @property
    def needs_path_length(self) -> bool:
        return self.sends_normaliser or any(c.needs_path_length for c in self.corrections)

    def start(self, briefing: Briefing) -> Progress:
        fresh = self.optimizer.initialize(self.view.specs.trainable)
        return Progress(
            weights=briefing.weights,
            optimizer=self.optimizer.set_hparams(fresh, briefing.optimizer_hparams),
            memories=[c.start(_client(briefing, c)) for c in self.corrections],
            tallies=self.view.initial_tallies(),
            seed=briefing.seed,
            steps=tf.constant(0),
            count=tf.zeros([], tf.float64),
            loss_sum=tf.zeros([]),
        )

    def step(self, progress: Progress, batch: Any) -> Progress:
        trainable, non_trainable = progress.weights

        def run(at: Tensors) -> Any:
            weights = ModelWeights(at, non_trainable)
            return self.view.run(weights, progress.tallies, batch, progress.seed, training=True)

        result = run(trainable)
        gradients = result.gradients
        for correction, memory in zip(self.corrections, progress.memories, strict=True):
            step = LocalStep(trainable, _dense(gradients), lambda at: _dense(run(at).gradients))
            gradients = correction.correct(memory, step)
        optimizer, trainable = self.optimizer.next(progress.optimizer, trainable, gradients)
        return progress._replace(
            weights=ModelWeights(trainable, result.non_trainable),
            optimizer=optimizer,
            tallies=result.tallies,
            seed=fold_in(progress.seed, 0),
            steps=progress.steps + 1,
            count=progress.count + self.weighting.of_batch(batch),
            loss_sum=progress.loss_sum + tf.cast(result.loss, tf.float32),
        )

    def finish(self, briefing: Briefing, progress: Progress) -> LocalResult:
        before, after = briefing.weights, progress.weights
        outcome = Outcome(
            tensors.each(tf.subtract, before.trainable, after.trainable),
            self._path_length(briefing, progress.steps) if self.needs_path_length else None,
        )
        states, messages = OrderedDict(), OrderedDict()
        for c in self.corrections:
            states[c.name], messages[c.name] = c.finish(_client(briefing, c), outcome)
        counted = self.weighting.of_client(progress.count)
        weight = tf.where(tf.math.is_nan(briefing.weight), counted, briefing.weight)
        statistics = [
            _as_float(after.non_trainable[index]) - _as_float(before.non_trainable[index])
            for index in self.view.statistics
        ]
        rate = briefing.optimizer_hparams.get("learning_rate", 1.0)
        contribution = Contribution(
            update=outcome.update,
            weight=weight,
            normaliser=tensors.divide(outcome.path_length, rate) if self.sends_normaliser else (),
            statistics=tensors.scale(statistics, weight),
            messages=messages,
            report=self.view.report(after, progress.tallies),
        )
        empty = tf.logical_not(progress.count > 0)
        finite = tensors.all_finite([contribution._replace(report=()), progress.loss_sum])
        valid = finite & ~empty
        status = OrderedDict(valid=valid, empty=empty, non_finite=~finite & ~empty)
        return LocalResult(
            tensors.select(valid, contribution),
            tensors.select(valid, states, briefing.client_states),
            tensors.each(lambda flag: tf.cast(flag, tf.int32), status),
        )

    def _path_length(self, briefing: Briefing, steps: tf.Tensor) -> tf.Tensor:
        damping = sum(c.damping(briefing.correction_hparams) for c in self.corrections)
        dtype = self.view.specs.trainable[0].dtype
        return path_length(self.optimizer, briefing.optimizer_hparams, damping, steps, dtype)


def _client(briefing: Briefing, correction: Correction) -> Client:
    return Client(
        server_weights=briefing.weights.trainable,
        hparams=briefing.correction_hparams,
        server_state=briefing.server_states[correction.name],
        client_state=briefing.client_states[correction.name],
        population_weight=briefing.population_weight,
        full_gradient=briefing.full_gradient,
    )


def _dense(gradients: Sequence[Any]) -> Tensors:
    return [tf.convert_to_tensor(gradient) for gradient in gradients]


def _as_float(tensor: tf.Tensor) -> tf.Tensor:
    return tensor if tensor.dtype.is_floating else tf.cast(tensor, tf.float64)
