"""Li et al., "Federated Optimization in Heterogeneous Networks": stragglers."""

import arms

from tff_fedopt.commands.study import Study
from tff_fedopt.support.options import Option


def run(plan: Study, client_rates: str | None, stragglers: str) -> None:
    methods = {
        "FedAvg": {"algorithm": "fedavg", "drop_stragglers": True},
        "FedProx, mu 0": {"algorithm": "fedprox", "proximal_strength": 0.0},
        "FedProx, mu 1": {"algorithm": "fedprox", "proximal_strength": 1.0},
    }
    runs = {
        f"{label}, {percent}% stragglers": settings | {"straggler_fraction": int(percent) / 100}
        for percent in stragglers.split(",")
        for label, settings in methods.items()
    }
    arms.report(plan, runs, client_rates)


if __name__ == "__main__":
    arms.main(__doc__, "fedprox", run, Option("stragglers", str, "0,50,90", "Percentages."))
