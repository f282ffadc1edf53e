"""Describe a task's data: counts, sizes, and a picture of labels by client.

It takes the data flags of `train`, and shows the very split that `train` would use.
"""

from collections.abc import Sequence
from pathlib import Path

from tff_fedopt.experiment.settings import flags, resolve
from tff_fedopt.support.options import Option
from tff_fedopt.tasks.catalog import TASKS

_FIGURE = Option("figure", str, "runs/TASK_clients.png", "Where to save the picture.")
OPTIONS = [resolve.OPTIONS["seed"], _FIGURE, *resolve.TASK_OPTIONS]


def main(arguments: Sequence[str]) -> None:
    given = flags.parse_only_flags(OPTIONS, arguments)
    figure = given.pop("figure", None)
    settings = resolve.resolve(given)
    path = Path(figure or _FIGURE.default.replace("TASK", settings.task)).expanduser()

    from tff_fedopt.tasks import description

    task = TASKS[settings.task].load(settings)
    print(description.text(task))
    description.save_figure(task, path)
    print(f"Picture: {path}")
