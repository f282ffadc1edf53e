"""Is FedAdam faster, steadier, and less sensitive to its rates than an equally tuned FedAvg?

Each is tuned on the first seed. The best rates there may be at the brink of diverging, so its two
best pairs then compete on all seeds. Its sensitivity is how the eight pairs around the winner, half
a decade away, do on the first seed.
"""

import functools
import itertools

import arms

from tff_fedopt.commands.study import Study
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.studies import results, search
from tff_fedopt.studies.manifest import Entry
from tff_fedopt.studies.workers import Plan


def tuned(plan: Study, name: str) -> Plan[Entry]:
    given = plan.given | {"algorithm": name}
    judge = functools.partial(search.judged, given, seeds=plan.seeds[:1], folder=plan.folder)
    start = {rate: resolve.resolve(given)[rate] for rate in search.RATES}
    finalists = [candidate.point for candidate in (yield from search.climbed(start, judge))[:2]]
    best = (yield from judge(finalists, seeds=plan.seeds))[0]
    steps = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]
    around = [search.moved(best.point, dict(zip(search.RATES, s, strict=True))) for s in steps]
    neighbours = [candidate.trials[0] for candidate in (yield from judge(around))]
    return Entry.of(name, {}, best.trials, neighbours, tuned=best.point)


def run(plan: Study, client_rates: str | None) -> None:
    with plan.workers() as workers:
        entries = workers.run([tuned(plan, name) for name in ("fedavg", "fedadam")])
    print(plan.report(entries))
    for row in results.of_study(plan.folder, entries):
        metric = results.choose_metric(row.runs, plan.report_options["metric"])
        values = sorted((run.final("validation", metric) for run in row.tuning), reverse=True)
        print(f"{row.entry.label}, {metric} around its best:", *(f"{v:.3f}" for v in values))


if __name__ == "__main__":
    arms.main(__doc__, "claims", run)
