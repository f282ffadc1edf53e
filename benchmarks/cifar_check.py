"""Trains cifar100_image with FedAdam at the paper's rates, and saves the batches that it saw.

cifar_torch.py then trains on them independently. Usage: cifar_check.py DATA_DIR FILE.npz
"""

import sys

import numpy as np

from tff_fedopt.experiment.settings import resolve
from tff_fedopt.support.installation import import_tff

ROUNDS, COHORT, EVERY = 100, 4, 20


def main(data_dir, file):
    import_tff()
    import tff_fedopt
    from tff_fedopt.experiment.assembly.experiment import experiment_for, install, model_fn_for
    from tff_fedopt.tasks.catalog import TASKS

    given = {"task": "cifar100_image", "data_dir": data_dir, "clients_per_round": COHORT}
    settings = resolve.resolve(given | {"algorithm": "fedadam"})
    task = TASKS[settings.task].load(settings)
    experiment = experiment_for(settings, install(settings, task))
    cohorts = [experiment.federation.cohort(number) for number in range(1, ROUNDS + 1)]
    starts = np.cumsum(task.train.sizes) - task.train.sizes
    rows = [[starts[c] + own.rows for c, own in zip(*cohort, strict=True)] for cohort in cohorts]
    (x, y), (test_x, test_y) = task.train.pooled(), task.test.pooled()
    np.savez(file, x=x, y=y, test_x=test_x, test_y=test_y, rows=rows, every=EVERY)

    evaluate, state = tff_fedopt.build_fed_eval(model_fn_for(task)), experiment.initial_state
    test = [tff_fedopt.Batches.of(task.test.examples(c), 100) for c in range(len(task.test))]
    for number, (_, data) in enumerate(cohorts, start=1):
        state, _ = experiment.process.next(state, data)
        if not number % EVERY:
            metrics = evaluate(state.global_model_weights, test).metrics
            print(f"{number}: loss {metrics['loss']:.3f}, accuracy {metrics['accuracy']:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
