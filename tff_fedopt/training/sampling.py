"""Who takes part in a round: a function of the seed and the round."""

import dataclasses
from collections.abc import Callable

import numpy as np

from tff_fedopt.errors import InputError
from tff_fedopt.support import checks, seeds

_MODULUS, _MULTIPLIER = 2**31 - 1, 16807


def _reference_stream(seed: int, round_number: int) -> np.random.RandomState:
    """That of google-research/federated's trainer, so that uniform cohorts are the same."""
    start = int(np.random.RandomState(seed).randint(1, _MODULUS - 1))
    return np.random.RandomState(pow(_MULTIPLIER, round_number, _MODULUS) * start % _MODULUS)


@dataclasses.dataclass(frozen=True)
class Sampling:
    """How a cohort is drawn. No client is drawn twice in a round.

    Attributes:
      method: `uniform`; `size`, in proportion to numbers of examples; or `poisson`, where each
        client joins independently, so that only the mean size is fixed.
      dropout: the chance that a drawn client does not report.
      groups: clients are split into this many groups, which are available in turns.
      rounds_per_turn: how long each turn lasts.
      secret: draw from the system's entropy and not the seed. By default a private process
        does, and then so does its noise.

    Example:
      >>> sampling = tff_fedopt.Sampling("size", dropout=0.1)
    """

    method: str = "uniform"
    dropout: float = 0.0
    groups: int = 1
    rounds_per_turn: int = 1
    secret: bool | None = None

    def __post_init__(self) -> None:
        checks.one_of(("uniform", "size", "poisson"), sampling=self.method)
        checks.below_one(dropout=self.dropout)
        checks.at_least(1, groups=self.groups, rounds_per_turn=self.rounds_per_turn)

    def cohort(
        self,
        population: int,
        size: int,
        seed: int,
        round_number: int,
        sizes: Callable[[], np.ndarray],
    ) -> np.ndarray:
        rng = (
            np.random.default_rng()
            if self.secret
            else seeds.generator(seed, "cohort", round_number)
        )
        turn = (round_number - 1) // self.rounds_per_turn % self.groups
        available = np.array_split(np.arange(population), self.groups)[turn]
        if self.method == "poisson":
            drawn = available[rng.random(len(available)) < size / len(available)]
        elif self.method == "size":
            shares = sizes()[available]
            if np.count_nonzero(shares) < size:
                raise InputError(f"Fewer than {size} of the available clients have any examples.")
            drawn = rng.choice(available, size, replace=False, p=shares / shares.sum())
        else:
            stream = rng if self.secret else _reference_stream(seed, round_number)
            drawn = stream.choice(available, size, replace=False)
        return drawn[rng.random(len(drawn)) >= self.dropout]
