"""Is FedAdam faster, steadier, and less sensitive to its rates than an equally tuned FedAvg?

Each is tuned on the first seed. The best rates there may be at the brink of diverging, so its two
best pairs then compete on all seeds. Its sensitivity is how the eight pairs around the winner, half
a decade away, do on the first seed.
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
            finalists = [standing.point for standing in climb.climb(given, judge)[:2]]
            best = judge(finalists, seeds=plan.seeds)[0].point
            chosen[name] = given | best
            neighbours[name] = [s.trials[0] for s in judge(climb.around(best, corners=True))]
            print(f"{name}:", *(f"--{k}={v}" for k, v in best.items()))
    trials = compare.trials_of(chosen, plan.seeds, plan.folder)
    print(plan.report(trials, [trial for group in neighbours.values() for trial in group]))
    for name, group in neighbours.items():
        runs = [results.Run.read(trial.outputs.results) for trial in group]
        metric = results.choose_metric(runs, plan.table_options["metric"])
        values = results.rate_grid(runs, metric)["value"].sort_values(ascending=False)
        print(f"{name}, {metric} around its best:", *values.round(3))


if __name__ == "__main__":
    arms.main(__doc__, "claims", run)
