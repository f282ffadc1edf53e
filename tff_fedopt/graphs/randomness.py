"""Stateless forms of TensorFlow's random ops."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

import tensorflow as tf

from tff_fedopt.graphs.nodes import Node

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
    """

    seed: tf.Tensor
    entropy: tf.Tensor | int = 0
    position: tf.Tensor | None = None
    sites: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    def in_iteration(self, iteration: tf.Tensor) -> Randomness:
        return dataclasses.replace(self, seed=fold_in(self.seed, iteration))

    def next_seed(self, own_seed: int = 0) -> tf.Tensor:
        offset = [next(self.sites) << 32, own_seed or self.entropy]
        return self.seed + tf.stack([tf.cast(part, tf.int64) for part in offset])

    def draw(self, node: Node, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        """The output of `node`, whose op is one of `RANDOM_OPS`."""
        if self.position is not None and _CLIENT_SALT in node.name:
            return self.position
        own_seed = sum(node.attr[name].i for name in ("seed", "seed2") if name in node.attr)
        types = [node.attr[name].type for name in ("dtype", "output_dtype") if name in node.attr]
        dtype = tf.as_dtype(types[0]) if types else tf.int64
        return RANDOM_OPS[node.op](self.next_seed(own_seed), dtype, *inputs)


def _per_parameter(shape: tf.Tensor, parameter: tf.Tensor) -> tf.Tensor:
    return tf.concat([shape, tf.shape(parameter, shape.dtype)], 0)


_ops = tf.raw_ops
RANDOM_OPS: dict[str, Callable[..., tf.Tensor]] = {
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
}
