"""Stateless forms of TensorFlow's random ops."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tff_fedopt.graphs import nodes, samplers
from tff_fedopt.graphs.nodes import Node
from tff_fedopt.support.internals.of_tensorflow import create_op

_CLIENT_SALT = "tff_fedopt_client_salt"
_MIXER = 6364136223846793005  # Knuth's MMIX multiplier; products wrap around on purpose.


def client_salt() -> tf.Tensor:
    """A number that tells the clients of one round apart.

    TFF gives a client no identity. Our backends answer this op with the client's position in the
    cohort, which is reproducible; any other runtime draws it at random.
    """
    return tf.raw_ops.RandomUniformInt(
        shape=tf.constant([], tf.int32),
        minval=tf.constant(0, tf.int64),
        maxval=tf.constant(2**62, tf.int64),
        name=_CLIENT_SALT,
    )


def secret_salt() -> tf.Tensor:
    """For a private round, where a client's draws must not follow from who came before it."""
    return tf.random.uniform([], 0, 2**62, tf.int64)


def fold_in(seed: tf.Tensor, number: tf.Tensor | int) -> tf.Tensor:
    """A seed of shape [2] that is independent of `seed` and of any other number's."""
    return seed * _MIXER + tf.cast(number, tf.int64) + tf.constant([1, 2], tf.int64)


@dataclasses.dataclass(frozen=True)
class Randomness:
    """What the random ops of a replayed graph are a function of.

    Attributes:
      seed: int64[2].
      entropy: mixed into the ops that have no seed of their own.
      position: the answer to `client_salt`, where there is one.
      keeps_streams: whether a `tf.random.Generator` draws from its own state. A model's must not:
        it is built anew for each client in each round, and would always draw the same.
    """

    seed: tf.Tensor
    entropy: tf.Tensor | int = 0
    position: tf.Tensor | None = None
    keeps_streams: bool = False
    sites: Iterator[int] = dataclasses.field(default_factory=itertools.count)
    source_sites: Iterator[int] = dataclasses.field(default_factory=lambda: itertools.count(-1, -1))

    def in_iteration(self, iteration: tf.Tensor) -> Randomness:
        return dataclasses.replace(self, seed=fold_in(self.seed, iteration))

    def next_seed(self, own_seed: int = 0) -> tf.Tensor:
        offset = [next(self.sites) << 32, own_seed or self.entropy]
        return self.seed + tf.stack([tf.cast(part, tf.int64) for part in offset])

    def next_source_seed(self) -> tf.Tensor:
        """For a generator or a dataset that has no seed. Adding one moves no other op's draws."""
        return dataclasses.replace(self, sites=self.source_sites).next_seed()

    def seeded(self, node: Node, inputs: list[Any]) -> list[Any]:
        """A dataset op's inputs, with our seed for the two zeros that ask for a random one."""
        names = nodes.input_names(node)
        if "seed2" in names:
            at = names.index("seed")
            if all(tf.get_static_value(seed) == 0 for seed in inputs[at : at + 2]):
                seeds = _any_integers(self.next_source_seed(), tf.int64, [2])
                return [*inputs[:at], *tf.unstack(seeds), *inputs[at + 2 :]]
        return inputs

    def draw(self, node: Node, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """The outputs of `node`, whose op is one of `RANDOM_OPS`."""
        if self.position is not None and _CLIENT_SALT in node.name:
            return [self.position]
        own_seed = sum(node.attr[name].i for name in ("seed", "seed2") if name in node.attr)
        types = [node.attr[name].type for name in ("dtype", "output_dtype") if name in node.attr]
        dtype = tf.as_dtype(types[0]) if types else tf.int64
        if node.op == "NonDeterministicInts":
            return [_any_integers(self.next_source_seed(), dtype, *inputs)]
        seed = self.next_seed(own_seed)
        if node.op in samplers.SAMPLERS:
            return samplers.sample(node, functools.partial(fold_in, seed), *inputs)
        if node.op == "SampleDistortedBoundingBoxV2":
            attrs = {k: v for k, v in nodes.public_attrs(node).items() if "seed" not in k}
            box = create_op("StatelessSampleDistortedBoundingBox", [*inputs, seed], attrs)
            return list(box.outputs)
        return [_DRAWS[node.op](seed, dtype, *inputs)]


def _any_integers(seed: tf.Tensor, dtype: tf.DType, shape: Any) -> tf.Tensor:
    return tf.random.stateless_uniform(shape, seed, 0, dtype.max, dtype, alg="philox")


def _truncated(seed: tf.Tensor, _: tf.DType, shape: tf.Tensor, *parameters: tf.Tensor) -> tf.Tensor:
    """The stateful op's parameters run along the first axis, and the stateless op's the last."""
    by_column = tf.stack([tf.reduce_prod(shape[1:]), shape[0]])
    values = tf.random.stateless_parameterized_truncated_normal(by_column, seed, *parameters)
    return tf.reshape(tf.transpose(values), shape)


def _per_parameter(shape: tf.Tensor, parameter: tf.Tensor) -> tf.Tensor:
    return tf.concat([shape, tf.shape(parameter, shape.dtype)], 0)


_ops = tf.raw_ops
_DRAWS: dict[str, Callable[..., tf.Tensor]] = {
    "RandomUniform": lambda seed, dtype, shape: _ops.StatelessRandomUniform(
        shape=shape, seed=seed, dtype=dtype
    ),
    "RandomStandardNormal": lambda seed, dtype, shape: _ops.StatelessRandomNormal(
        shape=shape, seed=seed, dtype=dtype
    ),
    "TruncatedNormal": lambda seed, dtype, shape: _ops.StatelessTruncatedNormal(
        shape=shape, seed=seed, dtype=dtype
    ),
    "RandomUniformInt": lambda seed, _, shape, low, high: _ops.StatelessRandomUniformInt(
        shape=shape, seed=seed, minval=low, maxval=high
    ),
    "Multinomial": lambda seed, dtype, logits, count: _ops.StatelessMultinomial(
        logits=logits, num_samples=count, seed=seed, output_dtype=dtype
    ),
    "RandomGamma": lambda seed, _, shape, alpha: _ops.StatelessRandomGammaV2(
        shape=_per_parameter(shape, alpha), seed=seed, alpha=alpha
    ),
    "RandomPoissonV2": lambda seed, dtype, shape, rate: _ops.StatelessRandomPoisson(
        shape=_per_parameter(shape, rate), seed=seed, lam=rate, dtype=dtype
    ),
    "RandomShuffle": lambda seed, _, value: tf.random.experimental.stateless_shuffle(
        value, seed, alg="philox"
    ),
    "ParameterizedTruncatedNormal": _truncated,
}
RANDOM_OPS = {*_DRAWS, *samplers.SAMPLERS, "NonDeterministicInts", "SampleDistortedBoundingBoxV2"}
