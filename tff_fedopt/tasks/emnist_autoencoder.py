"""Reconstructing handwritten characters through a code of 30 numbers."""

from typing import Any

from tff_fedopt.data.clients import MappedClients
from tff_fedopt.support.options import Option, Settings
from tff_fedopt.tasks import paper
from tff_fedopt.tasks.task import Task, TaskKind

_PRESETS = paper.presets(
    {"total_rounds": 3000},
    adagrad=(1.5, -1.5, -3),
    adam_and_yogi=(1, -1.5, -3),
    avgm=(0.5, 0),
    avg=(1, 0),
)


def _ink_twice(pixels: Any, _: Any) -> tuple[Any, Any]:
    ink = 1 - pixels.reshape(-1, 784)
    return ink, ink


def _load(settings: Settings) -> Task:
    from tff_fedopt.data import emnist
    from tff_fedopt.models.emnist import autoencoder

    only_digits = settings.emnist_autoencoder_only_digits
    splits = emnist.load(paper.official_files(settings), only_digits)
    train, test = (MappedClients(split, _ink_twice) for split in splits)
    return Task(train, test, test, autoencoder(), paper.emnist_note(train, only_digits))


KIND = TaskKind(
    [*paper.FILE_OPTIONS, Option("emnist_autoencoder_only_digits", bool, False, "No letters.")],
    _PRESETS,
    _load,
)
