"""Wang et al., "Tackling the Objective Inconsistency Problem": FedNova with each local solver.

Sixteen clients of very different sizes all take part, so equal epochs are unequal work.
"""

from typing import Any

import arms

from tff_fedopt.commands.study import Study

SOLVERS: dict[str, dict[str, Any]] = {
    "SGD": {"client_learning_rate": 0.05},
    "momentum": {"client_learning_rate": 0.02, "client_sgd_momentum": 0.9},
    "proximal": {"client_learning_rate": 0.05, "proximal_strength": 0.005},
}
WORK = {"2 epochs": {}, "2 to 5 epochs": {"client_max_epochs": 5}}


def run(plan: Study, client_rates: str | None) -> None:
    runs = {
        f"{name}, {solver}, {work}": settings
        | epochs
        | {"algorithm": name + "+fedprox" * (solver == "proximal")}
        for work, epochs in WORK.items()
        for solver, settings in SOLVERS.items()
        for name in ("fedavg", "fednova")
    }
    arms.report(plan, runs, client_rates)


if __name__ == "__main__":
    arms.main(__doc__, "fednova", run)
