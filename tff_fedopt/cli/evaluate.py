"""Score a saved run, client by client: tff-fedopt evaluate runs/results/NAME

Flags of `train` replace the run's own, as --data_path does for other data.
"""

from collections.abc import Sequence

from tff_fedopt.commands import evaluate
from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import flags, resolve

_OF_TRAIN = (
    "client_learning_rate",
    "client_batch_size",
    "seed",
    "backend",
    "threads",
    "scheduler",
    "workers",
)
OPTIONS = [*evaluate.OPTIONS, *(resolve.OPTIONS[name] for name in _OF_TRAIN), *resolve.TASK_OPTIONS]


def main(arguments: Sequence[str]) -> None:
    given, places = flags.parse(OPTIONS, arguments)
    if len(places) != 1:
        raise InputError("Name one run's folder, as in: tff-fedopt evaluate runs/results/NAME")
    print(evaluate.evaluate(places[0], **given))
