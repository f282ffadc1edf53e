"""When to give up on a run."""

from collections.abc import Mapping, Sequence
from typing import Any

from tff_fedopt.errors import DivergedError

ROLLBACKS_IN_A_ROW = 5
WINDOW = 10
type Health = Sequence[int]
"""Of one round: whether it was rolled back, and its valid and non-finite clients."""


def updated(recent: Sequence[Health], metrics: Mapping[str, Any]) -> list[Health]:
    clients = metrics["client_work"]["clients"]
    if not any(clients.values()):  # nobody came, which says nothing about the model
        return list(recent)
    latest = metrics["round"]["rolled_back"], clients["valid"], clients["non_finite"]
    return [*recent, [int(count) for count in latest]][-WINDOW:]


def check(recent: Sequence[Health], round_number: int) -> None:
    rolled_back, valid, non_finite = ([health[i] for health in recent] for i in range(3))
    if sum(rolled_back[-ROLLBACKS_IN_A_ROW:]) == ROLLBACKS_IN_A_ROW:
        if valid[-1]:
            cause = "the server's new state was not finite"
        else:
            cause = "no client's update was finite" if non_finite[-1] else "no client had any data"
        reason = f"{ROLLBACKS_IN_A_ROW} rounds in a row were rolled back, the last because {cause}"
    elif len(recent) == WINDOW and sum(non_finite) > sum(valid):
        reason = (
            f"in the last {WINDOW} rounds, {sum(non_finite)} of {sum(non_finite) + sum(valid)} "
            "client updates were not finite"
        )
    else:
        return
    raise DivergedError(
        f"Training diverged at round {round_number}: {reason}. Lower the learning rates, or check "
        "the data."
    )
