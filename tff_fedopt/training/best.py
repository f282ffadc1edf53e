"""The model with the lowest validation loss so far."""

from typing import Any, NamedTuple

import numpy as np

from tff_fedopt.training.scoring import Score


class Best(NamedTuple):
    round: int
    weights: Any
    score: Score


def better(best: Best | None, round_number: int, weights: Any, score: Score) -> Best:
    """The earlier wins a tie, and any number wins over NaN."""
    if best and not (score.metrics["loss"] < best.score.metrics["loss"] or _is_void(best)):
        return best
    return Best(round_number, weights, score)


def _is_void(best: Best) -> bool:
    return bool(np.isnan(best.score.metrics["loss"]))
