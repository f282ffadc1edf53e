"""Is FedAdam faster, steadier, and less sensitive to its rates than an equally tuned FedAvg?

Each is tuned on the first seed, and then run on all. Its sensitivity is how the eight pairs of
rates around its best, half a decade away, do on the first seed.
"""

import functools

import arms

from tff_fedopt.cli.study import Study
from tff_fedopt.studies import climb, compare, sweep


def run(plan: Study, client_rates: str | None) -> None:
    from tff_fedopt.studies import results

    chosen, neighbours = {}, {}
    with plan.performer() as perform:
        for name in ("fedavg", "fedadam"):
            given = plan.given | {"algorithm": name}
            judge = functools.partial(
                sweep.sweep, given, seeds=plan.seeds[:1], folder=plan.folder, perform=perform
            )
            best = climb.climb(given, judge)[0].point
            chosen[name] = given | best
            neighbours[name] = [s.trials[0] for s in judge(climb.around(best, diagonals=True))]
            print(f"{name}:", *(f"--{k}={v}" for k, v in best.items()))
        trials = compare.trials_of(chosen, plan.seeds, plan.folder)
        perform(trials)
    print(plan.report(trials, [trial for group in neighbours.values() for trial in group]))
    for name, group in neighbours.items():
        runs = [results.Run.read(trial.outputs.results) for trial in group]
        metric = results.choose_metric(runs, plan.table_options["metric"])
        values = results.rate_grid(runs, metric)["value"].sort_values(ascending=False)
        print(f"{name}, {metric} around its best:", *values.round(3))


if __name__ == "__main__":
    arms.main(__doc__, "claims", run)
